"""Schemas, arguments, results and timeouts."""

import enum
import sys
import threading
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Annotated, Literal

import attrs
import pydantic
import pytest
import trio

from support.sessions import DIALECTS, outputs, session_with
from turnfold import Image, Result, UsageError, current_call, tool
from turnfold.testing import Answer, Call, Say, SimulatedProvider
from turnfold.tools.definitions import prepare

pytestmark = pytest.mark.trio

PICTURE = Image.from_bytes(b"png", "image/png")


class Size(enum.Enum):
    SMALL = "small"


@dataclass
class Place:
    town: str


@attrs.frozen
class Point:
    x: int


async def answer_to(function, arguments=None, dialect="responses"):
    name = prepare(function).spec.name
    provider = SimulatedProvider([Call(name, {} if arguments is None else arguments), Say("Done.")])
    async with session_with(provider, dialect, tools=[function]) as session:
        await session.send("Go")
    return outputs(provider)[0]


async def test_the_schema_comes_from_the_signature_and_the_docstring():
    def book(
        town: str,
        nights: Annotated[int, pydantic.Field(ge=1)] = 1,
        room: Literal["single", "double"] | None = None,
    ):
        """Book a hotel.

        Args:
            town: Where to stay.
        """

    spec = prepare(book).spec
    assert (spec.name, spec.description) == ("book", "Book a hotel.")
    assert spec.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["town"],
        "properties": {
            "town": {"type": "string", "description": "Where to stay."},
            "nights": {"type": "integer", "minimum": 1, "default": 1},
            "room": {
                "anyOf": [{"type": "string", "enum": ["single", "double"]}, {"type": "null"}],
                "default": None,
            },
        },
    }


async def test_functions_that_differ_only_in_a_default_get_their_own_schemas():
    def one(flag=1): ...
    def true(flag=True): ...

    defaults = [prepare(f).spec.parameters["properties"]["flag"]["default"] for f in (one, true)]
    assert list(map(type, defaults)) == [int, bool]


async def test_arguments_arrive_as_their_annotated_types():
    def plan(day: date, /, place: Place, *, size: Size, json: int = 3, **rest):
        return repr((day, place, size, json, rest))

    arguments = {"day": "2027-01-02", "place": {"town": "Ely"}, "size": "small", "extra": 1}
    expected = (date(2027, 1, 2), Place("Ely"), Size.SMALL, 3, {"extra": 1})
    assert await answer_to(plan, arguments) == repr(expected)


async def test_methods_partials_and_callable_objects_are_tools():
    class Shop:
        stock = 7

        @tool(idempotent=True)
        async def count(self):
            return self.stock

        async def __call__(self, n: int):
            return n + 1

    def fetch(path: str, token: str):
        return f"{path} with {len(token)}"

    bound = partial(fetch, token="secret")
    assert await answer_to(Shop().count) == "7"
    assert await answer_to(Shop(), {"n": 1}) == "2"
    assert await answer_to(bound, {"path": "/a"}) == "/a with 6"
    assert "secret" not in repr(prepare(bound).spec)
    assert "invalid" in await answer_to(bound, {"path": "/a", "token": "the model's"})


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("arguments", [{"n": "many"}, {}, {"n": 1, "m": 2}, '{"n": ', "[1]"])
async def test_bad_arguments_become_an_error_and_the_tool_does_not_run(arguments, dialect):
    async def step(n: int):
        pytest.fail("it ran")

    assert "its arguments are invalid" in await answer_to(step, arguments, dialect)


@pytest.mark.parametrize("error", [KeyError("town"), SystemExit(2)])
async def test_an_exception_becomes_an_error_result(error):
    def broken():
        raise error

    assert await answer_to(broken) == f"Error: {type(error).__name__}: {error}"


async def test_an_unknown_tool_becomes_an_error_result():
    provider = SimulatedProvider([Call("missing"), Say("Oh.")])
    async with session_with(provider) as session:
        await session.send("Go")
    assert "no tool of that name" in outputs(provider)[0]


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "null"),
        ({"é": [1, float("nan")]}, '{"é": [1, NaN]}'),
        (Place("Ely"), '{"town": "Ely"}'),
        ([Point(1)], '[{"x": 1}]'),
        (date(2027, 1, 2), '"2027-01-02"'),
        (b"\xff", "b'\\xff'"),
        (circular(), "[[...]]"),
        ("caf\udce9 \U0001f426 \\udce9", "caf\\udce9 \U0001f426 \\udce9"),
    ],
    ids=ascii,
)
async def test_any_return_value_reaches_the_model(value, text):
    async def give():
        return value

    assert await answer_to(give) == text


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("value", [PICTURE, ["A chart.", PICTURE], Result(images=(PICTURE,))])
async def test_pictures_reach_the_model_as_pictures(value, dialect):
    provider = SimulatedProvider([Call("draw"), Say("Nice.")])
    draw = tool(lambda: value, name="draw")
    async with session_with(provider, dialect, tools=[draw]) as session:
        await session.send("Go")
    part = {"responses": "input_image", "chat": "image_url", "anthropic": "image"}[dialect]
    assert f"'type': '{part}'" in str(provider.requests[-1].history[-1])


async def test_a_tool_given_as_a_schema_and_a_callable_gets_keywords():
    class CallToolResult(pydantic.BaseModel):  # the shape of MCP's
        content: list[dict]
        is_error: bool = pydantic.Field(False, alias="isError")

    async def call(**arguments):
        return CallToolResult(content=[{"type": "text", "text": repr(arguments)}])

    schema = {"type": "object", "properties": {"file-name": {"type": "string"}}}
    remote = tool(call, name="read", description="Read.", parameters=schema)
    assert prepare(remote).spec.parameters == schema
    assert await answer_to(remote, {"file-name": "a"}) == "{'file-name': 'a'}"
    assert "must be a JSON object" in await answer_to(remote, "[]")


async def test_concurrent_calls_run_at_once_and_are_answered_in_call_order(autojump_clock):
    @tool(concurrent=True)
    async def wait(seconds: int):
        await trio.sleep(seconds)
        return seconds

    calls = [Call("wait", {"seconds": seconds}) for seconds in (30, 10, 20)]
    provider = SimulatedProvider([Answer(*calls), Say("Done.")])
    async with session_with(provider, tools=[wait]) as session:
        await session.send("Go")
    assert outputs(provider) == ["30", "10", "20"]
    assert trio.current_time() == 30


async def test_calls_that_share_an_id_across_turns_have_keys_of_their_own():
    async def key():
        return current_call().key

    provider = SimulatedProvider([Call("key", id="call_0"), Call("key", id="call_0"), Say("Done.")])
    async with session_with(provider, tools=[key]) as session:
        await session.send("Go")
    assert len(set(outputs(provider))) == 2
    with pytest.raises(UsageError, match="only inside a tool"):
        current_call()


async def test_a_timeout_cancels_an_async_tool(autojump_clock):
    ended = []

    @tool(timeout=5)
    async def slow():
        try:
            await trio.sleep_forever()
        finally:
            ended.append(trio.current_time())

    assert "timed out" in await answer_to(slow)
    assert ended == [5]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_result_that_comes_after_its_placeholder_becomes_a_note(dialect):
    release, logged = threading.Event(), trio.Event()

    @tool(timeout=0.01)
    def slow():
        release.wait(30)
        return "paid in full"

    provider = SimulatedProvider([Call("slow"), Say("It timed out."), Say("Good.")])
    async with session_with(provider, dialect, tools=[slow]) as session:
        await session.send("Go")
        sent = list(session.state.history)
        session.subscribe(lambda event, state: state.conversation.inbox and logged.set())
        release.set()
        await logged.wait()
        await session.send("And now?")
    assert session.state.history[: len(sent)] == sent
    assert "paid in full" in provider.requests[-1].user_texts[1]


async def test_a_tool_that_waits_for_its_own_turn_is_told_and_does_not_hang():
    async def ask():
        await session.send("From inside")

    provider = SimulatedProvider([Call("ask"), Say("Oh.")])
    async with session_with(provider, tools=[ask]) as session:
        await session.send("Go")
    assert "cannot wait for its own session" in outputs(provider)[0]


def takes_a_lock(lock: threading.Thread): ...
def fine(): ...


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([lambda: 1], "cannot name a tool"),
        ([fine, fine], "two tools are named 'fine'"),
        ([takes_a_lock], "JSON cannot describe"),
        (["fine"], "must be a function or a dict"),
        (fine, "must be a list"),
        ([tool(fine, timeout=-1)], "timeout must be"),
    ],
)
async def test_tools_that_cannot_work_are_refused_at_the_start(tools, cause):
    with pytest.raises(UsageError, match=cause):
        async with session_with(SimulatedProvider(), tools=tools):
            pass


async def test_generators_run_to_their_end():
    def plain():
        yield threading.current_thread() is threading.main_thread()

    async def awaiting():
        yield 1
        raise KeyError("late")

    assert await answer_to(plain) == "[false]"
    assert await answer_to(awaiting) == "Error: KeyError: 'late'"


async def test_a_picture_made_wrongly_is_the_tools_error_and_not_the_stores():
    def draw():
        return Image("image/png", b"raw")

    assert "use Image.from_bytes" in await answer_to(draw)


async def test_only_annotations_that_the_model_sees_must_resolve():
    def visit(places: list["Place"], client: "Missing") -> "Missing":  # noqa: F821
        return places[0].town

    assert await answer_to(partial(visit, client=None), {"places": [{"town": "Ely"}]}) == "Ely"
    with pytest.raises(UsageError, match="define that type at the top level"):
        prepare(visit)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
async def test_the_same_holds_of_deferred_annotations():
    def visit(places: list[Place], client: Missing) -> Missing:  # noqa: F821
        return places[0].town

    assert await answer_to(partial(visit, client=None), {"places": [{"town": "Ely"}]}) == "Ely"
    with pytest.raises(UsageError, match="define that type at the top level"):
        prepare(visit)


@pytest.mark.parametrize("options", [{}, {"parameters": {"type": "object"}}])
async def test_the_model_cannot_set_what_a_partial_binds(options):
    def search(tenant, **filters):
        return tenant

    mine = tool(partial(search, tenant="mine"), **options)
    assert await answer_to(mine, {"colour": "red"}) == "mine"
    assert "tenant cannot be set" in await answer_to(mine, {"tenant": "theirs"})


async def test_wrapping_a_tool_again_cannot_drop_its_approval():
    gated = tool(fine, needs_approval=True)
    for wrapped in (gated, partial(gated)):
        with pytest.raises(UsageError, match="a Tool already"):
            tool(wrapped, name="other", parameters={})

"""What we add to a request unasked, and how we do without it where a host refuses."""

import json
from dataclasses import dataclass
from typing import Any, Literal

import jsonschema
import pytest

from support.scenes import DIALECTS, LOOP, converse, fail, go, record, step
from turnfold import replay, tool
from turnfold.engine import events
from turnfold.engine.log.codec import encode
from turnfold.stores import MemoryStore
from turnfold.testing import Call, Error, Frames, Refuse, Rule, Say, SimulatedProvider


@dataclass
class Verdict:
    approved: bool


@dataclass
class Tally:
    votes: dict[str, Any]


def talk(dialect, script=LOOP, *rules, act=go, route="http", faults=(), **options):
    """Returns the outcome, the requests and the log, which must verify and play again."""
    provider = SimulatedProvider(script, rules=rules, faults=faults)
    outcome, log = converse(provider.transport(dialect, route), act, **options)
    assert not provider.rejections
    assert replay.verify(log) is None
    assert json.loads(replay.request_at(log)) == provider.requests[-1].body
    if "store" not in options:
        transport = replay.replay_transport(log)
        assert converse(transport, act, **options)[0] == outcome
        transport.assert_finished()
    return outcome, [request.body for request in provider.requests], log


def refusing(field, fault):
    return Rule(fault, when=lambda request: f'"{field}"' in json.dumps(request.body))


def saying(message, **details):
    return Error(None, message=message, **details)


async def twice(session):
    await go(session)
    return await go(session)


WORDINGS = {
    "unquoted": lambda field: saying(f"Unrecognized request argument supplied: {field}"),
    "leading": lambda field: saying(f"{field}: Extra inputs are not permitted"),
    "in prose": lambda field: saying(f"Sorry, the {field} parameter is not for this model"),
    "only in param": lambda field: Refuse(
        400, body=json.dumps({"error": {"message": "No.", "param": field}})
    ),
    "as a 500": lambda field: saying(f"Unsupported param: {field}", status=500),
    "as a key": lambda field: Refuse(400, body=json.dumps({field: ["Unknown."]})),
    "deep in the body": lambda field: Refuse(
        422, body=json.dumps({"message": "Invalid.", "detail": [{"loc": ["body", field]}]})
    ),
}
OURS = [
    *(("responses", field) for field in ("include", "store", "strict")),
    ("chat", "stream_options"),
    ("anthropic", "cache_control"),
]


@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize(("dialect", "field"), OURS)
def test_a_default_that_is_refused_by_name_is_left_out(dialect, field, wording):
    reply, bodies, _ = talk(dialect, LOOP, refusing(field, WORDINGS[wording](field)))
    assert (reply.text, reply.set_aside) == ("All is done.", ())
    assert len(bodies) == (6 if wording == "as a 500" else 3)


def test_several_are_given_up_in_turn_and_on_a_socket():
    rules = [refusing(field, saying(f"Unknown: {field}")) for field in ("store", "include")]
    reply, bodies, log = talk("responses", LOOP, *rules, route="websocket")
    assert (reply.text, len(bodies)) == ("All is done.", 4)
    assert replay.state_at(log).waived == ("store", "include")
    assert "do without store" in str(list(replay.timeline(log)))


def test_a_waiver_survives_reopening_and_belongs_to_its_model():
    rule, store = refusing("stream_options", saying("No stream_options")), MemoryStore()
    counts = [
        len(talk("chat", [Say("Hi.")], rule, store=store, model=model)[1]) for model in "aaba"
    ]
    assert counts == [2, 1, 2, 1]


def test_the_callers_own_field_is_never_changed():
    rule = refusing("stream_options", saying("No stream_options"))
    _, bodies, log = talk("chat", LOOP, rule, act=fail, stream_options={"include_usage": True})
    assert (len(bodies), replay.state_at(log).turn.status) == (1, "failed")


def test_a_name_that_was_a_coincidence_costs_no_default():
    fault = saying("A result must not include that.")
    rule = Rule(fault, when=lambda request: request.holds("did 1"))
    reply, bodies, _ = talk("responses", lambda r: LOOP[bool(r.results)], rule)
    assert len(reply.set_aside) == 1
    assert ["include" in body for body in bodies].count(False) == 1
    assert "include" in bodies[-1]


@pytest.mark.parametrize(
    "message",
    [
        "The vector store was not found.",
        "Nothing is kept when `store` is set to false.",
        "Bad body: {'model': 'm', 'store': False, 'include': []}",
    ],
)
def test_a_mere_mention_does_not_let_the_host_store_the_conversation(message):
    _, bodies, _ = talk("responses", faults=[saying(message)], act=fail)
    assert [body["store"] for body in bodies] == [False]


def test_a_model_with_a_low_limit_gets_a_smaller_max_tokens():
    fault = saying("max_tokens: 8192 > 4096, which is the most for this model")
    rule = Rule(fault, when=lambda request: request.body["max_tokens"] > 4096)
    assert [body["max_tokens"] for body in talk("anthropic", LOOP, rule)[1]] == [8192, 4096, 4096]


def test_max_tokens_leaves_room_above_a_thinking_budget():
    thinking = {"type": "enabled", "budget_tokens": 10_000}
    assert talk("anthropic", thinking=thinking)[1][0]["max_tokens"] == 18_192


@pytest.mark.parametrize("refused", [["json_schema"], ["json_schema", "json_object"]])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_structured_output_steps_down_to_the_prompt(dialect, refused):
    field = {"responses": "text.format", "chat": "response_format"}.get(dialect, "output_config")
    rules = [refusing(kind, saying(f"This {field} type is unavailable")) for kind in refused]
    script = [Say('```json\n{"approved": true}\n```')]
    reply, bodies, _ = talk(dialect, script, *rules, output=Verdict, instructions="Be fair.")
    last = json.dumps(bodies[-1])
    assert reply.output == Verdict(approved=True)
    assert "Be fair." in last
    assert "approved" in last
    assert ("json_object" in last) == (len(refused) == 1 and dialect != "anthropic")


@pytest.mark.parametrize("options", [{}, {"system": [{"type": "text", "text": "Be fair."}]}])
def test_a_type_with_no_strict_form_is_asked_of_anthropic_in_words(options):
    reply, [body], _ = talk("anthropic", [Say('{"votes": {"a": 1}}')], output=Tally, **options)
    assert reply.output == Tally({"a": 1})
    assert "votes" in json.dumps(body)
    assert "output_config" not in body
    assert options.items() <= body.items()


def test_a_map_is_enforced_by_anthropic_as_a_list_of_entries():
    def entries(**values):
        return {"map_entries": [{"key": key, "value": value} for key, value in values.items()]}

    written = entries(north=entries(yes=2, no=1), south=entries())
    kind = dict[str, dict[Literal["yes", "no"], int]]
    reply, [body], _ = talk("anthropic", [Say(json.dumps(written))], output=kind)
    assert reply.output == {"north": {"yes": 2, "no": 1}, "south": {}}
    schema = body["output_config"]["format"]["schema"]
    jsonschema.validate(written, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(entries(north=entries(maybe=1)), schema)


@pytest.mark.parametrize("broken", ['{"map_entries": [{"key": "a"}]}', '{"map_entries": [[', "[]"])
def test_a_broken_list_of_entries_is_asked_for_again(broken):
    reply, _, _ = talk("anthropic", [Say(broken), Say('{"a": 1}')], output=dict[str, int])
    assert reply.output == {"a": 1}


def test_items_are_spelled_out_for_a_host_that_needs_it_and_the_history_stays():
    summary = [{"type": "summary_text", "text": "Hm."}]
    history = [
        {"role": "user", "content": "Hi"},
        {"type": "reasoning", "summary": summary, "encrypted_content": "x"},
        {"role": "assistant", "content": "Hello"},
    ]
    fault = saying("Cannot determine type of 'item'")
    rule = Rule(fault, when=lambda request: "type" not in request.history[2])
    reply, bodies, log = talk("responses", LOOP, rule, history=history)
    assert (reply.set_aside, len(bodies)) == ((), 3)
    assert bodies[-1]["input"][1]["content"] == [{"type": "reasoning_text", "text": "Hm."}]
    assert replay.state_at(log).history[:3] == history


def named(name):
    return {"type": "function", "name": name}


@pytest.mark.parametrize(
    ("dialect", "forced", "released"),
    [
        ("responses", lambda _: "required", lambda _: "auto"),
        ("responses", lambda _: "none", lambda _: "none"),
        ("responses", named, lambda _: "auto"),
        (
            "responses",
            lambda name: {"type": "allowed_tools", "mode": "required", "tools": [named(name)]},
            lambda name: {"type": "allowed_tools", "mode": "auto", "tools": [named(name)]},
        ),
        ("chat", lambda name: {"type": "function", "function": {"name": name}}, lambda _: "auto"),
        (
            "chat",
            lambda _: {"type": "allowed_tools", "allowed_tools": {"mode": "required"}},
            lambda _: {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}},
        ),
        ("anthropic", lambda _: {"type": "any"}, lambda _: {"type": "auto"}),
        (
            "anthropic",
            lambda name: {"type": "tool", "name": name, "disable_parallel_tool_use": True},
            lambda _: {"type": "auto", "disable_parallel_tool_use": True},
        ),
    ],
)
def test_a_forced_choice_holds_for_each_turns_first_call(dialect, forced, released):
    def model(request):
        return Say("Done.") if request.results_since_user else Call(*request.tools, {"n": 1})

    options = {"tools": [tool(step, name="my.step")], "tool_choice": forced("my.step")}
    _, bodies, _ = talk(dialect, model, act=twice, **options)
    [offered] = bodies[0]["tools"]
    name = offered.get("function", offered)["name"]
    assert name != "my.step"
    assert [body["tool_choice"] for body in bodies] == [forced(name), released(name)] * 2


def test_a_choice_stays_released_when_a_failed_turn_is_resumed():
    async def act(session):
        await fail(session)
        return await session.resume()

    faults = [None, Error("insufficient_quota")]
    _, bodies, _ = talk("chat", faults=faults, act=act, tool_choice="required")
    assert [body["tool_choice"] for body in bodies] == ["required", "auto", "auto"]


def test_only_the_fields_that_change_are_logged():
    tools = [step, *(tool(step, name=f"step_{n}") for n in range(50))]
    log = record(tools=tools, tool_choice="required")
    _, second = (event for event in log if isinstance(event, events.RequestSent))
    assert second.changed == {"tool_choice": "auto"}
    assert len(encode(second)) < 300


def message(*blocks, **more):
    ending = {"stop_reason": "tool_use", **more}
    return Frames(
        [
            {"type": "message_start", "message": {"id": "m", "content": list(blocks)}},
            {"type": "message_delta", "delta": ending},
            {"type": "message_stop"},
        ]
    )


USE = {"type": "tool_use", "id": "t1", "name": "step", "input": {"n": 1}}
IN_A_CONTAINER = [message(USE, container={"id": "box"}), Say("One."), Say("Two.")]
SKILLS = {"skills": [{"type": "anthropic", "skill_id": "pdf"}]}


@pytest.mark.parametrize(
    ("options", "sent"),
    [({}, "box"), ({"container": SKILLS}, {"id": "box", **SKILLS}), ({"container": "my"}, "my")],
)
def test_a_container_goes_back(options, sent):
    _, bodies, _ = talk("anthropic", IN_A_CONTAINER, act=twice, **options)
    assert [body.get("container") for body in bodies] == [options.get("container"), sent, sent]


def test_an_expired_container_is_dropped_and_the_next_one_is_kept():
    script = [IN_A_CONTAINER[0], message(USE | {"id": "t2"}, container={"id": "new"}), Say("So.")]
    _, bodies, _ = talk("anthropic", script, refusing("box", saying("Container expired")))
    assert [body.get("container") for body in bodies] == [None, "box", None, "new"]


@pytest.mark.parametrize("imported", [False, True])
def test_a_toolsets_call_waits_for_the_host_even_if_a_function_has_its_name(imported):
    async def act(session):
        if imported:
            await session.resume(run_open_calls=True)
        else:
            await go(session)
        await session.supply(session.pending[0].key, "a picture")
        return await session.resume()

    use = USE | {"toolset_name": "computer"}
    history = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": [use]}]
    script = [message(use), Say("Seen.")][imported:]
    _, bodies, _ = talk("anthropic", script, act=act, history=history if imported else None)
    [result] = bodies[-1]["messages"][-1]["content"]
    assert (result["content"], result["toolset_name"]) == ("a picture", "computer")


@dataclass
class Atlas:
    map_entries: list[str]
    pages: dict[str, int]


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        (Atlas, {"map_entries": ["Ely"], "pages": {"map_entries": 1}}),
        (Tally, {"votes": {"a": {"map_entries": [{"key": "k", "value": 1}]}}}),
    ],
)
def test_a_list_of_entries_that_was_not_asked_for_stays_as_it_is(kind, written):
    reply, [body], _ = talk("anthropic", [Say(json.dumps(written))], output=kind)
    assert (reply.output, "output_config" in body) == (kind(**written), False)

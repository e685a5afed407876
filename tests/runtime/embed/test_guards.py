"""How `embed.once` ties a tool to its call, and gives its outcome back."""

import asyncio
import dataclasses
import datetime
import decimal
import enum
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context

import pydantic
import pytest

from support.embedding import Till, agent, ask, charging, in_threads
from turnfold import UsageError, current_call, embed
from turnfold.engine.pairing import UNKNOWN_OUTCOME
from turnfold.testing import Answer, Call, SimulatedProvider


class Colour(enum.StrEnum):
    RED = "red"


class Order(pydantic.BaseModel):
    cents: int
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


@dataclasses.dataclass
class Receipt:
    day: datetime.date


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code, self.lock = code, threading.Lock()


@pytest.fixture
def calling(client, store):
    """Opens the run, and has the model make these calls."""
    with SimulatedProvider(lambda _: Answer(*wanted)) as provider:

        def block(*calls):
            wanted[:] = calls
            with embed.run("r", store=store):
                yield ask(provider, client, "Go")["tool_calls"]

        wanted = []
        yield contextmanager(block)


@pytest.mark.parametrize(
    "value",
    [
        None,
        "",
        "caf\udce9",
        float("nan"),
        {"a": [1, 2.0, True], "$": ()},
        {1: {b"\xff"}, (2, 3): frozenset("abc")},
        [Colour.RED, decimal.Decimal("1.10"), uuid.UUID(int=1)],
        datetime.datetime(2027, 1, 4, 12),
        datetime.datetime(2027, 1, 4, 12, tzinfo=datetime.UTC),
        Order(cents=5),
        (Receipt(datetime.date(2027, 1, 4)),),
        ValueError("returned, not raised"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_result_comes_back_as_it_was(calling, value):
    ran = []

    @embed.once
    def fetch():
        ran.append(1)
        return value

    with calling(Call("fetch")):
        assert fetch() is value
    with calling(Call("fetch")):
        again = fetch()
    assert (type(again), len(ran)) == (type(value), 1)
    assert again == value or repr(again) == repr(value)


@pytest.mark.parametrize(
    "error", [KeyError("k"), FileNotFoundError(2, "No such file", "a.txt"), Declined(code=51)]
)
def test_an_exception_is_raised_again(calling, error):
    ran = []

    @embed.once
    async def fetch():
        ran.append(1)
        raise error

    for _ in range(2):
        with calling(Call("fetch")), pytest.raises(type(error)) as raised:
            asyncio.run(fetch())
    assert (str(raised.value), len(ran)) == (str(error), 1)
    assert getattr(raised.value, "code", 51) == 51


def test_a_result_that_is_not_data_is_never_guessed(calling, caplog):
    fetch = embed.once(lambda: threading.Lock(), name="fetch")
    with calling(Call("fetch")):
        assert not fetch().locked()
    assert "a second run cannot get" in caplog.text
    swallowing = suppress(UsageError)  # as a framework does
    with pytest.raises(UsageError, match="given back"), calling(Call("fetch")), swallowing:
        fetch()


def test_coerced_arguments_find_their_own_calls(calling):
    @embed.once
    def book(context, day: datetime.date, order: Order, seats: int = 1):
        return current_call().request.id

    day, order = datetime.date(2027, 1, 4), {"day": "2027-01-04", "order": {"cents": "5"}}
    calls = order, {**order, "seats": "2"}, {**order, "day": "2027-01-05"}
    with calling(*(Call("book", each, id=f"c{n}") for n, each in enumerate(calls))):
        assert book(object(), day.replace(day=5), Order(cents=5)) == "c2"
        assert book(object(), day, order=Order(cents=5), seats=2) == "c1"
        assert book(object(), day, Order(cents=5)) == "c0"


def test_a_model_whose_fields_were_spread_out_finds_its_call(calling):
    @embed.once
    def place(order: Order):
        return current_call().request.id

    with calling(Call("place", {"cents": 1}, id="a"), Call("place", {"cents": 2}, id="b")):
        assert [place(Order(cents=2)), place(Order(cents=1))] == ["b", "a"]


def test_a_context_parameter_tells_equal_calls_apart(calling):
    @embed.once
    def ping(tool_call_id):
        return current_call().request.id

    with calling(Call("ping", id="a"), Call("ping", id="b")):
        assert [ping("b"), ping("a")] == ["b", "a"]


@pytest.mark.parametrize("amounts", [[2], [1, 1]], ids=["other arguments", "twice"])
def test_a_tool_with_no_call_is_not_run(calling, amounts):
    till = Till()
    with pytest.raises(UsageError, match="no open call"), calling(Call("charge", {"cents": 1})):
        for cents in amounts:
            till.charge(cents)
    assert till.charged == amounts[:-1]


def test_a_framework_that_retries_a_tool_gets_its_error_again(calling):
    ran = []

    @embed.once
    def fetch():
        ran.append(1)
        raise TimeoutError

    with calling(Call("fetch")):
        for _ in range(2):
            with pytest.raises(TimeoutError):
                fetch()
    assert len(ran) == 1


def test_a_guarded_tool_may_call_another_unless_it_can_run_again(calling):
    till = Till()
    both = embed.once(lambda: till.charge(1), name="both")
    again = embed.once(lambda: till.charge(2), name="again", idempotent=True)
    with calling(Call("both"), Call("again")):
        assert both() == "receipt-1"
    with pytest.raises(UsageError, match="no open call"), calling(Call("both"), Call("again")):
        again()
    assert till.charged == [1]


def test_a_cancelled_tool_has_an_unknown_outcome(calling):
    @embed.once
    async def hang():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    with calling(Call("hang")), pytest.raises(asyncio.CancelledError):
        asyncio.run(hang())
    with calling(Call("hang")):
        assert asyncio.run(hang()) == UNKNOWN_OUTCOME


def test_a_thread_with_no_context_finds_the_run_by_its_call(client, store):
    till = Till()
    with SimulatedProvider(charging(2, parallel=2)) as provider, ThreadPoolExecutor() as pool:
        for _ in range(2):
            with embed.run("r", store=store):
                agent(provider, client, till.charge, each=pool.map)
    assert len(till.charged) == 4


def test_such_a_thread_is_refused_if_two_runs_wait_for_its_call(client, store):
    till, both_asked, both_tried = Till(), threading.Barrier(2), threading.Barrier(2)

    def work(name):
        with pytest.raises(UsageError, match="several runs"), embed.run(name, store=store):
            ask(provider, client, "Go")
            both_asked.wait()
            pool.submit(till.charge, 1).exception()
            both_tried.wait()

    with SimulatedProvider(charging(1)) as provider, ThreadPoolExecutor() as pool:
        in_threads(work, "ab")
    assert till.charged == []


def test_the_block_waits_for_a_tool_in_a_thread(calling):
    began, go_on = threading.Event(), threading.Event()

    @embed.once
    def slow():
        began.set()
        return go_on.wait()

    with ThreadPoolExecutor() as pool, calling(Call("slow")):
        pool.submit(slow)
        began.wait()
        threading.Timer(0.05, go_on.set).start()
    with calling(Call("slow")):
        assert slow() is True


def test_outside_a_run_a_guard_does_nothing():
    till = Till()
    assert [till.charge(1), till.charge(1)] == ["receipt-1", "receipt-2"]


@pytest.mark.parametrize("thing", [object(), lambda: (yield)], ids=["a tool object", "a generator"])
def test_only_plain_and_async_functions_are_guarded(thing):
    with pytest.raises(UsageError, match=r"embed\.once"):
        embed.once(thing)


def test_a_tool_that_may_be_either_of_two_agents_is_not_run(client, store):
    till = Till()
    with (
        SimulatedProvider(charging(1)) as provider,
        pytest.raises(UsageError, match="nothing says whose this is"),
        embed.run("r", store=store),
    ):
        for prompt in "ab":
            copy_context().run(ask, provider, client, prompt)
        till.charge(1)
    assert not till.charged

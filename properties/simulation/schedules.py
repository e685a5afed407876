"""Schedules, which say what the host, the model, the network and the disk do in a simulation."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Literal, TypeAlias, get_args

from attrs import frozen
from hypothesis import strategies as st

from turnfold import testing
from turnfold.engine.settings import DialectName, Route
from turnfold.testing import Call, Fault, HandshakeFault, Step
from turnfold.testing.dialects import APIS
from turnfold.testing.faults import ErrorShape, Mark
from turnfold.testing.server.state import WarmUpMode
from turnfold.testing.server.steering import SteeringMode
from turnfold.testing.value import Value


@frozen(repr=False)
class Send(Value):
    """Streams a new prompt. Times are seconds from its start, and a frame takes 0.01."""

    cancel_after: float | None = None
    interject_after: float | None = None
    """When a second task sends input of its own."""
    steer: bool = False
    keyed: bool = False
    """Whether it has a key. If so, it is sent again until it has a reply, and at the end."""
    stop_after: float | None = None
    """When another task stops the turn."""
    leave_after: float | None = None
    """When it leaves the stream with no exception."""


@frozen(repr=False)
class Resume(Value):
    """Answers any waiting calls, and resumes an unfinished turn."""

    cancel_after: float | None = None
    deny: bool = False


@frozen(repr=False)
class Idle(Value):
    """Lets time pass between turns."""

    seconds: float


@frozen(repr=False)
class Chore(Value):
    """Reopens, warms up, compacts, configures or stops the session between turns."""

    kind: Literal["reopen", "warm_up", "compact", "configure", "stop"]


Act: TypeAlias = Send | Resume | Idle | Chore


@frozen(repr=False)
class StoreFailure(Value):
    """Append number `append` raises, after storing all of its records or none."""

    append: int
    stored: bool = False


@frozen(repr=False)
class Crash(Value):
    """The power fails in append number `append`. Of the records not yet synced, `kept` survive."""

    append: int
    kept: int = 0


@frozen(repr=False)
class CrashAfterTool(Value):
    """The power fails after a tool's effect, and before its result is stored.

    `call` counts the calls that get as far as a result, from 1.
    """

    call: int = 1


DiskFault: TypeAlias = StoreFailure | Crash | CrashAfterTool


@frozen(repr=False)
class Schedule(Value):
    """One simulation. Its repr can be pasted into a test."""

    acts: tuple[Act, ...] = (Send(),)
    steps: tuple[Step, ...] = ()
    """The model's answers, one for each request. Later requests get plain text."""
    faults: tuple[Fault | None, ...] = ()
    handshakes: tuple[HandshakeFault | None, ...] = ()
    disk: tuple[DiskFault, ...] = ()
    dialect: DialectName = "responses"
    route: Route = "websocket"
    steering: SteeringMode = "finish"
    seed: int = 0
    warm_ups: WarmUpMode = "keep"
    refused: str | None = None
    """The provider refuses every request whose history holds this text."""
    context_window: int | None = None
    backlog: int = 0
    """How many earlier messages the session begins with. Each takes about 50 tokens."""
    fallback: tuple[DialectName, Route] | None = None
    """Another model, which has the same steps and faults ahead of it."""


DEFAULT_CALLS = (
    Call("charge", {"seconds": 0.12}),
    Call("charge", {"seconds": 0}),
    Call("look_up", {"seconds": 0.6}),
    Call("refund", {"seconds": 0.02}),
    Call("read", {"seconds": 0.05}),
    Call("transfer", {"seconds": 0.02}),
    Call("transfer", {"seconds": 0.1}),
    Call("transfer", {"seconds": "soon"}),
    Call("ask_person"),
    Call("charge", {"seconds": 0.01}, id="call_0", reasoning="The usual way."),
    Call("charge", {"seconds": 0.02, "fails": True}),
    Call("charge", {"seconds": 2, "stubborn": True}),
    Call("charge", {"seconds": 60, "stubborn": True}),
    Call("charge", '{"seconds": '),
    Call("no_such_tool"),
)
"""Calls to the simulation's own tools."""

REFUSAL = testing.Error("unheard_of", message="We would rather not.")
"""The answer to a request that holds a schedule's `refused` text."""

# Prompts, results, and the model's text, reasoning and arguments.
_REFUSABLE = ("Prompt 1.", "Prompt 2.", "done by", "tool failed", "Let me see.", "Hm.", "fails")
_Endpoint: TypeAlias = tuple[DialectName, Route]
_ENDPOINTS = [(dialect, route) for dialect, api in APIS.items() for route in api.ROUTES]
_ENDPOINTS.insert(0, ("responses", "websocket"))  # twice as often, since it has the most states
# A response takes about a tenth of a second, and the first retry comes after about one.
_MOMENTS = st.sampled_from([*(ticks / 100 for ticks in range(25)), 0.5, 1.5, 40])


def network_faults() -> st.SearchStrategy[Fault]:
    """Returns a strategy for the fault of one request, whether temporary or permanent."""
    faults: list[Fault] = [
        testing.ForgetParent(),
        testing.ForgetParent("codeless"),
        testing.AgeLimit(),
        testing.Done(),
        testing.NoOutput(),
        testing.Junk("unknown"),
        testing.Junk("malformed"),
        testing.Failed(),
        testing.Error("rate_limit_exceeded", headers={"retry-after": "3"}, then=testing.Drop()),
        testing.Error("insufficient_quota"),
        testing.Error("invalid_encrypted_content"),
        testing.Error("invalid_prompt"),
        testing.Error("context_length_exceeded"),
        testing.Error("never_heard_of", status=None),
        testing.PlainJson(),
        testing.Tokens(cache_write=7, reasoning=9, reasoning_apart=True),
        testing.KeepAlive(seconds=400, every=100),
        testing.KeepAlive("text", every=250, events=True),
        testing.Endless(every=250),
        *map(testing.Omit, ("[DONE]", "message_stop")),
        *map(testing.EndWith, ("abort", "content_filter", "novel", None)),
        testing.Repeat("frames"),
        testing.Repeat("whole"),
        testing.Repeat("item"),
        testing.Repeat("cumulative"),
        *(
            testing.Error(None, status=503, shape=shape, at="text")
            for shape in get_args(ErrorShape)
        ),
    ]
    for at in get_args(Mark):
        faults += [testing.Drop(at, code=code) for code in (None, 1000, 1008, 1012)]
        faults += [testing.Stall(at), testing.Stall(at, seconds=0.1), testing.DeadPeer(at)]
        faults += [testing.Error(at=at)]
    return st.sampled_from(faults)


def handshake_faults() -> st.SearchStrategy[HandshakeFault]:
    """Returns a strategy for the fault of one WebSocket handshake."""
    refusals = [testing.Refuse(status) for status in (503, 429, 401)]
    return st.sampled_from([*refusals, testing.Stall(), testing.Drop(), testing.Drop(code=1008)])


def disk_faults(calls: int = 3) -> st.SearchStrategy[DiskFault]:
    """Returns a strategy for one fault of the store, in a session with about this many calls."""
    appends = st.integers(1, 20)
    return st.one_of(
        st.builds(CrashAfterTool, st.integers(1, max(calls, 1))),
        st.builds(Crash, appends, st.integers(0, 8)),
        st.builds(StoreFailure, appends, st.booleans()),
    )


def model_steps(calls: Sequence[Call]) -> st.SearchStrategy[Step]:
    """Returns a strategy for one response of a model that makes these calls."""
    words = st.sampled_from([testing.Say("So."), testing.Say("Let me see.", reasoning="Hm.")])
    if not calls:
        return words
    call = st.sampled_from(calls)
    commentary = st.just(testing.Say("One moment.", phase="commentary"))
    return st.one_of(
        call,
        words,
        st.lists(call, min_size=2, max_size=3).map(lambda parts: testing.Answer(*parts)),
        st.builds(testing.Answer, words, call),
        st.builds(testing.Answer, commentary, call | words),
        st.builds(testing.Incomplete, call, call | words, cut=st.booleans()),
        st.sampled_from(
            [
                testing.Answer(),
                testing.Incomplete(testing.Say("Half of this.", reasoning="Hm."), cut=True),
                testing.PauseTurn(testing.Say("Searching.")),
                testing.Answer(testing.Compact(), testing.Say("Shorter now.")),
            ]
        ),
    )


def fault_schedules(calls: Sequence[Call] = DEFAULT_CALLS) -> st.SearchStrategy[Schedule]:
    """Returns a strategy for schedules in which the model makes some of `calls`."""
    acts = st.one_of(
        st.just(Send()),
        st.builds(Send, _MOMENTS),
        st.builds(Send, _MOMENTS, _MOMENTS, st.booleans()),
        st.builds(Send, st.none(), _MOMENTS, st.booleans()),
        st.builds(Send, st.none(), _MOMENTS, st.just(True)),
        st.builds(Send, st.none() | _MOMENTS, st.none() | _MOMENTS, keyed=st.just(True)),
        st.builds(Send, st.none(), _MOMENTS, st.booleans(), st.booleans(), stop_after=_MOMENTS),
        st.builds(Send, keyed=st.booleans(), leave_after=_MOMENTS),
        st.builds(Resume, st.none() | _MOMENTS, st.booleans()),
        st.builds(Idle, st.sampled_from([0.1, 100, 3100, 4000])),
        st.builds(Chore, st.sampled_from(["reopen", "warm_up", "compact", "configure", "stop"])),
    )

    def between(own: _Endpoint, fallback: _Endpoint | None) -> st.SearchStrategy[Schedule]:
        steps = model_steps(_fit_for(own[0], _fit_for((fallback or own)[0], calls)))
        faults = st.none() | network_faults()
        if fallback:
            faults |= st.just(testing.Error("billing_hard_limit_reached", status=402))
        return st.builds(
            Schedule,
            acts=st.lists(acts, min_size=1, max_size=5).map(tuple),
            steps=st.lists(steps, min_size=1, max_size=6).map(tuple),
            faults=st.lists(faults, max_size=7).map(tuple),
            handshakes=st.lists(st.none() | handshake_faults(), max_size=3).map(tuple),
            disk=st.lists(disk_faults(), max_size=3).map(tuple),
            dialect=st.just(own[0]),
            route=st.just(own[1]),
            steering=st.sampled_from(get_args(SteeringMode)),
            warm_ups=st.sampled_from(get_args(WarmUpMode)),
            refused=st.none() | st.sampled_from(_REFUSABLE),
            seed=st.integers(0, 255),
            context_window=st.sampled_from([None, 2000]),
            # With that window: far from full, full in a step or two, full at once, and overfull.
            backlog=st.sampled_from([0, 0, 18, 22, 30, 60]),
            fallback=st.just(fallback),
        )

    fallbacks = [None] * len(_ENDPOINTS) + _ENDPOINTS
    built, aimed = cache(between), _crash_after_each(calls)
    return st.sampled_from([None, *product(_ENDPOINTS, fallbacks)]).flatmap(
        lambda endpoints: built(*endpoints) if endpoints else aimed
    )


def _crash_after_each(calls: Sequence[Call]) -> st.SearchStrategy[Schedule]:
    """Returns schedules that make every call. Hypothesis begins with one, whatever its seed."""
    return st.builds(
        Schedule,
        steps=st.permutations(calls).map(tuple),
        disk=st.just(tuple(CrashAfterTool(n + 1) for n in range(len(calls)))),
    )


def _fit_for(dialect: DialectName, calls: Sequence[Call]) -> Sequence[Call]:
    """Leaves out calls with fixed ids for Anthropic, which unlike others never reuses an id."""
    return [call for call in calls if dialect != "anthropic" or call.id is None]

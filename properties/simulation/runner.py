"""Runs one schedule, and checks the guarantees on its log."""

import re
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import trio
import trio.testing
from trio._core import _run as trio_scheduler

from turnfold.engine import events
from turnfold.engine.events import Event
from turnfold.engine.inspection.verification import verify
from turnfold.engine.log.codec import decode_log
from turnfold.engine.reducer import fold, reduce
from turnfold.engine.state import State
from turnfold.engine.transitions.calls import result_of
from turnfold.opening import open_session
from turnfold.options.targets import Target
from turnfold.properties.simulation.effects import (
    check_tools_worked,
    no_effect_repeated,
    tool_names,
)
from turnfold.properties.simulation.faulty_store import FaultyStore, InjectedFailure
from turnfold.properties.simulation.host import DEFAULT_TOOLS, Observations, SimulatedHost
from turnfold.properties.simulation.loops import ToolLoops
from turnfold.properties.simulation.schedules import REFUSAL, Schedule
from turnfold.stores import MemoryStore, Store
from turnfold.testing import Error, Request, Rule, Say, SimulatedProvider
from turnfold.tools.definitions import Tool, tool
from turnfold.transports import Transport

_A_WEEK = 7 * 24 * 3600
# With real sockets, the clock jumps only after the process has been idle this long.
_REAL_IDLE = 0.03


def simulate(
    schedule: Schedule,
    *,
    tools: Iterable[Tool | Callable[..., Any]] = DEFAULT_TOOLS,
    store: Store | None = None,
    transport: Callable[[SimulatedProvider], Transport] | None = None,
    may_raise: Iterable[str] = (),
    trio_only: bool = False,
) -> list[Event]:
    """Runs one schedule and returns its log. Raises `AssertionError` if a guarantee is broken.

    `transport` makes your own transport from the provider, which is then serving on loopback.
    Without one, the same schedule always gives the same log. A tool that only ever raised is a
    failure, unless `may_raise` names it. Code that suits either event loop runs under asyncio,
    unless `trio_only` is set.
    """
    given = [each if isinstance(each, Tool) else tool(each) for each in tools]
    ours = {each.name for each in given if each in DEFAULT_TOOLS}
    excused = tool_names(may_raise) | ours
    with no_effect_repeated(), closing(ToolLoops()) as loops:
        ready = [each if trio_only or each.name in ours else loops.adapt(each) for each in given]
        log = _simulate(schedule, ready, store, transport)
    check_tools_worked(log, excused)
    return log


def _simulate(
    schedule: Schedule,
    tools: Iterable[Tool],
    store: Store | None,
    transport: Callable[[SimulatedProvider], Transport] | None,
) -> list[Event]:
    steps, refused = iter(schedule.steps), schedule.refused
    provider = SimulatedProvider(
        lambda request: (
            Say("In short.") if _asks_for_summary(request) else next(steps, Say("That is all."))
        ),
        faults=schedule.faults,
        handshakes=schedule.handshakes,
        steering=schedule.steering,
        warm_ups=schedule.warm_ups,
        rules=[Rule(REFUSAL, when=lambda request: request.holds(refused))] if refused else [],
        pace=0 if transport else 0.01,
    )
    session = f"simulation-{secrets.token_hex(8)}" if store else "simulation"
    store = store or MemoryStore()
    observed = Observations()
    with ExitStack() as stack:
        stack.enter_context(_seeded_scheduler(schedule.seed))
        if transport:
            carrier = transport(stack.enter_context(provider))
        else:
            carrier = provider.transport(schedule.dialect, schedule.route)
        options = {
            "model": "simulated",
            "tools": list(map(observed.watch, tools)),
            "store": FaultyStore(store, schedule.disk),
            "transport": carrier,
            "dialect": getattr(carrier, "dialect", schedule.dialect),
            "log_seed": schedule.seed,
            "context_window": schedule.context_window,
            "history": [
                {"role": ("user", "assistant")[n % 2], "content": f"Earlier, in message {n}. " * 7}
                for n in range(schedule.backlog)
            ],
        }
        if schedule.fallback:
            spare = provider.transport(*schedule.fallback)
            window = schedule.context_window
            options["fallbacks"] = [Target(model="spare", transport=spare, context_window=window)]
        clock = trio.testing.MockClock(autojump_threshold=_REAL_IDLE if transport else 0)
        closes = trio.run(_run_host, schedule, session, observed, options, clock=clock)
    log = list(decode_log(store.read(session), session))
    store.delete(session)
    _check_safety(log, closes, provider, observed)
    _check_nothing_lost(log, provider, observed, schedule)
    return log


def _asks_for_summary(request: Request) -> bool:
    return "replaced by your summary" in "".join(request.user_texts[-1:])


@contextmanager
def _seeded_scheduler(seed: int) -> Iterator[None]:
    """Seeds trio's shuffling of tasks, by the switch that pytest-trio uses for Hypothesis."""
    scheduler: Any = trio_scheduler
    was, chance = scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r.getstate()
    scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
    scheduler._r.seed(seed)
    try:
        yield
    finally:
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING = was
        scheduler._r.setstate(chance)


async def _run_host(
    schedule: Schedule, session_id: str, observed: Observations, options: dict[str, Any]
) -> list[State]:
    """Reopens the session until the host is done. Returns the state at each clean close."""
    scheduled = (*schedule.steps, *schedule.faults, *schedule.handshakes, *schedule.disk)
    host = SimulatedHost(schedule.acts, observed, resumes_left=len(scheduled) + 5)
    closes: list[State] = []
    done = False
    with trio.move_on_after(_A_WEEK):
        while not done:
            try:
                async with open_session(session_id, **options) as session:
                    finished = await host.act(session)
            except* InjectedFailure:
                pass
            else:
                closes.append(session.state)
                done = finished
        await options["transport"].aclose()
    assert done, "the session hangs"
    return closes


def _check_safety(
    log: list[Event], closes: list[State], provider: SimulatedProvider, observed: Observations
) -> None:
    assert not observed.violations, observed.violations[0]
    assert not provider.rejections, f"the provider saw a bad request: {provider.rejections[0].why}"
    assert max(observed.runs.values(), default=0) <= 1, f"a tool ran twice: {observed.runs}"
    unlogged = observed.runs.keys() - {e.key for e in log if isinstance(e, events.ToolStarted)}
    assert not unlogged, f"a tool ran, and its start is not in the log: {unlogged}"
    assert (divergence := verify(log)) is None, f"the log fails verification: {divergence}"
    for state in closes:
        assert fold(log[: state.seq]) == state, f"replay differs from the live state at {state.seq}"
    for request in provider.requests:
        prompts = [text for text in request.user_texts if text.startswith("Prompt ")]
        assert len(set(prompts)) == len(prompts), f"input was sent twice: {prompts}"
    _check_order_and_stops(log, observed)


def _check_order_and_stops(log: list[Event], observed: Observations) -> None:
    state, stopped = State(), set()
    for event in log:
        state = reduce(state, event)
        if isinstance(event, events.StopAsked):
            stopped.add(state.turn.number)
        if isinstance(event, (events.RequestSent, events.ToolStarted)) and not state.warming_up:
            assert state.turn.number not in stopped, f"a stopped turn went on with {event}"
        if isinstance(event, events.ToolStarted):
            calls = list(state.conversation.calls)
            earlier = calls[: [call.key for call in calls].index(event.key)]
            assert all(c.result or c.executing for c in earlier), f"{event} jumped the queue"
            running = [state.settings.tool(call.name) for call in calls if call.executing]
            overlap = all(tool and tool.concurrent for tool in running)
            assert len(running) == 1 or overlap, f"{event} overlaps, and is not concurrent"
    assert observed.stopped <= stopped, "a stop was acknowledged, and is not in the log"


def _check_nothing_lost(
    log: list[Event], provider: SimulatedProvider, observed: Observations, schedule: Schedule
) -> None:
    inputs = (event.items[0] for event in log if isinstance(event, events.InputAdded))
    logged = Counter(prompt for item in inputs for prompt in re.findall(r"Prompt \d+\.", str(item)))
    for prompt in observed.acknowledged:
        assert logged[prompt] == 1, (
            f"{prompt!r} was acknowledged, and logged {logged[prompt]} times"
        )
    answers = (events.ToolFinished, events.CallClosed, events.CallDenied)
    results = [(event.key, result_of(event)) for event in log if isinstance(event, answers)]
    for key, result in observed.results:
        assert (key, result) in results, f"the result of {key} was shown, and is not in the log"

    state, said, shortened = State(), {""}, False
    summarised = [
        str(request.history) for request in provider.requests if _asks_for_summary(request)
    ]
    for event in log:
        if isinstance(event, events.Summarised):
            summarised += state.conversation.covered.texts
        state = reduce(state, event)
        said |= {state.turn.response.text} if state.turn.response else set()
        shortened |= isinstance(event, events.Compacted)
        if isinstance(event, events.AttemptFailed) and event.remedy == "compact":
            shortened |= bool(event.set_aside)  # the summary was refused, and then it overflowed
        if isinstance(event, events.SearchEnded) and event.set_aside:
            shortened |= _can_frame(schedule)
            _check_guilt(event, schedule)
    for reply in observed.replies:
        assert reply in said, f"the reply {reply!r} was returned, and is not in the log"
    if shortened:
        return
    conversation = state.conversation
    seen = "".join([*state.history.texts, *conversation.covered.texts, *summarised])
    seen += str(conversation.inbox)
    real = [text for _, result in results if (text := result.text).startswith("done by ")]
    for text in (*logged, *real):
        if not (schedule.refused and schedule.refused in text):
            assert text in seen, f"{text!r} is not in the history, on its way there or summarised"


def _check_guilt(verdict: events.SearchEnded, schedule: Schedule) -> None:
    for name in () if _can_frame(schedule) else verdict.set_aside:
        cut_short = name[:-1].endswith("...")
        guilty = schedule.refused and (schedule.refused in name or cut_short)
        assert guilty, f"{name} was set aside, and is innocent"


def _can_frame(schedule: Schedule) -> bool:
    """Says whether one-off refusals could fall on just those probes that hold some piece."""
    refusals = sum(isinstance(fault, Error) and fault.status == 400 for fault in schedule.faults)
    return refusals >= (1 if schedule.refused else 2)

"""Strategies for events and logs, made by a random walk of the pure engine."""

import json
from typing import Any

from hypothesis import strategies as st

from turnfold.engine import asking, events
from turnfold.engine.close import Close
from turnfold.engine.commands import Wake
from turnfold.engine.decisions import decide
from turnfold.engine.events import Event
from turnfold.engine.policy.calls import pending as pending_calls
from turnfold.engine.reducer import reduce, stamp
from turnfold.engine.results import Image, Result
from turnfold.engine.settings import Provider, RetryPolicy, Settings, ToolSpec
from turnfold.engine.state import State
from turnfold.properties.histories import sound_histories

_TOOLS = (
    ToolSpec("plain", timeout=30),
    ToolSpec("safe", idempotent=True, concurrent=True),
    ToolSpec("timed", timeout=30, concurrent=True, reports_beginning=True),
    ToolSpec("ruled", gate="approval", check="approval"),
    ToolSpec("gated", gate="approval"),
    ToolSpec("outside", gate="result"),
)
_TEXT = st.text(st.characters(), max_size=5).map("<{}>".format)  # lone surrogates too
_SETTINGS = st.builds(
    Settings,
    model=st.just("model"),
    tools=st.just(_TOOLS),
    instructions=st.none() | _TEXT,
    retry=st.builds(RetryPolicy, max_retries=st.integers(0, 3)),
    max_steps=st.sampled_from([500, 2]),
    http_fallback=st.booleans(),
    refreshable_key=st.booleans(),
    auto_compact=st.booleans(),
    context_window=st.sampled_from([None, 600]),
    fallbacks=st.sampled_from([(), (Provider("spare", "responses", "", "websocket"),)]),
)
_CLOSES = st.sampled_from(
    [
        *(Close(code) for code in (1006, 1000, 1001, 1008, 1009, 1012, 4000)),
        *(Close(status=status) for status in (401, 426, 503)),
        Close(status=429, hints=(("retry-after", "7"),)),
        Close(cause="pong_timeout"),
        Close(cause="certificate"),
    ]
)
_ERROR_CODES = [
    "server_error",
    "previous_response_not_found",
    "websocket_connection_limit_reached",
    "insufficient_quota",
    "invalid_prompt",
    "context_length_exceeded",
]
_RESULTS = st.builds(
    Result, _TEXT, st.booleans(), st.sampled_from([(), (Image("image/png", "AAAA"),)])
)
_PROMPTS = (_TEXT | st.just("Many words. " * 70)).map(
    lambda text: ({"role": "user", "content": text},)
)
_RESUMED = st.builds(events.Resumed, st.integers(0, 9))
_WISHES = st.sampled_from(
    [
        events.TurnResumed(),
        events.TurnResumed(run_open_calls=True),
        events.Cancelled(),
        events.StopAsked(),
        events.Stopped(),
        events.WarmUpAsked(),
        events.Forked("fork", "walk"),
    ]
)
_ROLL = st.sampled_from([True, True, False])


class Walk:
    """A log that grows as the driver's does: a fact, then every decision that follows from it."""

    def __init__(self, settings: Settings, seed: int = 0) -> None:
        self.state = State()
        self.log: list[Event] = []
        self.take(events.Started("walk", seed, at=1.0))
        self.take(events.Configured(settings))

    def take(self, fact: Event) -> None:
        """Add a fact, at its own time if that is later than the last."""
        self._add(fact)
        while (commands := decide(self.state)) and not isinstance(commands[0], Wake):
            assert len(self.log) < 10_000, "the engine never stops deciding"
            for command in commands:
                assert not isinstance(command, Wake)
                self._add(command.intent)

    def _add(self, event: Event) -> None:
        self.log.append(stamp(self.state, event, event.at))
        self.state = reduce(self.state, self.log[-1])


def walks() -> st.SearchStrategy[Walk]:
    """Walks that have only just begun."""
    return st.builds(Walk, _SETTINGS, st.integers(0, 9))


def next_facts(state: State) -> st.SearchStrategy[Event]:
    """What could happen next: mostly what the engine waits for, sometimes anything at all."""
    if state.connection.stopped:
        return st.one_of(_RESUMED, *_from_links(state))
    return _ROLL.flatmap(lambda roll: st.one_of((roll and _expected(state)) or _possible(state)))


def _expected(state: State) -> list[st.SearchStrategy[Event]]:
    attempt = state.connection.attempt
    facts: list[Event] = [
        events.CallApproved(call.key) for call in pending_calls(state) if call.gate == "approval"
    ]
    if (unchecked := state.conversation.calls.next_unchecked) and unchecked.check == "running":
        facts += [events.CallChecked(unchecked.key, waived) for waived in (True, False)]
    if state.connection.status == "connecting":
        facts.append(events.Opened(attempt))
    expected = [st.just(fact) for fact in facts]
    if state.draft:
        expected.append(st.builds(events.Received, st.just(attempt), _frames(state)))
    if running := [call.key for call in state.conversation.calls if call.executing]:
        expected.append(st.builds(events.ToolFinished, st.sampled_from(running), _RESULTS))
    if state.turn.status != "running":
        expected += [_inputs(state), st.just(events.TurnResumed())]
    return expected or _wakings(state)


def _possible(state: State) -> list[st.SearchStrategy[Event]]:
    possible = [_inputs(state), _RESUMED, _WISHES, *_from_links(state), *_wakings(state)]
    if calls := (*state.conversation.calls, *state.conversation.late_calls):
        keys = st.sampled_from([call.key for call in calls])
        possible += [
            st.builds(events.ToolFinished, keys, _RESULTS),
            st.builds(events.ToolStopped, keys),
            st.builds(events.ToolBegan, keys),
            st.builds(events.ToolProgressed, keys, _TEXT),
            st.builds(events.CallDenied, keys, _TEXT),
        ]
    return [*possible, *_replacements(state)]


def _inputs(state: State) -> st.SearchStrategy[Event]:
    keys = st.sampled_from([None, f"key-{state.seq}"])
    return st.builds(events.InputAdded, _PROMPTS, st.booleans(), keys)


def _wakings(state: State) -> list[st.SearchStrategy[Event]]:
    return [st.just(events.Woke(at=wake.at)) for wake in decide(state) if isinstance(wake, Wake)]


def _from_links(state: State) -> list[st.SearchStrategy[Event]]:
    """Signals of the latest link, or of the one that it replaced."""
    latest = state.connection.attempt
    if not latest:
        return []
    attempts = st.sampled_from([latest, latest, max(latest - 1, 1)])
    closed = st.builds(events.Closed, attempts, _CLOSES)
    return [
        closed,
        st.builds(events.Opened, attempts),
        st.builds(events.Received, attempts, _frames(state)),
    ]


def _replacements(state: State) -> list[st.SearchStrategy[Event]]:
    if not state.history and not state.turn.number and not state.warming_up:
        return [
            sound_histories("responses").map(
                lambda items: asking.imported(state, state.settings, tuple(items), "")
            )
        ]
    if state.turn.status == "running" or state.conversation.calls:
        return []
    return [st.just(events.Compacted(({"role": "user", "content": "In short."},)))]


def _frames(state: State) -> st.SearchStrategy[tuple[str, ...]]:
    response_id = (state.draft and state.draft.id) or f"resp_{state.seq}"

    def ending(status: str, names: list[str]) -> dict[str, Any]:
        calls = [
            {
                "type": "function_call",
                "call_id": f"c{state.seq}_{n}",
                "name": name,
                "arguments": "{}",
            }
            for n, name in enumerate(names)
        ]
        text = [{"type": "output_text", "text": "Done."}]
        output: list[Any] = calls or [{"type": "message", "role": "assistant", "content": text}]
        return {"type": f"response.{status}", "response": {"id": response_id, "output": output}}

    names = st.lists(st.sampled_from([*(tool.name for tool in _TOOLS), "missing"]), max_size=3)
    frame = st.one_of(
        st.builds(ending, st.sampled_from(["completed", "completed", "incomplete"]), names),
        st.just({"type": "response.created", "response": {"id": response_id}}),
        _TEXT.map(lambda text: {"type": "response.output_text.delta", "delta": text}),
        st.sampled_from(_ERROR_CODES).map(lambda code: {"type": "error", "code": code}),
        st.sampled_from([{"type": f"response.steer.{end}"} for end in ("accepted", "failed")]),
    )
    return st.lists(frame.map(json.dumps) | _TEXT, min_size=1, max_size=2).map(tuple)


@st.composite
def logs(draw: st.DrawFn, max_facts: int = 40) -> list[Event]:
    """Whole logs, such as the driver could have written."""
    walk = draw(walks())
    for _ in range(draw(st.integers(1, max_facts))):
        walk.take(draw(next_facts(walk.state)))
    return walk.log


def any_events() -> st.SearchStrategy[Event]:
    """Single events of every kind."""
    return logs().flatmap(st.sampled_from)

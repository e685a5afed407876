"""Promises that every log keeps, checked without asking `decide`, which could itself be wrong."""

from turnfold.engine import events, pairing
from turnfold.engine.dialects import dialect_named
from turnfold.engine.events import Event
from turnfold.engine.history.items import History
from turnfold.engine.settings import DialectName
from turnfold.engine.state import State
from turnfold.engine.transitions import calls

_FROM_A_LINK = (events.Opened, events.ResponseBegan, events.Received, events.Closed)
_ABOUT_A_CALL = (
    events.CheckStarted,
    events.CallChecked,
    events.ToolBegan,
    events.ToolProgressed,
    events.ToolFinished,
    events.ToolStopped,
    events.CallApproved,
    events.CallDenied,
)
# Repair mends other things too, which only some hosts refuse and a live session leaves alone.
_UNPAIRED = ("missing_result", "orphan_result")


class Invariants:
    """Remembers what it needs of one log, which it must be shown in order."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._approved: set[str] = set()
        self._started: dict[str, int] = {}
        self._sound = History()

    def broken_by(self, state: State, event: Event) -> str | None:
        """Returns the promise that `event` breaks by following `state`, if any."""
        if event.follows != state.seq:
            return f"event {event.seq} stands in its place"
        if isinstance(event, events.Started) != (event.seq == 1):
            return "Started must be the first event of a log, and no other"
        if not event.at >= state.at:
            return f"time runs backwards, from {state.at} to {event.at}"
        if isinstance(event, _FROM_A_LINK) and not 0 < event.attempt <= state.connection.attempt:
            return f"connection {event.attempt} was never dialled"
        if isinstance(event, events.ToolStarted):
            return self._starting(state, event)
        if isinstance(event, events.Imported):
            pairing.check(event.items, state.settings.dialect)  # raises if they are unreadable
        if isinstance(event, events.RequestSent) and not state.settings.embedded:
            return self._sending(state)
        if isinstance(event, events.ToolStopped) and not event.began:
            self._started.pop(event.key, None)
        if isinstance(event, _ABOUT_A_CALL):
            waives = isinstance(event, events.CallChecked) and event.waived
            approves = waives or isinstance(event, events.CallApproved)
            return self._concerning(state, event.key, approves)
        return None

    def _concerning(self, state: State, key: str, approves: bool) -> str | None:
        if key not in self._known and not calls.find(state, key):
            return f"the model never made call {key}"
        self._known.add(key)
        if approves:
            self._approved.add(key)
        return None

    def _starting(self, state: State, event: events.ToolStarted) -> str | None:
        key, call = event.key, calls.find(state, event.key)
        tool = state.settings.tool(call.name) if call else None
        declared = state.conversation.claim or tool
        if key in self._started and not (declared and declared.idempotent):
            return f"call {key} started at event {self._started[key]}, and is not idempotent"
        if tool and tool.gate == "approval" and key not in self._approved:
            return f"call {key} starts without the approval that it needs"
        self._started[key] = event.seq
        return self._concerning(state, key, approves=False)

    def _sending(self, state: State) -> str | None:
        history, dialect = state.history, state.settings.dialect
        checked = len(self._sound) if history.texts.starts_with(self._sound.texts) else 0
        self._sound = history
        # What is new is enough to clear a history, but only the whole can condemn it.
        return _unpaired(history, checked, dialect) and _unpaired(history, 0, dialect)


def _unpaired(history: History, start: int, dialect: DialectName) -> str | None:
    repaired = pairing.repair(history[start:], dialect)
    adjacent = not dialect_named(dialect).pairs_at_any_distance
    for change in repaired.changes:
        misplaced = change.fault == "misplaced_result" and adjacent
        if misplaced or change.fault in _UNPAIRED:
            return f"the request is unsound: in item {change.position}, {change.problem}"
    if repaired.pending:
        return f"the request is unsound: call {repaired.pending[0].id} has no result"
    return None

"""A session's status from its records, without the cost of folding every frame."""

import re
from collections.abc import Callable, Iterable

from attrs import evolve, frozen

from turnfold.engine import events
from turnfold.engine.checksum import is_whole
from turnfold.engine.events import Event
from turnfold.engine.log.codec import USUAL_HEAD, decode_log
from turnfold.engine.reducer import fold
from turnfold.engine.state import TurnStatus

# The bulk of a log, which cannot change a turn's status by itself.
_BULK = re.compile(f'{USUAL_HEAD}"(?:Received|ToolStarted|ToolFinished)"')


@frozen
class Overview:
    """One row of a list of sessions."""

    session: str
    status: TurnStatus | None = None
    """`None` if the log is unreadable. A log whose writer died in mid-turn says "running"."""
    model: str = ""
    events: int = 0
    at: float = 0.0
    """The time of the last event."""
    error: str | None = None


def overview(session: str, read: Callable[[], Iterable[str]]) -> Overview:
    """Skim the records that `read` gives. They are read again, and folded, if doubt remains."""
    status: TurnStatus | None = "idle"
    model, number, at, queued = "", 0, 0.0, False
    for number, record in enumerate(read(), 1):
        if (head := _BULK.match(record)) and head[1] == str(number) and is_whole(record):
            at = float(head[2])
            continue
        [event] = decode_log([record], session, number - 1)
        if isinstance(event, events.InputAdded):
            queued = status in ("running", None)
        elif isinstance(event, events.Configured):
            model = event.settings.model
        status, at = _status(status, event, queued), event.at
    row = Overview(session, status, model, number, at)
    return row if status else evolve(row, status=fold(decode_log(read(), session)).turn.status)


def _status(status: TurnStatus | None, event: Event, queued: bool) -> TurnStatus | None:
    """The status after `event`, or `None` where only the reducer can tell."""
    match event:
        case events.InputAdded() | events.TurnResumed() | events.RequestSent(warm_up=False):
            return "running"
        case events.TurnEnded(ending):
            if ending == "paused" or ending == "failed":
                return ending
            return None if queued else "idle"  # input that came too late may start the next turn
        case events.Imported():
            return None
        case events.Forked() if status == "paused":
            return "interrupted"
        case events.Forked() | events.Resumed() | events.Stopped() | events.Cancelled():
            return "interrupted" if status == "running" else status
    return status

"""Short answers from a whole log: its row in a list of sessions, and what became of an input."""

from collections.abc import Iterable

from attrs import frozen

from turnfold.engine.events import Event
from turnfold.engine.log.codec import decode_log
from turnfold.engine.policy.outcomes import receipt
from turnfold.engine.reducer import fold, reduce
from turnfold.engine.state import State, TurnStatus
from turnfold.engine.transitions.receipts import Receipt, reply_of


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


def overview(session: str, records: Iterable[str]) -> Overview:
    """Folds a session's records into its row."""
    state = fold(decode_log(records, session))
    return Overview(session, state.turn.status, state.settings.model, state.seq, state.at)


def receipt_in(log: Iterable[Event], wanted: str | int) -> Receipt | None:
    """Says what has become of the input with this key or event number, however long ago it came."""
    if isinstance(wanted, str):
        return receipt(fold(log), wanted)
    state = State()
    for event in log:
        before, state = state, reduce(state, event)
        forgotten = state.turn.number > before.turn.number and not receipt(state, wanted)
        if forgotten and (found := receipt(before, wanted)):
            # A turn may end and the next begin at one event.
            return found if found.final else Receipt(found.ticket, "idle", reply_of(before.turn))
    return receipt(state, wanted)

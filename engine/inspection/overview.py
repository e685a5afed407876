"""What a list of sessions says of each."""

from collections.abc import Iterable

from attrs import frozen

from turnfold.engine.log.codec import decode_log
from turnfold.engine.reducer import fold
from turnfold.engine.state import TurnStatus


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

"""What the index says of a session, and when it has to be written again."""

from attrs import frozen

from turnfold.engine.inspection.overview import Overview
from turnfold.engine.results import Usage
from turnfold.engine.state import State

_LAG = 1.0
"""The seconds of activity by which the row of a running turn may be behind."""


@frozen
class Summary(Overview):
    """One row of the index."""

    active_at: float = 0.0
    """The time of the last real activity. Opening or closing the session is none."""
    usage: Usage = Usage()

    @property
    def overview(self) -> Overview:
        """The row without its activity and usage."""
        return Overview(self.session, self.status, self.model, self.events, self.at, self.error)


def summary(session: str, state: State) -> Summary:
    """Returns the row of a session in this state."""
    status, model = state.turn.status, state.settings.model
    return Summary(session, status, model, state.seq, state.at, None, state.active_at, state.usage)


def is_outdated(written: State | None, state: State) -> bool:
    """Says whether the row that was made of `written` must be made again. Most steps leave it."""
    return (
        written is None
        or state.connection.stopped
        or state.settings is not written.settings
        or (state.turn.number, state.turn.status) != (written.turn.number, written.turn.status)
        or state.active_at - written.active_at > (_LAG if state.turn.status == "running" else 0)
    )


def needs_worker(state: State, *, served: bool) -> bool | None:
    """Says whether a worker must take up the turn if its writer goes. `None` is "as before".

    An interrupted turn goes on only if a worker was running it: an import, a fork, or a turn that
    its own program left, waits to be asked.
    """
    if state.turn.status in ("running", "interrupted"):
        return served or None
    return False


def must_sync(before: State | None, state: State) -> bool:
    """Says whether an append holds what watchers could not take back: a new writer or response."""
    return before is None or before.conversation.responses != state.conversation.responses

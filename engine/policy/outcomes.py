"""Says how a turn ended, and what has become of an input."""

from attrs import evolve

from turnfold.engine.policy.calls import pending
from turnfold.engine.results import Failure
from turnfold.engine.state import State
from turnfold.engine.transitions.receipts import Receipt, filed, reply_of
from turnfold.engine.updates import Reply


def outcome(state: State) -> Reply | Failure | None:
    """Returns how the latest turn ended, or `None` if it is running or interrupted."""
    turn = state.turn
    if turn.status in ("running", "interrupted"):
        return None
    if turn.status == "failed" and turn.failure:
        return evolve(turn.failure, set_aside=turn.set_aside)
    if turn.status == "paused":
        return evolve(reply_of(turn), status="paused", pending=pending(state))
    return reply_of(turn)


def receipt(state: State, wanted: str | int) -> Receipt | None:
    """Says what has become of the input with this key, or with this event number.

    A state knows every input that has a key, and those of its latest turn that have none. For any
    other the answer is `None`, and `receipt_in` finds it in the log.
    """
    waiting = [entry.ticket for entry in state.conversation.inbox if entry.ticket]
    for ticket in (*state.conversation.tickets, *waiting):
        if wanted in (ticket.key, ticket.seq):
            return Receipt(ticket, state.turn.status, outcome(state))
    return next(filed(state, wanted), None)

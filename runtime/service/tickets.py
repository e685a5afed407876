"""Names an input that was submitted, and finds what has become of it."""

from attrs import frozen

from turnfold.engine.errors import SessionNotFound, UsageError
from turnfold.engine.policy.outcomes import receipt
from turnfold.engine.state import State
from turnfold.engine.transitions.receipts import Receipt
from turnfold.service.hub import Hub
from turnfold.stores.serving import Tail


@frozen
class Ticket:
    """Names an input that was submitted. Any process can make one of the session and the key."""

    session: str
    key: str
    digest: str = ""
    """A fingerprint of the input, which shows if its key had been used for another."""


async def receipt_for(
    hub: Hub, ticket: Ticket, state: State, tail: Tail, *, is_settled: bool
) -> Receipt | None:
    """Returns the input's receipt, or `None` while it is in the mailbox. Raises if none will come.

    `is_settled` says that the mail which was posted before the caller began is all in `state`.
    """
    if found := receipt(state, ticket.key):
        if ticket.digest not in ("", found.ticket.digest):
            raise UsageError(f"key {ticket.key!r} was used for different input")
    elif not tail.exists:
        raise not_found(ticket.session)
    elif is_settled:
        why = await hub.call(hub.mailbox.refusal, ticket.session, ticket.key)
        raise UsageError(why or f"the session has no input with key {ticket.key!r}")
    return found


def not_found(session: str) -> SessionNotFound:
    """Returns the error for a session that the service does not have."""
    return SessionNotFound(f"There is no session {session!r:.80}. It may have been deleted.")

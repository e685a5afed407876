"""Keeps track of which reply answers which input, so that a key can be asked about for ever."""

import json
from collections.abc import Iterator

import cattrs
from attrs import asdict, frozen

from turnfold.engine.history.jsontext import dump
from turnfold.engine.results import Failure
from turnfold.engine.state import State, Ticket, Turn, TurnStatus
from turnfold.engine.state.copying import evolve
from turnfold.engine.transitions.conversation import revise
from turnfold.engine.updates import Reply


@frozen
class Receipt:
    """What has become of one input."""

    ticket: Ticket
    status: TurnStatus
    """That of its turn. "idle" and "stopped" are final."""
    outcome: Reply | Failure | None = None
    """`None` while the turn is running or interrupted."""

    @property
    def final(self) -> bool:
        """Whether the outcome can no longer change."""
        return self.status in ("idle", "stopped")


def reply_of(turn: Turn) -> Reply:
    """Returns the reply of a turn that ends now, unless it fails or pauses."""
    response = turn.response
    text, reason = (response.text, response.reason) if response else ("", None)
    reply = Reply(text, "completed", reason, turn.usage, set_aside=turn.set_aside)
    if turn.stopping or turn.status == "stopped":
        return evolve(reply, status="stopped", reason=None)
    cut_short = response is not None and response.status == "incomplete"
    return evolve(reply, status="incomplete") if cut_short else reply


def with_receipts(state: State) -> State:
    """Files the ending turn's reply under each key that it answers, as compact text."""
    keyed = [
        (ticket.key, ticket) for ticket in state.conversation.tickets if ticket.key is not None
    ]
    if not keyed:
        return state
    reply = asdict(reply_of(state.turn))
    entries = ((key, dump([ticket.seq, ticket.digest, reply])) for key, ticket in keyed)
    return revise(state, receipts=state.conversation.receipts.plus(entries))


def filed(state: State, wanted: str | int) -> Iterator[Receipt]:
    """Yields the receipt that was filed for this key or event number, if there is one."""
    receipts = state.conversation.receipts
    if isinstance(wanted, str):
        keys = [wanted] if wanted in receipts else []
    else:
        keys = [key for key, text in receipts.items() if text.startswith(f"[{wanted},")]
    for key in keys:
        seq, digest, data = json.loads(receipts[key])
        reply = cattrs.structure(data, Reply)
        status: TurnStatus = "stopped" if reply.status == "stopped" else "idle"
        yield Receipt(Ticket(seq, key, digest), status, reply)

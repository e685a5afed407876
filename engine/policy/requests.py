"""What is sent. The log holds only a reference and a digest: the text follows from the state."""

from hashlib import sha256

from attrs import evolve

from turnfold.engine.commands import Send
from turnfold.engine.dialects.registry import WIRES
from turnfold.engine.dialects.responses.wire import steer
from turnfold.engine.events import RequestSent, SteerSent
from turnfold.engine.history.items import Item
from turnfold.engine.state import Draft, State
from turnfold.engine.transitions.conversation import revise

_STEER_KEYS = frozenset({"type", "role", "content"})


def digest(text: str) -> str:
    """A short fingerprint of a request."""
    return sha256(text.encode()).hexdigest()[:16]


def request(state: State, *, warm_up: bool = False) -> Send:
    """Only what is new while the socket holds the parent, and otherwise the whole history."""
    chain, connection = state.conversation.chain, state.connection
    parent, start = (chain.parent, chain.length) if chain else (None, 0)
    extra: Item = {"previous_response_id": parent, "generate": False if warm_up else None}
    items = state.history.texts.since(start)
    text = WIRES[state.settings.dialect].request(state.settings, connection.route, items, extra)
    end = len(state.history)
    return Send(RequestSent(connection.attempt, start, end, parent, digest(text), warm_up), text)


def steer_request(state: State, draft: Draft) -> Send | None:
    """The steer that may be sent now. Only the oldest input may, which keeps input in order."""
    entry = state.conversation.inbox[0]
    if entry.stage != "to_steer" or not draft.id:
        return None
    if state.connection.route != "websocket" or state.settings.fields.get("context_management"):
        return None
    if any(item.get("role") != "user" or item.keys() - _STEER_KEYS for item in entry.items):
        return None
    text = steer(draft.id, entry.items)
    return Send(SteerSent(state.connection.attempt, entry.seq, digest(text)), text)


def on_request_sent(state: State, event: RequestSent) -> State:
    """A response is in flight."""
    if event.warm_up:
        return revise(evolve(state, draft=Draft("warm_up", event.at)), warm_up_wanted=False)
    return evolve(state, draft=Draft("answer", event.at))


def on_steer_sent(state: State, event: SteerSent) -> State:
    """The server may hold this input now."""
    inbox = tuple(
        evolve(entry, stage="steer_sent") if entry.seq == event.input else entry
        for entry in state.conversation.inbox
    )
    return revise(state, inbox=inbox)

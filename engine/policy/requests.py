"""What is sent. The log holds only a reference and a digest: the text follows from the state."""

from hashlib import sha256

from attrs import evolve

from turnfold.engine.commands import Send
from turnfold.engine.dialects import dialect_named
from turnfold.engine.events import RequestSent, SteerSent
from turnfold.engine.state import Draft, State
from turnfold.engine.transitions.conversation import revise


def digest(text: str) -> str:
    """A short fingerprint of a request."""
    return sha256(text.encode()).hexdigest()[:16]


def request(state: State, *, warm_up: bool = False) -> Send:
    """Only what is new while the socket holds the parent, and otherwise the whole history."""
    chain, connection = state.conversation.chain, state.connection
    parent, start = (chain.parent, chain.length) if chain else (None, 0)
    dialect = dialect_named(state.settings.dialect)
    extra = dialect.socket.chain_fields(parent, warm_up) if dialect.socket else {}
    items = state.history.texts.since(start)
    text = dialect.request(state.settings, connection.route, items, extra)
    end = len(state.history)
    return Send(RequestSent(connection.attempt, start, end, parent, digest(text), warm_up), text)


def steer_request(state: State, draft: Draft) -> Send | None:
    """The steer that may be sent now. Only the oldest input may, which keeps input in order."""
    entry = state.conversation.inbox[0]
    if entry.stage != "to_steer" or not draft.id:
        return None
    socket = dialect_named(state.settings.dialect).socket
    if state.connection.route != "websocket" or socket is None:
        return None
    if (text := socket.steer(state.settings, draft.id, entry.items)) is None:
        return None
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

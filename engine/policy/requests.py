"""Decides what is sent. The log holds a request as its fields, a range of items and a digest."""

from hashlib import sha256

from attrs import evolve

from turnfold.engine.commands import Send
from turnfold.engine.dialects import dialect_named
from turnfold.engine.events import RequestSent, SteerSent
from turnfold.engine.history.edits import Edit, edited
from turnfold.engine.history.items import Item
from turnfold.engine.history.references import referring
from turnfold.engine.settings import Route
from turnfold.engine.state import Draft, State


def digest(text: str) -> str:
    """Returns a short fingerprint of a request."""
    return sha256(text.encode()).hexdigest()[:16]


def request(state: State, *, warm_up: bool = False, probe: Edit | None = None) -> Send:
    """Makes the next request: what is new while the socket holds the rest, or else everything."""
    connection, chain = state.connection, None if probe else state.conversation.chain
    parent, start = (chain.parent, chain.length) if chain else (None, 0)
    fields = request_fields(state, connection.route)
    intent = RequestSent(
        connection.attempt,
        start,
        len(state.history),
        parent,
        "",
        warm_up,
        _logged(state, fields),
        probe,
    )
    text = request_text(state, fields, intent)
    return Send(evolve(intent, digest=digest(text)), text)


def request_fields(state: State, route: Route) -> Item:
    """Returns all of the next request but its history and its place in a chain."""
    return dialect_named(state.settings.dialect).fields(state.settings, route)


def _logged(state: State, fields: Item) -> Item | None:
    """Returns a request's fields as the log holds them: not at all if they have not changed."""
    if fields == state.conversation.request_fields:
        return None
    return dict(referring(fields, state.settings.held))


def request_text(state: State, fields: Item, intent: RequestSent) -> str:
    """Returns the text that `intent` stands for."""
    dialect = dialect_named(state.settings.dialect)
    if dialect.socket:
        fields = fields | dialect.socket.chain_fields(intent.parent, intent.warm_up)
    history = edited(state.history, intent.probe) if intent.probe else state.history
    return dialect.request(fields, history.texts.since(intent.start))


def steer_request(state: State, draft: Draft) -> Send | None:
    """Makes the steer that may be sent now. Only the oldest input may, to keep input in order."""
    entry = state.conversation.inbox[0]
    if entry.stage != "to_steer" or not draft.id or draft.purpose == "probe":
        return None
    if state.connection.route != "websocket" or (text := steer_text(state, draft.id)) is None:
        return None
    return Send(SteerSent(state.connection.attempt, entry.seq, digest(text), draft.id), text)


def steer_text(state: State, response_id: str) -> str | None:
    """Returns the frame that steers a response with the oldest waiting input, if there is one."""
    socket = dialect_named(state.settings.dialect).socket
    items = state.conversation.inbox[0].items
    return socket.steer(state.settings, response_id, items) if socket else None

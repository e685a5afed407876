"""Decides what is sent. The log holds a request as its fields, a range of items and a digest."""

from collections.abc import Collection
from hashlib import sha256

from attrs import evolve

from turnfold.engine.commands import Send
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.writing.defaults import SHORT_ITEMS
from turnfold.engine.dialects.writing.names import with_wire_names
from turnfold.engine.events import RequestSent, SteerSent
from turnfold.engine.history.edits import Edit, edited
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import sendable
from turnfold.engine.history.references import referring
from turnfold.engine.settings import Route
from turnfold.engine.state import Draft, State


def digest(text: str) -> str:
    """Returns a short fingerprint of a request."""
    return sha256(text.encode()).hexdigest()[:16]


def request(
    state: State, *, warm_up: bool = False, probe: Edit | None = None, summary: Edit | None = None
) -> Send:
    """Makes the next request: what is new while the socket holds the rest, or else everything."""
    connection, chain = state.connection, None if probe or summary else state.conversation.chain
    parent, start = (chain.parent, chain.length) if chain else (None, 0)
    intent = RequestSent(
        connection.attempt,
        start,
        len(state.history),
        parent,
        "",
        warm_up,
        probe=probe,
        summary=summary,
    )
    fields_of = summary_fields if summary else request_fields
    fields, held = fields_of(state, connection.route, state.waived), state.settings.held
    if (last := state.conversation.request_fields) is None:
        intent = evolve(intent, fields=referring(fields, held))
    else:
        changed = {k: fields.get(k) for k in last | fields if fields.get(k) != last.get(k)}
        intent = evolve(intent, changed=referring(changed, held)) if changed else intent
        fields = last | changed  # in the order in which the log will give them back
    text = request_text(state, fields, intent, state.waived)
    return Send(evolve(intent, digest=digest(text)), text)


def summary_fields(state: State, route: Route, waived: Collection[str] = ()) -> Item:
    """Returns the fields for a summary. The tools stay, for the cache, but cannot be called."""
    settings, dialect = state.settings, dialect_named(state.settings.dialect)
    plain = evolve(state, settings=evolve(settings, output_schema=None))
    fields = request_fields(plain, route, waived)
    return fields | {"tool_choice": dialect.no_calls} if fields.get("tools") else fields


def request_fields(state: State, route: Route, waived: Collection[str] = ()) -> Item:
    """Returns all of the next request but its history and its place in a chain."""
    settings, dialect = state.settings, dialect_named(state.settings.dialect)
    if settings.embedded:
        return settings.fields
    fields = dialect.fields(settings, route, waived)
    for field, value in state.conversation.carried.items():
        if carried_name(field, value) not in waived:
            fields = dialect.carrying(fields, field, value)
    if choice := fields.get("tool_choice"):
        # A choice that stayed forced would have the tool called until max_steps.
        choice = dialect.unforced(choice) if state.turn.has_called else choice
        fields["tool_choice"] = with_wire_names(choice, settings)
    return fields


def carried_name(field: str, value: object) -> str:
    """Returns the name of the waiver for a carried field. A later value is not covered by it."""
    return f"{field} {value}"


def request_text(
    state: State, fields: Item, intent: RequestSent, waived: Collection[str] = ()
) -> str:
    """Returns the text that `intent` stands for."""
    dialect = dialect_named(state.settings.dialect)
    if dialect.socket:
        fields = fields | dialect.socket.chain_fields(intent.parent, intent.warm_up)
    stand_in = intent.probe or intent.summary
    history = edited(state.history, stand_in) if stand_in else state.history
    if SHORT_ITEMS in waived:
        items = map(dialect.spelled_out, history[intent.start :])
        return dialect.request(fields, map(sendable, items))
    return dialect.request(fields, history.texts.since(intent.start))


def steer_request(state: State, draft: Draft) -> Send | None:
    """Makes the steer that may be sent now. Only the oldest input may, to keep input in order."""
    entry = state.conversation.inbox[0]
    if entry.stage != "to_steer" or not draft.id or draft.purpose in ("probe", "summary"):
        return None
    if state.connection.route != "websocket" or (text := steer_text(state, draft.id)) is None:
        return None
    return Send(SteerSent(state.connection.attempt, entry.seq, digest(text), draft.id), text)


def steer_text(state: State, response_id: str) -> str | None:
    """Returns the frame that steers a response with the oldest waiting input, if there is one."""
    socket = dialect_named(state.settings.dialect).socket
    items = state.conversation.inbox[0].items
    return socket.steer(state.settings, response_id, items) if socket else None

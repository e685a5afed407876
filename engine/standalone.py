"""The reducer and decisions of a standalone connection: a managed socket with no conversation."""

from collections.abc import Sequence
from typing import TypeAlias

from attrs import evolve, frozen

from turnfold.engine import events
from turnfold.engine.commands import Command, Wake
from turnfold.engine.decisions import dial, hang_up
from turnfold.engine.dialects.reading.errors import close_details
from turnfold.engine.events import Event
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.policy.recovery.attempts import TIMEOUTS
from turnfold.engine.policy.recovery.remedies import next_retry, remedy_for
from turnfold.engine.results import Failure
from turnfold.engine.settings import Settings
from turnfold.engine.state.connection import ConnectionState
from turnfold.engine.updates import ConnectionChanged

STABLE_AFTER = 30.0
"""A socket that lives this many seconds has proved useful."""

Notice: TypeAlias = Item | Failure | ConnectionChanged
"""What subscribers hear: a server's event, something that went wrong, or a new status."""


@frozen
class StandaloneState:
    """A standalone connection after event number `seq`."""

    settings: Settings
    connection: ConnectionState
    seq: int = 0
    at: float = 0.0
    previous_response_id: str | None = None


def advance(state: StandaloneState, event: Event) -> tuple[StandaloneState, list[Notice]]:
    """Returns the state after `event`, and what subscribers hear of it."""
    before, state = state.connection, evolve(state, seq=event.seq, at=event.at)
    notices: list[Notice] = []
    match event:
        case events.Received() if before.hears(event.attempt):
            notices = [_read(frame) for frame in event.frames]
            state = _noting_completions(state, notices)
        case events.Dialing():
            state = evolve(state, connection=before.dialing(event))
        case events.Opened() if before.awaits(event.attempt):
            state = evolve(state, connection=before.opened(event.at))
        case events.Closed() if before.hears(event.attempt):
            state = _failed(state, before.lost(event.close), close_details(event.close, event.at))
        case events.HungUp(reason="connect_timeout"):
            state = _failed(state, before.hung_up(), Failure(TIMEOUTS[event.reason], "connection"))
        case events.HungUp():
            state = evolve(state, connection=before.hung_up())
        case events.Stopped():
            state = evolve(state, connection=before.shut())
    after = state.connection
    if after.last_failure and after.last_failure is not before.last_failure:
        notices.append(after.last_failure)
    if after.status != before.status:
        notices.append(ConnectionChanged(after))
    return state, notices


def decide(state: StandaloneState) -> Sequence[Command]:
    """Keeps a socket open, also while there is nothing to send."""
    connection, limit = state.connection, state.settings.connect_timeout
    if connection.unwanted:
        return (hang_up(connection, connection.unwanted),)
    if connection.status == "connecting" and limit is not None:
        due = connection.since + limit
        return (Wake(due) if state.at < due else hang_up(connection, "connect_timeout"),)
    command = dial(connection, "websocket", state.at)
    return (command,) if command else ()


def _read(text: str) -> Item | Failure:
    try:
        frame = parse(text)
    except ValueError as error:
        return Failure(f"failed to parse a frame: {error}", code="malformed_frame")
    if not isinstance(frame, dict) or not isinstance(frame.get("type"), str):
        return Failure('a frame has no "type" field', code="malformed_frame")
    return frame


def _noting_completions(state: StandaloneState, notices: list[Notice]) -> StandaloneState:
    for frame in notices:
        match frame:
            case {"type": "response.completed", "response": {"id": str(response_id)}}:
                connection = state.connection.renewed()
                state = evolve(state, connection=connection, previous_response_id=response_id)
    return state


def _failed(
    state: StandaloneState, connection: ConnectionState, failure: Failure
) -> StandaloneState:
    old = state.connection
    if old.status == "open" and state.at - old.since >= STABLE_AFTER:
        connection = connection.renewed()
    remedy = remedy_for(failure)
    polite = failure.close is not None and failure.close.code == 1000 and not failure.status
    refreshes = remedy == "refresh_key" and state.settings.refreshable_key and not old.retries
    if (remedy == "back_off" and not polite) or refreshes:
        retry = next_retry(connection, failure, state.settings.retry, state.at)
        if not isinstance(retry, Failure):
            return evolve(state, connection=connection.retrying(failure, retry))
        failure = retry
    return evolve(state, connection=connection.closed(failure))

"""What a session does when a link is lost, a request fails, or a link must go."""

from attrs import evolve

from turnfold.engine import pairing
from turnfold.engine.connection import ConnectionState, Fallback
from turnfold.engine.dialects.errors import close_details
from turnfold.engine.events import Closed, HangUpReason, HungUp, Remedy
from turnfold.engine.policy.remedies import refuses_socket, remedy_for
from turnfold.engine.results import Failure
from turnfold.engine.state import State
from turnfold.engine.transitions.conversation import repaired, restaged, revise, rewritten, settled

# What a remedy that has been tried on this request turns into.
_SECOND_TIME: dict[Remedy, Remedy] = {"rotate": "back_off"}

TIMEOUTS: dict[HangUpReason, str] = {
    "connect_timeout": "the connection did not open within connect_timeout",
    "idle_timeout": "the server sent no event within idle_timeout",
    "warm_up_timeout": "the server did not finish the warm-up within warm_up_timeout",
}


def detached(state: State, connection: ConnectionState) -> State:
    """Forget all that lived on the old link: the draft, the chain, and steers that it held."""
    state = revise(state, chain=None, inbox=restaged(state, "queued"))
    return evolve(state, connection=connection, draft=None)


def on_closed(state: State, event: Closed) -> State:
    """A close costs a retry only if something was waiting on the link."""
    connection = state.connection
    if not connection.hears(event.attempt):
        return state
    lost, failure = connection.lost(event.close), close_details(event.close, event.at)
    remedy = remedy_for(failure)
    if connection.route == "http" and event.close.code == 1000 and state.draft:
        failure = evolve(failure, message="the HTTP response ended before the API's final event")
    if state.draft or connection.status == "connecting":
        return _failed(state, lost, failure)
    if remedy != "give_up" or connection.spent:
        return settled(detached(state, lost))
    return _given_up(detached(state, lost), failure)


def on_hung_up(state: State, event: HungUp) -> State:
    """A timeout is a failure. Any other hang-up is free."""
    connection = state.connection
    if event.attempt != connection.attempt:
        return state
    if event.reason in TIMEOUTS and connection.live:
        return _failed(state, connection.hung_up(), Failure(TIMEOUTS[event.reason], "connection"))
    return settled(detached(state, connection.hung_up()))


def on_error(state: State, failure: Failure) -> State:
    """Some hosts stop answering after an error, so the socket is always replaced."""
    connection = state.connection.given_up("failure")
    if state.draft is None:
        return settled(detached(state, connection))
    return _failed(state, connection, failure)


def _failed(before: State, connection: ConnectionState, failure: Failure) -> State:
    """Apply the remedy for an attempt that was under way in `before`."""
    state = revise(detached(before, connection), warm_up_wanted=False)
    remedy = _remedy(before, failure)
    warming = before.draft is not None and before.draft.purpose == "warm_up"
    if warming or state.turn.status != "running":
        return settled(evolve(state, connection=evolve(connection, last_failure=failure)))

    if remedy == "back_off" or remedy == "give_up":
        if refusal := connection.fallback.unproven:
            if not _is_an_answer(before, failure):
                return _given_up(_with_fallback(state, Fallback()), refusal)
            state = evolve(state, connection=connection.proven())
        if remedy == "give_up":
            return _given_up(state, _explained(before, failure))
        connection = state.connection.backing_off(failure, state.settings.retry, state.at)
        state = evolve(state, connection=connection)
        if connection.status == "closed":
            return _given_up(state, connection.last_failure or failure)
        return settled(state)

    if remedy == "use_http":
        state = _falling_back(state, _explained(before, failure))
    elif remedy == "repair" or remedy == "drop_reasoning":
        state = _mended(state, remedy)
        if state.history == before.history and before.conversation.chain is None:
            return _given_up(state, failure)  # the same request would fail the same way
    connection = evolve(state.connection, status="reconnecting", last_failure=failure)
    turn = evolve(state.turn, tried=(*state.turn.tried, remedy))
    return settled(evolve(state, connection=connection, turn=turn))


def _remedy(state: State, failure: Failure) -> Remedy:
    """The remedy for this failure, given the settings and what has been tried."""
    remedy, settings = remedy_for(failure), state.settings
    on_socket = state.connection.route == "websocket"
    if remedy == "give_up":
        if any(entry.stage == "steer_sent" for entry in state.conversation.inbox):
            # A host that knows no steering objects with an ordinary error.
            remedy = "resend" if failure.close is None else remedy
        elif on_socket and failure.close and refuses_socket(failure.close):
            remedy = "use_http"
    if remedy == "use_http":
        return remedy if on_socket and settings.http_fallback else "give_up"
    if remedy == "refresh_key" and not settings.refreshable_key:
        return "give_up"
    return _SECOND_TIME.get(remedy, "give_up") if remedy in state.turn.tried else remedy


def _is_an_answer(state: State, failure: Failure) -> bool:
    """Whether a failed attempt over HTTP shows that the API is served there at all."""
    if state.draft and state.draft.size:
        return True
    return bool(failure.code or failure.type) or failure.status in (401, 413, 429, 502, 503, 504)


def _explained(state: State, failure: Failure) -> Failure:
    if remedy_for(failure) != "use_http":
        return failure
    size = f"the request, with {state.history.size:,} bytes of history, is too large for the socket"
    return evolve(failure, message=f"{size}: {failure.message}")


def _falling_back(state: State, failure: Failure) -> State:
    if failure.kind == "connection":
        fallback = Fallback(from_size=state.history.size, unproven=failure)
    else:
        fallback = Fallback(until=state.at + state.settings.fallback_cooldown, unproven=failure)
    return _with_fallback(state, fallback)


def _with_fallback(state: State, fallback: Fallback) -> State:
    return evolve(state, connection=evolve(state.connection, fallback=fallback))


def _mended(state: State, remedy: Remedy) -> State:
    if remedy == "repair":
        return repaired(state)
    return rewritten(state, lambda items: pairing.without_reasoning(items, state.settings.dialect))


def _given_up(state: State, failure: Failure) -> State:
    turn = evolve(state.turn, failure=failure) if state.turn.status == "running" else state.turn
    return evolve(state, connection=state.connection.closed(failure), turn=turn)

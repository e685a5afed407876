"""What opening, losing and giving up a link do to a session."""

from turnfold.engine.events import AttemptFailed, Closed, Dialing, Fallback, HungUp, Opened
from turnfold.engine.state import Search, State, Waiver
from turnfold.engine.state.copying import evolve
from turnfold.engine.transitions.conversation import (
    detached,
    require,
    revise,
    revise_turn,
    rewritten,
    with_input_placed,
    with_settings,
    with_usage,
)


def on_dialing(state: State, event: Dialing) -> State:
    """Begins the next attempt."""
    connection = state.connection
    require(not connection.live, "a link is open already")
    require(event.attempt == connection.attempt + 1, f"attempt {connection.attempt} was the last")
    return evolve(state, connection=connection.dialing(event))


def on_opened(state: State, event: Opened) -> State:
    """Opens the link, unless the attempt was given up meanwhile."""
    if not state.connection.awaits(event.attempt):
        return state
    return evolve(state, connection=state.connection.opened(event.at))


def on_closed(state: State, event: Closed) -> State:
    """Notes the link's end for `decide` to judge, unless it has served its one request."""
    connection = state.connection
    if not connection.hears(event.attempt):
        return state
    if connection.spent:
        return with_input_placed(detached(state, connection.lost(event.close)))
    return evolve(state, connection=evolve(connection, last_close=event.close, ended=True))


def on_hung_up(state: State, event: HungUp) -> State:
    """Drops the link, at no cost in retries."""
    require(event.attempt == state.connection.attempt, f"attempt {event.attempt} is not the latest")
    return with_input_placed(detached(state, state.connection.hung_up()))


def on_attempt_failed(state: State, event: AttemptFailed) -> State:
    """Drops the link, and applies the remedy that was chosen."""
    require(state.connection.live, "no attempt is under way")
    failure, turn = event.failure, state.turn
    connection = evolve(state.connection.given_up(event.hang_up), last_failure=failure)
    if event.fallback:
        connection = evolve(connection, fallback=event.fallback)
    if event.remedy == "give_up":
        connection = connection.closed(failure)
        turn = evolve(turn, failure=failure, search=None) if turn.status == "running" else turn
    elif event.retry_at is not None:
        connection = connection.retrying(failure, event.retry_at)
    elif event.remedy:
        connection = evolve(connection, status="reconnecting")
        turn = evolve(turn, tried=(*turn.tried, event.remedy))
    state = revise(detached(evolve(state, turn=turn), connection), warm_up_wanted=False)
    if event.usage:
        state = with_usage(state, event.usage)
    if event.waived or event.revoked:
        state = revise(state, waivers=_waivers(state, event))
    if event.remedy == "search":  # each probe has a retry budget of its own
        state = revise_turn(
            evolve(state, connection=evolve(connection, retries=0)), search=Search(failure)
        )
    if event.window:
        state = revise(state, window=event.window)
    elif event.remedy in ("give_up", "search") and "compact" in turn.tried:
        state = revise(state, window=None)  # compacting did not help, so it proved nothing
    if event.target is not None:  # who starts afresh: no retries, remedies or probes so far
        handovers = tuple(remedy for remedy in state.turn.tried if remedy == "fail_over")
        state = revise_turn(state, tried=handovers, search=None)
        state = evolve(state, connection=evolve(connection, retries=0, fallback=Fallback()))
        state = with_settings(
            with_input_placed(state), state.configured, event.target, event.back_at
        )
    if event.history is not None:
        state = revise_turn(
            rewritten(state, event.history), set_aside=turn.set_aside + event.set_aside
        )
    return state if event.remedy == "give_up" else with_input_placed(state)


def _waivers(state: State, event: AttemptFailed) -> tuple[Waiver, ...]:
    """Returns the waivers, with this endpoint's brought up to date. Each has one entry at most."""
    settings, conversation = state.settings, state.conversation
    names = [event.waived] if event.waived else event.revoked
    kept = (w for w in conversation.waivers if not (w.is_for(settings) and w.name in names))
    new = (
        Waiver(name, settings.url, settings.model, conversation.responses, not event.waived)
        for name in names
    )
    return (*kept, *new)

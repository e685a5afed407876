"""The life of a turn, and of the session around it.

idle -> running -> idle            the model replied
           |-----> paused          only the host can answer the open calls
           |-----> interrupted     cancelled, stopped or crashed
           +-----> failed          resuming runs any of these three again
"""

from collections.abc import Callable

from attrs import evolve

from turnfold.engine.connection import ConnectionState
from turnfold.engine.dialects import dialect_named
from turnfold.engine.events import (
    Cancelled,
    Compacted,
    Configured,
    Forked,
    Imported,
    InputAdded,
    Resumed,
    Started,
    Stopped,
    TurnEnded,
    TurnResumed,
    WarmUpAsked,
)
from turnfold.engine.policy.recovery import detached
from turnfold.engine.policy.remedies import blames_input
from turnfold.engine.results import Failure
from turnfold.engine.state import Call, Input, State, Turn
from turnfold.engine.transitions.conversation import (
    adopted,
    from_elsewhere,
    repaired,
    revise,
    settled,
    withdrawn,
)

STEP_LIMIT = Failure("the turn reached max_steps before the model replied", "steps")


def on_started(state: State, event: Started) -> State:
    """The log has its identity."""
    return revise(evolve(state, connection=ConnectionState(seed=event.seed)), uid=event.uid)


def on_resumed(state: State, event: Resumed) -> State:
    """Nothing runs until the new writer asks."""
    return _orphaned(state, event.seed, _cut_off)


def _cut_off(call: Call) -> Call:
    return evolve(call, status="unknown") if call.executing else call


def on_forked(state: State, event: Forked) -> State:
    """Open calls keep their keys, so that an outside service can tell that it has seen them."""
    state = _orphaned(state, state.connection.seed, from_elsewhere)
    if state.turn.status == "paused":
        state = evolve(state, turn=evolve(state.turn, status="interrupted"))
    return revise(state, uid=event.uid)


def _orphaned(state: State, seed: int, doubt: Callable[[Call], Call]) -> State:
    old = state.connection
    state = _interrupted(state, ConnectionState(attempt=old.attempt, seed=seed))
    return revise(state, calls=tuple(map(doubt, state.conversation.calls)))


def on_stopped(state: State, event: Stopped) -> State:
    """Only `Resumed` opens the connection again."""
    return _interrupted(state, state.connection.shut())


def on_cancelled(state: State, event: Cancelled) -> State:
    """No frame cancels a response, so the socket has to go."""
    return _interrupted(state, state.connection.given_up("cancelled"))


def _interrupted(state: State, connection: ConnectionState) -> State:
    state = revise(detached(state, connection), warm_up_wanted=False)
    if state.turn.status != "running":
        return state
    return evolve(state, turn=evolve(state.turn, status="interrupted"))


def on_configured(state: State, event: Configured) -> State:
    """A chain is continued only under the settings that began it."""
    return revise(evolve(state, settings=event.settings), chain=None)


def on_imported(state: State, event: Imported) -> State:
    """A history that the model has yet to answer is an interrupted turn."""
    state = adopted(state, event.items)
    dialect = dialect_named(state.settings.dialect)
    unanswered = event.items and dialect.awaits_reply(event.items[-1])
    if state.conversation.calls or unanswered:
        return evolve(state, turn=Turn(state.turn.number + 1, "interrupted", reply_due=True))
    return state


def on_compacted(state: State, event: Compacted) -> State:
    """Whatever is in flight was built on the old history."""
    if state.draft:
        state = detached(state, state.connection.given_up("history_changed"))
    return adopted(evolve(state, turn=evolve(state.turn, failure=None)), event.items)


def on_warm_up_asked(state: State, event: WarmUpAsked) -> State:
    """There is something to warm only on a socket that holds no chain, between turns."""
    if state.settings.route != "websocket" or state.turn.status != "idle" or state.draft:
        return state
    if state.conversation.chain or state.connection.stopped:
        return state
    return revise(evolve(state, connection=state.connection.renewed()), warm_up_wanted=True)


def on_input(state: State, event: InputAdded) -> State:
    """Input joins the turn that is under way, or closes an unfinished one and starts the next."""
    turn = state.turn
    steers = event.steer and turn.status == "running"
    if turn.status == "paused":
        state = _running(state, turn)
    elif turn.status != "running":
        if turn.failure and blames_input(turn.failure):
            state = withdrawn(state)
        state = revise(state, calls=tuple(map(_abandoned, state.conversation.calls)))
        state = _running(state, Turn(turn.number + 1, reply_due=True))
    entry = Input(event.seq, event.items, "to_steer" if steers else "queued")
    state = settled(revise(state, inbox=(*state.conversation.inbox, entry)))
    if state.turn.number > turn.number and turn.response and turn.response.status == "continued":
        return repaired(state)  # the server's own call stays open for ever now
    return state


def _abandoned(call: Call) -> Call:
    if call.result or call.skip_reason:
        return call
    return evolve(call, skip_reason="not_run" if call.status == "pending" else "unknown")


def on_turn_resumed(state: State, event: TurnResumed) -> State:
    """The turn goes on with fresh budgets."""
    turn = state.turn
    if turn.status in ("idle", "running"):
        return state
    if event.run_open_calls:
        state = revise(state, calls=tuple(map(_asked_for, state.conversation.calls)))
    steps = 0 if turn.status == "failed" else turn.steps
    return settled(_running(state, evolve(turn, steps=steps, tried=(), failure=None)))


def _asked_for(call: Call) -> Call:
    """One that started in this log stays unknown, and so runs again only if it is idempotent."""
    if call.status != "unknown" or call.skip_reason != "unknown":
        return call
    return evolve(
        call, skip_reason=None, status="pending" if call.started_at is None else "unknown"
    )


def _running(state: State, turn: Turn) -> State:
    state = revise(state, warm_up_wanted=False)
    return evolve(state, connection=state.connection.renewed(), turn=evolve(turn, status="running"))


def on_turn_ended(state: State, event: TurnEnded) -> State:
    """Input that came too late for the reply starts the next turn."""
    turn = state.turn
    if event.status == "paused":
        return evolve(state, turn=evolve(turn, status="paused"))
    if event.status == "failed":
        return evolve(state, turn=evolve(turn, status="failed", failure=turn.failure or STEP_LIMIT))
    if any(entry.stage != "note" for entry in state.conversation.inbox):
        return settled(_running(state, Turn(turn.number + 1, reply_due=True)))
    return evolve(state, turn=evolve(turn, status="idle", failure=None))

"""What the host's events do to a turn, and to the session around it.

idle -> running -> idle            the model replied
           |-----> paused          only the host can answer the open calls
           |-----> interrupted     cancelled, closed or crashed
           +-----> failed          resuming runs any of these three again

A stop ends any of the last four for good, as `stopped`. Like `idle`, that waits for new input.
"""

from collections.abc import Callable

from turnfold.engine.events import (
    Cancelled,
    Compacted,
    Configured,
    Forked,
    Imported,
    InputAdded,
    Resumed,
    Started,
    StopAsked,
    Stopped,
    TurnEnded,
    TurnResumed,
    WarmUpAsked,
)
from turnfold.engine.history.edits import edited
from turnfold.engine.history.items import History
from turnfold.engine.results import Failure
from turnfold.engine.state import Call, Input, State, Ticket, Turn
from turnfold.engine.state.calls import CallStatus, calls_of
from turnfold.engine.state.connection import ConnectionState
from turnfold.engine.state.copying import evolve
from turnfold.engine.transitions.calls import without_running_check
from turnfold.engine.transitions.conversation import (
    configured,
    detached,
    opened,
    placed,
    require,
    revise,
    revise_turn,
    with_input_placed,
)
from turnfold.engine.transitions.receipts import with_receipts

STEP_LIMIT = Failure("the turn reached max_steps before the model replied", "steps")


def on_started(state: State, event: Started) -> State:
    """Gives the log its identity."""
    return revise(evolve(state, connection=ConnectionState(seed=event.seed)), uid=event.uid)


def on_resumed(state: State, event: Resumed) -> State:
    """Forgets the last writer's link and tools. Nothing runs until the new writer asks."""
    return _taken_over(state, event.seed, _cut_off)


def on_forked(state: State, event: Forked) -> State:
    """Begins a copy. Open calls keep their keys, so that an outside service knows them again."""
    state = _taken_over(state, state.connection.seed, _from_elsewhere)
    if state.turn.status == "paused":
        state = revise_turn(state, status="interrupted")
    return revise(state, uid=event.uid)


def on_stopped(state: State, event: Stopped) -> State:
    """Closes the connection, until the next `Resumed`."""
    return _interrupted(state, state.connection.shut())


def on_cancelled(state: State, event: Cancelled) -> State:
    """Interrupts the turn. No frame cancels a response, so the link has to go."""
    return _interrupted(state, state.connection.given_up("cancelled"))


def on_stop_asked(state: State, event: StopAsked) -> State:
    """Marks an unfinished turn as stopping. It runs once more, only to be wound up."""
    if not state.turn.unfinished:
        return state
    return revise_turn(
        _abandoning(state), status="running", stopping=True, search=None, question=None
    )


def on_configured(state: State, event: Configured) -> State:
    """Changes the settings. A step that is under way is finished under the old ones."""
    if state.turn.status == "running" and (state.draft or state.conversation.calls):
        return evolve(state, next_settings=event.settings)
    return configured(state, event.settings)


def on_imported(state: State, event: Imported) -> State:
    """Starts from a given history. One that the model has yet to answer is an interrupted turn."""
    state = _starting_from(state, History().plus(event.items))
    calls = calls_of(_from_elsewhere(opened(call)) for call in event.calls)
    # Some calls of the same response may have results already, which the new ones must join.
    state = revise(state, calls=calls, needs_repair=bool(calls))
    if event.reply_due:
        turn = Turn(state.turn.number + 1, "interrupted", reply_due=True, has_called=bool(calls))
        return evolve(state, turn=turn)
    return state


def on_compacted(state: State, event: Compacted) -> State:
    """Replaces the history. An answer in flight will join the new one; other requests are lost."""
    if state.draft and state.draft.purpose not in ("answer", "successor"):
        state = detached(state, state.connection.given_up("history_changed"))
    failure = state.turn.failure if state.turn.status == "running" else None
    state = revise_turn(state, failure=failure, search=None)
    needs_repair = state.conversation.needs_repair and bool(state.conversation.calls)
    history = edited(state.history, event.items)
    if history[:1] != state.history[:1]:
        state = revise(state, covered=History())
    state = _starting_from(state, history)
    return revise(state, needs_repair=needs_repair, changed_in_flight=state.draft is not None)


def on_warm_up_asked(state: State, event: WarmUpAsked) -> State:
    """Asks for a warm-up, but only between turns and on a socket that holds no chain."""
    if state.settings.route != "websocket" or state.turn.unfinished or state.draft:
        return state
    if state.conversation.chain or state.connection.stopped:
        return state
    return revise(evolve(state, connection=state.connection.renewed()), warm_up_wanted=True)


def on_input(state: State, event: InputAdded) -> State:
    """Adds input to the turn that is under way, or abandons an unfinished one for the next."""
    turn, conversation = state.turn, state.conversation
    steers = event.steer and turn.status == "running"
    if turn.status == "paused":
        state = _running(state, turn)
    elif turn.status != "running":
        # An unfinished turn's input goes along, so the next reply answers that too.
        state = _next_turn(_abandoning(state) if turn.unfinished else revise(state, tickets=()))
    ticket = Ticket(event.seq, event.key, event.digest)
    entry = Input(event.seq, event.items, "to_steer" if steers else "queued", ticket)
    return with_input_placed(revise(state, inbox=(*conversation.inbox, entry)))


def on_turn_resumed(state: State, event: TurnResumed) -> State:
    """Lets an unfinished turn go on, with fresh budgets."""
    turn = state.turn
    if turn.status == "running" or not turn.unfinished:
        return state
    if event.run_open_calls:
        state = revise(state, calls=calls_of(map(_asked_for, state.conversation.calls)))
    if turn.status == "failed":
        turn = evolve(turn, steps=0, budget_from=turn.usage)
    return with_input_placed(_running(state, evolve(turn, tried=(), failure=None, question=None)))


def on_turn_ended(state: State, event: TurnEnded) -> State:
    """Ends the turn. Input that came too late for the reply starts the next one."""
    turn = state.turn
    if event.status == "stopped":
        return _stopped(state)
    require(turn.status == "running", "no turn is running")
    state = evolve(state, inbound=None)
    if event.status == "paused":
        return revise_turn(state, status="paused")
    if event.status == "failed":
        failure = event.failure or turn.failure or STEP_LIMIT
        return revise_turn(state, status="failed", failure=failure, search=None)
    state = with_receipts(state)
    if any(entry.stage != "note" for entry in state.conversation.inbox):
        return with_input_placed(_next_turn(revise(state, tickets=())))
    return revise_turn(state, status="idle", failure=None)


def _stopped(state: State) -> State:
    """Drops the link. Input that was waiting enters the history, where the next turn finds it."""
    require(state.turn.stopping, "no stop was asked for")
    require(not state.conversation.calls, "a call is still open")
    state = _interrupted(state, state.connection.given_up("cancelled"))
    state = with_receipts(placed(state, len(state.conversation.inbox)))
    return revise_turn(state, status="stopped", stopping=False, reply_due=False, failure=None)


def _abandoning(state: State) -> State:
    """Gives up the open calls of a turn that will not go on."""
    conversation, response = state.conversation, state.turn.response
    # A response that was to be continued leaves a call of the server's own open for ever.
    continued = response is not None and response.status == "continued"
    calls = calls_of(map(_abandoned, conversation.calls))
    return revise(state, calls=calls, needs_repair=conversation.needs_repair or continued)


def _running(state: State, turn: Turn) -> State:
    state = revise(state, warm_up_wanted=False)
    return evolve(state, connection=state.connection.renewed(), turn=evolve(turn, status="running"))


def _next_turn(state: State) -> State:
    state = revise(state, input_from=len(state.history))
    return _running(state, Turn(state.turn.number + 1, reply_due=True))


def _interrupted(state: State, connection: ConnectionState) -> State:
    state = revise(detached(state, connection), warm_up_wanted=False)
    if state.turn.status != "running":
        return state
    state = without_running_check(state)
    return revise_turn(state, status="interrupted", search=None, question=None)


def _taken_over(state: State, seed: int, doubt: Callable[[Call], Call]) -> State:
    state = _interrupted(state, ConnectionState(attempt=state.connection.attempt, seed=seed))
    state = configured(state, state.next_settings) if state.next_settings else state
    return revise(evolve(state, format1=None), calls=calls_of(map(doubt, state.conversation.calls)))


def _starting_from(state: State, history: History) -> State:
    return revise(
        state,
        history=history,
        chain=None,
        measured=None,
        accepted=0,
        input_from=len(history),
        needs_repair=False,
    )


def _cut_off(call: Call) -> Call:
    return evolve(call, status="unknown", crashes=call.crashes + 1) if call.executing else call


def _from_elsewhere(call: Call) -> Call:
    """Marks an open call that may have run in another session, and runs here only on request."""
    if call.result:
        return call
    return evolve(call, status="unknown", skip_reason=call.skip_reason or "unknown")


def _abandoned(call: Call) -> Call:
    if call.result or call.skip_reason:
        return call
    return evolve(call, skip_reason="not_run" if call.status == "pending" else "unknown")


def _asked_for(call: Call) -> Call:
    """Lets a call from elsewhere run. One that started in this log still needs to be idempotent."""
    if call.status != "unknown" or call.skip_reason != "unknown":
        return call
    status: CallStatus = "pending" if call.started_at is None else "unknown"
    return evolve(call, skip_reason=None, status=status)

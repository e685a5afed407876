"""The changes to the conversation that several events share."""

from typing import Any, Literal

from turnfold.engine.errors import LogDamaged
from turnfold.engine.events import NewCall
from turnfold.engine.history.edits import Edit, edited
from turnfold.engine.results import Usage
from turnfold.engine.settings import Settings
from turnfold.engine.state import Call, Failover, Input, State
from turnfold.engine.state.connection import ConnectionState
from turnfold.engine.state.copying import evolve


def require(fits: object, problem: str) -> None:
    """Refuses an intent or a conclusion that does not fit the state."""
    if not fits:
        raise LogDamaged(problem)


def revise(state: State, **changes: Any) -> State:
    """Returns `state` with these changes to its conversation."""
    return evolve(state, conversation=evolve(state.conversation, **changes))


def revise_turn(state: State, **changes: Any) -> State:
    """Returns `state` with these changes to its turn."""
    return evolve(state, turn=evolve(state.turn, **changes))


def with_usage(state: State, usage: Usage) -> State:
    """Counts a response that is no step of the turn."""
    return revise_turn(revise(state, usage=state.usage + usage), usage=state.turn.usage + usage)


def opened(call: NewCall) -> Call:
    """Returns the state of a call that has just been made."""
    check: Literal["due"] | None = "due" if call.unchecked else None
    return Call(call.key, call.request, gate=call.gate, skip_reason=call.skip_reason, check=check)


def restaged(state: State, stage: Literal["queued", "steer_accepted"]) -> tuple[Input, ...]:
    """Returns the inbox, with any steer that the server may hold moved to `stage`."""
    inbox = state.conversation.inbox
    return tuple(evolve(entry, stage=stage) if entry.with_server else entry for entry in inbox)


def detached(state: State, connection: ConnectionState) -> State:
    """Forgets all that lived on the old link: the draft, the chain, and the steers that it held."""
    state = revise(state, chain=None, inbox=restaged(state, "queued"))
    return evolve(state, connection=connection, draft=None, inbound=None)


def rewritten(state: State, edit: Edit) -> State:
    """Replaces the history in a way that leaves this turn's input at its end."""
    conversation, history = state.conversation, edited(state.history, edit)
    shift = len(history) - len(state.history)
    return revise(
        state,
        history=history,
        chain=None,
        measured=None,
        accepted=max(conversation.accepted + min(shift, 0), 0),
        input_from=max(conversation.input_from + shift, 0),
    )


def with_settings(state: State, home: Settings, target: int, back_at: float = 0.0) -> State:
    """Puts settings in force, which ends the chain. Another model has accepted nothing so far."""
    old, new, conversation = state.settings, home.for_target(target), state.conversation
    origin = conversation.foreign or (old.dialect, old.model)
    # The host may well choose a model that reads the last one's reasoning. A fallback is no such.
    moves = target != state.target or conversation.foreign
    differs = origin[0] != new.dialect or (moves and origin[1] != new.model)
    differs = differs and not new.embedded  # another runtime writes each history anew
    same_model = (old.model, old.url) == (new.model, new.url)
    state = revise(
        state,
        chain=None,
        request_fields=None,
        carried=conversation.carried if old.url == new.url and old.dialect == new.dialect else {},
        accepted=conversation.accepted if same_model else 0,
        window=conversation.window if same_model and old.fields == new.fields else None,
        foreign=origin if differs and (state.history or conversation.inbox) else None,
    )
    failover = Failover(target, back_at, home) if target else None
    return evolve(state, settings=new, failover=failover, next_settings=None)


def configured(state: State, settings: Settings) -> State:
    """Puts the host's new settings in force. A fallback that stands in goes on doing so."""
    if (failover := state.failover) and settings.fallbacks == failover.home.fallbacks:
        return with_settings(state, settings, failover.target, failover.back_at)
    return with_settings(state, settings, 0)


def with_input_placed(state: State) -> State:
    """Lets waiting settings and input in, if the next thing to happen is a request."""
    if state.next_settings and not state.draft and not state.conversation.calls:
        state = configured(state, state.next_settings)
    conversation, turn = state.conversation, state.turn
    if not conversation.inbox or conversation.calls or state.draft or turn.search:
        return state
    continues = turn.response and turn.response.status == "continued"
    if turn.status != "running" or not turn.reply_due or continues or conversation.steered:
        return state
    return placed(state, len(conversation.inbox))


def placed(state: State, count: int) -> State:
    """Moves the first `count` waiting inputs into the history. This turn's reply answers them."""
    inbox = state.conversation.inbox
    items = [item for entry in inbox[:count] for item in entry.items]
    tickets = (*state.conversation.tickets, *(e.ticket for e in inbox[:count] if e.ticket))
    return revise(state, history=state.history.plus(items), inbox=inbox[count:], tickets=tickets)

"""What another runtime does to a session that carries its requests.

Each request brings the whole history, and gets one response. If that has calls, the turn pauses:
the host runs them, and their results come with its next request.
"""

from turnfold.engine.events import CallClaimed, RequestMade
from turnfold.engine.history.edits import edited
from turnfold.engine.history.references import resolved
from turnfold.engine.state import State, Turn
from turnfold.engine.state.calls import calls_of
from turnfold.engine.state.copying import evolve
from turnfold.engine.transitions import calls
from turnfold.engine.transitions.conversation import configured, require


def held_for_items(state: State) -> list[object]:
    """Lists the values that a request's new items may refer to. Their order is part of the log."""
    response, open_calls = state.turn.response, state.conversation.calls
    results = (call.result.text if call.result else "" for call in open_calls)
    return [response.text if response else "", *(call.arguments for call in open_calls), *results]


def held_for_fields(state: State) -> list[object]:
    """Lists the same for its fields: the last request's, and each entry of their lists."""
    values = state.configured.fields.values()
    return [*values, *(entry for value in values if isinstance(value, list) for entry in value)]


def on_request_made(state: State, event: RequestMade) -> State:
    """Takes the host's history and fields. A request that follows calls continues their turn."""
    turn = state.turn
    require(state.settings.embedded, "this session has no host")
    require(turn.status != "running", "a request is in flight already")
    if event.fields is not None:
        fields = resolved(event.fields, held_for_fields(state))
        state = configured(state, evolve(state.configured, fields=fields))
    history = edited(state.history, resolved(event.history, held_for_items(state)))
    first = event.history[0] if event.history else None
    kept = first[1] if isinstance(first, tuple) and first[0] == 0 else 0
    conversation = evolve(
        state.conversation,
        history=history,
        calls=calls_of(()),
        late_calls=(),
        accepted=min(state.conversation.accepted, kept),
        input_from=len(history),
        measured=None,
        requested_at=event.seq,
    )
    if turn.status == "paused":
        turn = Turn(turn.number, "running", reply_due=True, steps=turn.steps, usage=turn.usage)
    else:
        turn = Turn(turn.number + 1, "running", reply_due=True)
    connection = state.connection.renewed()
    return evolve(state, connection=connection, conversation=conversation, turn=turn)


def on_call_claimed(state: State, event: CallClaimed) -> State:
    """Notes the claim, for `decide` to answer."""
    call = calls.find(state, event.key)
    require(call and not call.result and not call.executing, f"call {event.key} is not open")
    return evolve(state, conversation=evolve(state.conversation, claim=event))

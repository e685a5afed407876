"""What requests, and the conclusions drawn from their responses, do to a session."""

from turnfold.engine.events import (
    HistoryRewritten,
    ProbeAnswered,
    RequestSent,
    ResponseAccepted,
    SearchEnded,
    SteerAnswered,
    SteerSent,
    Summarised,
)
from turnfold.engine.history.edits import edited
from turnfold.engine.history.items import History
from turnfold.engine.history.references import resolved
from turnfold.engine.state import Draft, Inbound, Purpose, Search, State
from turnfold.engine.state.calls import calls_of
from turnfold.engine.state.copying import evolve
from turnfold.engine.transitions.conversation import (
    detached,
    opened,
    placed,
    require,
    restaged,
    revise,
    revise_turn,
    rewritten,
    with_input_placed,
    with_usage,
)


def on_request_sent(state: State, event: RequestSent) -> State:
    """Starts the draft of a response."""
    require(state.connection.hears(event.attempt), f"connection {event.attempt} is not open")
    require(not state.draft, "a response is in flight already")
    require(event.end == len(state.history), f"the history has {len(state.history)} items")
    if event.fields is not None:
        state = revise(state, request_fields=resolved(event.fields, state.settings.held))
    if event.changed is not None:
        last, changed = state.conversation.request_fields, event.changed
        require(last, "there is no earlier request to differ from")
        state = revise(state, request_fields=last | resolved(changed, state.settings.held))
    if event.warm_up:
        state = revise(state, warm_up_wanted=False)
    purpose: Purpose = "warm_up" if event.warm_up else "probe" if event.probe else "answer"
    draft = Draft("summary" if event.summary else purpose, event.at, began_at=event.at)
    if state.conversation.changed_in_flight:
        state = revise(state, changed_in_flight=False)
    return evolve(state, draft=draft, inbound=None)


def on_steer_sent(state: State, event: SteerSent) -> State:
    """Notes that the server may hold this input."""
    inbox = state.conversation.inbox
    require(inbox and inbox[0].seq == event.input, f"input {event.input} is not the next in line")
    return revise(state, inbox=(evolve(inbox[0], stage="steer_sent"), *inbox[1:]))


def on_steer_answered(state: State, event: SteerAnswered) -> State:
    """Moves the steer on: to the server's queue, back to ours, or into the history."""
    require(state.conversation.steered, "no steer is waiting for an answer")
    state = evolve(state, inbound=_unread(state))
    if event.answer == "taken":
        return placed(state, 1)
    stage = restaged(state, "steer_accepted" if event.answer == "queued" else "queued")
    draft = None if event.cancels_successor else state.draft
    return with_input_placed(revise(evolve(state, draft=draft), inbox=stage))


def on_response_accepted(state: State, event: ResponseAccepted) -> State:
    """Adds a finished response to the history, and opens its calls."""
    require(state.draft, "no response is in flight")
    response, conversation, turn = event.response, state.conversation, state.turn
    usage = conversation.usage + response.usage
    if state.warming_up:
        state = evolve(state, draft=None, inbound=_unread(state))
        return with_input_placed(revise(state, chain=event.chain, usage=usage))

    history = (History() if event.replaces_history else conversation.history).plus(event.items)
    sent = len(history) - len(event.items)
    if event.replaces_history:
        covered = edited(conversation.covered_and_history, event.covered)
        conversation = evolve(conversation, covered=covered)
    outdated = conversation.changed_in_flight or event.replaces_history
    conversation = evolve(
        conversation,
        history=history,
        calls=calls_of(map(opened, event.calls)),
        chain=event.chain,
        usage=usage,
        responses=conversation.responses + 1,
        carried=event.carried or conversation.carried,
        measured=None if outdated else (response.usage.total_tokens, len(history)),
        accepted=conversation.accepted if event.refused else sent,
        input_from=conversation.input_from if event.refused else len(history),
    )
    turn = evolve(
        turn,
        reply_due=event.reply_due,
        steps=turn.steps + 1,
        has_called=turn.has_called or bool(event.calls) or response.status == "continued",
        usage=turn.usage + response.usage,
        response=response,
        question=None,
        tried=("search",) if event.refused else (),
        search=Search(None) if event.refused and event.reply_due else None,
    )
    connection = state.connection.renewed()
    if connection.route == "http":
        connection = connection.served(state.at)
    goes_on = conversation.steered and not event.calls
    successor = Draft("successor", state.at, began_at=state.at) if goes_on else None
    state = evolve(
        state,
        connection=connection,
        conversation=conversation,
        turn=turn,
        draft=successor,
        inbound=_unread(state),
    )
    return with_input_placed(state)


def on_history_rewritten(state: State, event: HistoryRewritten) -> State:
    """Replaces the history."""
    return revise(rewritten(state, event.history), needs_repair=False)


def on_summarised(state: State, event: Summarised) -> State:
    """Puts the summary in the history. Its response has counted for the usage, but is no step."""
    connection = state.connection.renewed()
    if state.draft and connection.route == "http":
        connection = connection.served(state.at)
    state = evolve(state, connection=connection, draft=None, inbound=_unread(state))
    state = revise(rewritten(state, event.history), covered=History())
    return with_input_placed(with_usage(state, event.usage))


def on_probe_answered(state: State, event: ProbeAnswered) -> State:
    """Records the answer, and drops the link so that the probe's response goes no further."""
    search = state.turn.search
    require(search and state.draft, "no probe is in flight")
    assert search
    state = detached(state, evolve(state.connection.given_up("probe_over"), retries=0))
    search = evolve(search, answers=(*search.answers, event.accepted))
    return with_usage(revise_turn(state, search=search), event.usage)


def on_search_ended(state: State, event: SearchEnded) -> State:
    """Sets aside what was found. The turn goes on, or else ends with the rejection."""
    turn, search = state.turn, state.turn.search
    require(search, "no search is under way")
    assert search
    if event.history is not None:
        state = rewritten(state, event.history)
    state = revise_turn(state, search=None, set_aside=turn.set_aside + event.set_aside)
    if event.solved:
        return with_input_placed(state)
    if search.failure is None:
        return revise_turn(state, reply_due=False)
    connection = state.connection.given_up("failure").closed(search.failure)
    return revise_turn(evolve(state, connection=connection), failure=search.failure)


def _unread(state: State) -> Inbound | None:
    """Returns what is left to read once the frame that led to a conclusion is dealt with."""
    inbound = state.inbound
    return Inbound(None, unread=inbound.unread) if inbound and inbound.unread else None

"""What a change of provider does to a session."""

from turnfold.engine.events import Fallback, HistoryTranslated, WentBack
from turnfold.engine.history.edits import edited
from turnfold.engine.history.items import History
from turnfold.engine.history.references import resolved, texts_in
from turnfold.engine.state import Original, State
from turnfold.engine.state.calls import calls_of
from turnfold.engine.state.copying import evolve
from turnfold.engine.transitions.conversation import detached, require, revise, with_settings


def on_went_back(state: State, event: WentBack) -> State:
    """Leaves the fallback's link, and puts the session's own settings in force again."""
    require(state.failover and not state.draft, "no fallback is standing by")
    connection = evolve(state.connection.given_up("target_changed"), fallback=Fallback())
    return with_settings(detached(state, connection), state.configured, 0)


def on_history_translated(state: State, event: HistoryTranslated) -> State:
    """Replaces the history, the open calls and waiting input by their translations."""
    conversation, original = state.conversation, state.conversation.original
    require(conversation.foreign, "the history is in the provider's dialect already")
    require(original or not event.restores, "no original was put by")
    require(len(event.calls) == len(conversation.calls), "it has other calls open")
    require(len(event.inbox) == len(conversation.inbox), "it has other input waiting")
    assert conversation.foreign
    base, skipped = (
        (original.history, original.length) if original and event.restores else (state.history, 0)
    )
    held = texts_in([*state.history[skipped:], *conversation.covered])
    history = edited(base, resolved(event.history, held))
    if event.original is None:
        original = None
    elif original and not event.original[0]:  # an earlier one is carried along
        original = evolve(original, length=event.original[1], digest=event.original[2])
    else:
        put_by = History().plus_texts(list(state.history.texts)[: event.original[0]])
        original = Original(conversation.foreign, put_by, *event.original[1:])
    unanswered = len(state.history) - conversation.input_from
    calls = zip(conversation.calls, event.calls, strict=True)
    inbox = zip(conversation.inbox, event.inbox, strict=True)
    return revise(
        state,
        history=history,
        calls=calls_of(evolve(call, request=request) for call, request in calls),
        inbox=tuple(evolve(entry, items=items) for entry, items in inbox),
        foreign=None,
        original=original,
        measured=None,
        accepted=0,
        input_from=max(len(history) - unanswered, 0),
    )

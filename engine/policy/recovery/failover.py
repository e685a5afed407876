"""Decides when another provider takes over, and rewrites the conversation for it."""

from collections.abc import Sequence
from hashlib import sha256

from attrs import evolve

from turnfold.engine import pairing
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.translation import translate
from turnfold.engine.events import AttemptFailed, HistoryTranslated, Remedy, WentBack
from turnfold.engine.history.edits import edit_between
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import sendable
from turnfold.engine.history.references import referring, texts_in
from turnfold.engine.policy.context import server_summaries
from turnfold.engine.policy.embedded import is_chained
from turnfold.engine.policy.recovery.remedies import is_out_of_quota, is_rejection
from turnfold.engine.results import Failure, ToolCall
from turnfold.engine.settings import DialectName
from turnfold.engine.state import Original, State

_PATIENCE = 5.0
"""The longest wait, in seconds, that is better than a fallback with a cold cache."""


def after_failure(state: State, failure: Failure, remedy: Remedy) -> AttemptFailed | None:
    """Hands the request to the next provider, if this one is down, overloaded or out of quota.

    Each gets one quick retry. When all have failed, the next that may recover gets the full retry
    budget, so that a session is never worse off for having fallbacks.
    """
    settings, providers = state.settings, len(state.settings.fallbacks) + 1
    handovers = state.turn.tried.count("fail_over")
    if providers == 1 or is_chained(state):
        return None
    if remedy == "back_off":
        patient = settings.retry.max_retries and (failure.retry_after or 0) <= _PATIENCE
        if handovers >= providers or (patient and not state.connection.retries):
            return None
    elif not _is_unavailable(state, failure) or handovers >= 2 * providers - 1:
        return None
    cooldown = max(settings.fallback_cooldown, failure.retry_after or 0)
    back_at = state.failover.back_at if state.failover else state.at + cooldown
    return AttemptFailed(
        failure, "fail_over", target=(state.target + 1) % providers, back_at=back_at
    )


def _is_unavailable(state: State, failure: Failure) -> bool:
    """Says whether a final failure rules out only this provider, as a fallback's bad key does."""
    is_broken = state.target and not failure.final and not is_rejection(failure)
    return bool(is_broken) or is_out_of_quota(failure)


def going_back(state: State) -> WentBack | None:
    """Returns to the session's own provider after the cool-down, but not in mid-request."""
    turn = state.turn
    if state.failover is None or state.at < state.failover.back_at or is_chained(state):
        return None
    continues = turn.response is not None and turn.response.status == "continued"
    return None if continues or turn.tried or state.connection.retries else WentBack()


def translation(state: State) -> HistoryTranslated:
    """Rewrites the conversation for the provider that the settings name.

    The history as it was is put by, so that its own provider later gets its reasoning back.
    """
    conversation, settings, items = state.conversation, state.settings, list(state.history)
    assert conversation.foreign
    source, original = conversation.foreign[0], conversation.original
    if original and original.digest != _digest(items[: original.length]):
        original = None
    changes: list[str] = []

    def rewritten(part: Sequence[Item], after: Sequence[Item] = ()) -> list[Item]:
        if part[:1] == items[:1]:
            part = server_summaries.spelled_out(state, part, source)
        if source == settings.dialect:  # another model of the same API
            return pairing.without_reasoning(part, source)
        translated = translate(part, settings.dialect, source, after=after)
        changes.extend(map(str, translated.changes))
        return translated.messages

    restores = original is not None and _suits(original, state)
    split = original.length if original else _settled_length(state, items, source)
    head = list(original.history) if original and restores else rewritten(items[:split])
    new = pairing.repair([*head, *rewritten(items[split:], head)], settings.dialect)
    base, held = (
        (original.history, items[split:]) if original and restores else (state.history, items)
    )
    put_by = (0 if original else split, len(head), _digest(head))
    return HistoryTranslated(
        referring(edit_between(base, new.messages), texts_in([*held, *conversation.covered])),
        restores,
        put_by if split and not restores else None,
        _reopened(state, new.pending),
        tuple(tuple(rewritten(entry.items)) for entry in conversation.inbox),
        tuple(changes),
    )


def _suits(original: Original, state: State) -> bool:
    """Says whether the provider can read it. The host may have changed its own model meanwhile."""
    dialect, model = original.origin
    return dialect == state.settings.dialect and (model == state.settings.model or not state.target)


def _settled_length(state: State, items: list[Item], dialect: DialectName) -> int:
    """Counts the items before the response whose calls are open, if there is one."""
    return (
        dialect_named(dialect).last_response_start(items)
        if state.conversation.calls
        else len(items)
    )


def _reopened(state: State, pending: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
    calls = zip(state.conversation.calls, pending, strict=False)
    return tuple(evolve(call.request, kind=new.kind, id=new.id) for call, new in calls)


def _digest(items: Sequence[Item]) -> str:
    return sha256(sendable(items).encode()).hexdigest()[:16]

"""Decides what differs when another runtime, the host, owns the loop, the history and the tools.

Its history is mended only in ways that need no experiment. There is no search by probes: the host
would send the rejected item again with every request, and never know that the model lacked it.
"""

from attrs import evolve

from turnfold.engine import pairing
from turnfold.engine.commands import Action, Record, RunTool
from turnfold.engine.dialects import dialect_named
from turnfold.engine.errors import TranscriptError
from turnfold.engine.events import HistoryRewritten, ResponseAccepted, ToolStarted
from turnfold.engine.history.edits import edit_between
from turnfold.engine.policy.calls import instead_of_rerun
from turnfold.engine.state import State
from turnfold.engine.transitions import calls

# Every provider refuses these. Other faults are mended only once a provider has refused them.
_UNPAIRED = ("missing_result", "orphan_result")


def next_action(state: State) -> Action | None:
    """Returns what follows at once from the host's request, or from its claim of a call."""
    claim = state.conversation.claim
    if state.conversation.requested_at == state.seq:
        return _pairing_up(state)
    if claim is None or claim.seq != state.seq:
        return None
    call = calls.find(state, claim.key)
    assert call
    closed = instead_of_rerun(call, idempotent=claim.idempotent)
    return closed or RunTool(ToolStarted(call.key), call)


def handed_over(accepted: ResponseAccepted) -> ResponseAccepted:
    """Returns the conclusion with all that follows from the response left to the host."""
    hosts = tuple(evolve(call, gate="result", skip_reason=None) for call in accepted.calls)
    return evolve(accepted, calls=hosts, reply_due=bool(hosts))


def is_shown(state: State) -> bool:
    """Says whether the host may have seen the response in flight, so that no retry can hide it."""
    settings, draft = state.settings, state.draft
    if not settings.embedded or settings.hold or draft is None:
        return False
    return bool(draft.said or draft.reasoned) if settings.hold is None else draft.size > 0


def is_chained(state: State) -> bool:
    """Says whether the host's request builds on items that only its provider holds."""
    return dialect_named(state.settings.dialect).is_chained(state.settings.fields)


def repaired(state: State, start: int = 0) -> pairing.Repaired | None:
    """Returns the repair of any session's history from `start` on, if it has one.

    Only a host's history can be unreadable, or answer calls that the server alone remembers.
    """
    items, chained = state.history[start:] if start else state.history, is_chained(state)
    try:
        repair = pairing.repair(items, state.settings.dialect, chained=chained)
    except TranscriptError:
        return None
    drops_result = any(change.fault == "orphan_result" for change in repair.changes)
    return None if chained and drops_result else repair


def _pairing_up(state: State) -> Action | None:
    # What is new is enough to clear a history, but only the whole can condemn it.
    for start in sorted({state.conversation.accepted, 0}, reverse=True):
        repair = repaired(state, start)
        if repair is None or not any(change.fault in _UNPAIRED for change in repair.changes):
            return None
    assert repair
    if not any(map(dialect_named(state.settings.dialect).from_model, state.history)):
        return None  # results alone may continue a chain of some kind that we do not know
    return Record(HistoryRewritten(edit_between(state.history, repair.messages), "repaired"))

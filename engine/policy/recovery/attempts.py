"""Decides what a session does when a link is lost or a request fails."""

from attrs import evolve

from turnfold.engine import pairing
from turnfold.engine.commands import Action, HangUp, Record
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.reading.errors import close_details
from turnfold.engine.events import (
    AttemptFailed,
    Fallback,
    HangUpReason,
    HungUp,
    ProbeAnswered,
    Remedy,
)
from turnfold.engine.history.edits import edit_between
from turnfold.engine.policy import embedded
from turnfold.engine.policy.context import compaction
from turnfold.engine.policy.recovery import failover, search, waivers
from turnfold.engine.policy.recovery.remedies import (
    is_overflow,
    next_retry,
    refuses_socket,
    remedy_for,
)
from turnfold.engine.results import Failure
from turnfold.engine.state import State

TIMEOUTS: dict[HangUpReason, str] = {
    "connect_timeout": "the connection did not open within connect_timeout",
    "idle_timeout": "the server sent no event within idle_timeout",
    "response_timeout": "the response did not end within response_timeout",
    "warm_up_timeout": "the server did not finish the warm-up within warm_up_timeout",
}

# What a remedy that has been tried on this request turns into. The others turn into "give_up".
_SECOND_TIME: dict[Remedy, Remedy] = {"rotate": "back_off"}


def after_close(state: State) -> Action:
    """Returns what follows from the link's end, which costs a retry only if it was in use."""
    connection, close = state.connection, state.connection.last_close
    assert close
    failure = close_details(close, state.at)
    if connection.route == "http" and close.code == 1000 and state.draft:
        failure = evolve(failure, message="the HTTP response ended before the API's final event")
    if state.draft or connection.status == "connecting":
        return Record(failed(state, failure))
    if remedy_for(failure) == "give_up" and not connection.spent:
        return Record(AttemptFailed(failure, "give_up"))
    return Record(HungUp(connection.attempt, "closed"))


def after_error(state: State, failure: Failure) -> Action:
    """Returns what follows from an error frame. The link always goes: some hosts fall silent."""
    if state.draft is None:
        return HangUp(HungUp(state.connection.attempt, "failure"))
    return Record(failed(state, failure))


def after_timeout(state: State, reason: HangUpReason) -> Action:
    """Returns what follows when the link's deadline has passed."""
    if reason not in TIMEOUTS:
        return HangUp(HungUp(state.connection.attempt, reason))
    failure, draft = Failure(TIMEOUTS[reason], "connection"), state.draft
    if reason == "response_timeout" and draft and (draft.said or draft.reasoned):
        # The model was at work, and would take as long again at the same price.
        failure = Failure(failure.message, code=reason, should_retry=False, final=True)
    return Record(evolve(_with_remedy(state, failure), hang_up=reason))


def failed(state: State, failure: Failure) -> AttemptFailed | ProbeAnswered:
    """Returns the conclusion from a failure of the attempt that is under way."""
    if state.draft and state.draft.purpose == "probe" and search.refuses_probe(state, failure):
        return ProbeAnswered(accepted=False)
    return _with_remedy(state, failure)


def _with_remedy(state: State, failure: Failure) -> AttemptFailed:
    if state.turn.status != "running" or (state.draft and state.draft.purpose == "warm_up"):
        return AttemptFailed(failure, None)
    if embedded.is_shown(state):
        return AttemptFailed(failure, "give_up")
    remedy = _remedy(state, failure)
    if remedy == "use_http":
        return AttemptFailed(failure, remedy, fallback=_fallback(state, failure))
    if remedy == "repair" or remedy == "drop_reasoning":
        return _mending(state, failure, remedy)
    if remedy != "back_off" and remedy != "give_up":
        return AttemptFailed(failure, remedy)
    if handover := failover.after_failure(state, failure, remedy):
        return handover

    fallback, proven = state.connection.fallback, None
    if fallback.unproven:
        if not _shows_http_works(state, failure):
            return AttemptFailed(fallback.unproven, "give_up", fallback=Fallback())
        proven = evolve(fallback, unproven=None)
    if remedy == "back_off":
        retry = next_retry(state.connection, failure, state.settings.retry, state.at)
        if not isinstance(retry, Failure):
            return AttemptFailed(failure, remedy, retry_at=retry, fallback=proven)
        failure = retry
    return evolve(_giving_up(state, _explained(state, failure)), fallback=proven)


def _remedy(state: State, failure: Failure) -> Remedy:
    """Chooses the remedy for a failure, given the settings and what has been tried."""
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
    if remedy == "resend" and settings.embedded:  # the chain is the host's, and we lack its items
        return "give_up"
    if remedy == "refresh_key" and not settings.refreshable_key:
        return "give_up"
    return _SECOND_TIME.get(remedy, "give_up") if remedy in state.turn.tried else remedy


def _giving_up(state: State, failure: Failure) -> AttemptFailed:
    """Ends the turn with this failure, unless a default of ours or the history may be its cause."""
    if state.draft and (name := waivers.to_waive(state, failure)):
        return AttemptFailed(failure, "waive", waived=name)
    return evolve(_blaming_history(state, failure), revoked=waivers.to_revoke(state, failure))


def _blaming_history(state: State, failure: Failure) -> AttemptFailed:
    """Ends the turn with this failure, unless something in the history may be its cause."""
    if state.draft is None or not search.suspects_history(state, failure):
        return AttemptFailed(failure, "give_up")
    if shortening := compaction.after_rejection(state, failure):
        return shortening
    if "repair" not in state.turn.tried and not is_overflow(failure):
        repaired = embedded.repaired(state)
        # Whatever the provider's words, a known fault is the first suspect.
        if repaired and repaired.changes:
            return AttemptFailed(
                failure, "repair", history=edit_between(state.history, repaired.messages)
            )
    return AttemptFailed(failure, "search" if search.may_help(state, failure) else "give_up")


def _mending(state: State, failure: Failure, remedy: Remedy) -> AttemptFailed:
    dialect, items = dialect_named(state.settings.dialect), list(state.history)
    if (repaired := embedded.repaired(state)) is None:
        return _giving_up(state, failure)
    if remedy == "drop_reasoning":
        mended = pairing.without_reasoning(items, dialect.name)
    elif (mended := repaired.messages) == items:
        mended = dialect.in_strict_order(items)
    if mended == items and state.conversation.chain is None:
        return _giving_up(state, failure)  # the same request would fail the same way
    set_aside = ("the model's reasoning",) if remedy == "drop_reasoning" and mended != items else ()
    edit = edit_between(state.history, mended)
    return AttemptFailed(failure, remedy, history=edit, set_aside=set_aside)


def _shows_http_works(state: State, failure: Failure) -> bool:
    """Says whether a failed attempt over HTTP shows that the API is served there at all."""
    if state.draft and state.draft.size:
        return True
    return bool(failure.code or failure.type) or failure.status in (401, 413, 429, 502, 503, 504)


def _fallback(state: State, failure: Failure) -> Fallback:
    unproven = _explained(state, failure)
    if failure.kind == "connection":
        return Fallback(from_size=state.history.size, unproven=unproven)
    return Fallback(until=state.at + state.settings.fallback_cooldown, unproven=unproven)


def _explained(state: State, failure: Failure) -> Failure:
    if remedy_for(failure) != "use_http":
        return failure
    size = f"the request, with {state.history.size:,} bytes of history, is too large for the socket"
    return evolve(failure, message=f"{size}: {failure.message}")

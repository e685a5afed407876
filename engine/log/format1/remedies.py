"""The remedies that the release that wrote format 1 chose for failures."""

import re
from zlib import crc32

from attrs import evolve

from turnfold.engine import pairing
from turnfold.engine.events import AttemptFailed, Fallback, Remedy
from turnfold.engine.history.edits import edit_between
from turnfold.engine.results import Failure
from turnfold.engine.state import State

# Each is matched against both code and type. Quotas come first: they arrive with status 429.
_BY_NAME: dict[Remedy, str] = {
    "give_up": "insufficient_quota|billing_.*|credit_balance_exhausted|.*_spend_limit_exceeded"
    "|organization_usage_limit_exceeded|usage_limit_reached|context_length_exceeded",
    "resend": "previous_response_not_found",
    "rotate": "websocket_(connection|stream)_limit_reached",
    "drop_reasoning": "invalid_encrypted_content",
    "back_off": "rate_limit_(exceeded|error)|slow_down|server_is_overloaded|server_error"
    "|conversation_locked|vector_store_timeout|overloaded_error|api_error|timeout_error",
}

_BY_MESSAGE: dict[Remedy, str] = {
    "resend": "Invalid `previous_response_id`",
    "drop_reasoning": "Items are not persisted when|Invalid `signature`"
    "|bound to a different conversation|blocks.{0,60} cannot be modified",
    "repair": "No tool (output|call) found for|did not have response messages"
    "|must be a response to a prece|provided without its required|Duplicate item found"
    "|found without (a corresponding|`tool_result`)|unexpected `tool_use_id`"
    "|must have a single result|ids must be unique|Expected an ID that begins with",
}

_BLAMES_INPUT = re.compile(
    "context_(length|size|window)|invalid_prompt|_policy|image|request_too_large"
)
_POINTS_AT_INPUT = re.compile(r"(input|messages)\b")
_TOO_LONG = re.compile("prompt is too long|context (length|size|window)", re.IGNORECASE)
_NO_SOCKET_HERE = frozenset({200, 400, 403, 404, 405, 426, 501})
_TRY_AGAIN = frozenset({408, 409, 429})
_PASSING_CLOSES = frozenset({1000, 1001, 1005, 1006, 1011, 1012, 1013, 1015})
_MESSAGE_TOO_BIG = 1009


def conclude(state: State, failure: Failure) -> AttemptFailed:
    """Returns what was done about a failure of the attempt that was under way."""
    if state.turn.status != "running" or (state.draft and state.draft.purpose == "warm_up"):
        return AttemptFailed(failure, None)
    remedy, explained = _next_remedy(state, failure), _explained(state, failure)
    if remedy == "use_http" and failure.kind == "connection":
        fallback = Fallback(from_size=state.history.size, unproven=explained)
        return AttemptFailed(failure, remedy, fallback=fallback)
    if remedy == "use_http":
        fallback = Fallback(until=state.at + state.settings.fallback_cooldown, unproven=explained)
        return AttemptFailed(failure, remedy, fallback=fallback)
    if remedy == "repair" or remedy == "drop_reasoning":
        return _mending(state, failure, remedy)
    if remedy != "back_off" and remedy != "give_up":
        return AttemptFailed(failure, remedy)

    fallback = state.connection.fallback
    answered = (state.draft and state.draft.size) or failure.code or failure.type
    if fallback.unproven and not (answered or failure.status in (401, 413, 429, 502, 503, 504)):
        return AttemptFailed(fallback.unproven, "give_up", fallback=Fallback())
    failed = (
        _backing_off(state, failure) if remedy == "back_off" else AttemptFailed(explained, remedy)
    )
    return evolve(failed, fallback=evolve(fallback, unproven=None) if fallback.unproven else None)


def remedy_for(failure: Failure) -> Remedy:
    """Returns the remedy that this failure called for, whatever had been tried already."""
    if failure.kind == "connection":
        if (close := failure.close) is None:
            return "back_off"
        if close.cause in ("certificate", "frame_too_large", "local"):
            return "give_up"
        if close.code == _MESSAGE_TOO_BIG:
            return "use_http"
        return "back_off" if close.code in _PASSING_CLOSES else "give_up"
    if failure.should_retry is not None:
        return "back_off" if failure.should_retry else "give_up"
    for remedy, names in _BY_NAME.items():
        if any(re.fullmatch(names, name) for name in (failure.code, failure.type) if name):
            return remedy
    for remedy, fragments in _BY_MESSAGE.items():
        if re.search(fragments, failure.message):
            return remedy
    if failure.status is None:
        return "give_up" if failure.code or failure.type else "back_off"
    if failure.status == 401:
        return "refresh_key"
    return "back_off" if failure.status in _TRY_AGAIN or failure.status >= 500 else "give_up"


def blames_input(failure: Failure) -> bool:
    """Says whether the next input took back what had been sent before this failure."""
    if failure.status == 413 or remedy_for(failure) == "use_http":
        return True
    return (failure.status or 0) < 429 and bool(
        _BLAMES_INPUT.search(failure.code or failure.type or "")
        or _POINTS_AT_INPUT.match(failure.param or failure.message)
        or _TOO_LONG.search(failure.message)
    )


def _next_remedy(state: State, failure: Failure) -> Remedy:
    remedy, settings = remedy_for(failure), state.settings
    on_socket = state.connection.route == "websocket"
    if remedy == "give_up":
        if any(entry.stage == "steer_sent" for entry in state.conversation.inbox):
            remedy = "resend" if failure.close is None else remedy
        elif on_socket and failure.close and failure.close.status in _NO_SOCKET_HERE:
            remedy = "use_http"
    if remedy == "use_http":
        return remedy if on_socket and settings.http_fallback else "give_up"
    if remedy == "refresh_key" and not settings.refreshable_key:
        return "give_up"
    if remedy in state.turn.tried:
        return "back_off" if remedy == "rotate" else "give_up"
    return remedy


def _backing_off(state: State, failure: Failure) -> AttemptFailed:
    connection, policy = state.connection, state.settings.retry
    hint, retries = failure.retry_after, connection.retries
    if hint is not None and hint > policy.max_wait:
        return AttemptFailed(failure, "give_up")
    if retries >= policy.max_retries:
        message = f"gave up after {retries} retries: {failure.message}"
        spent = evolve(failure, kind="retries", message=message)
        return AttemptFailed(spent if retries else failure, "give_up")
    delay = policy.delays[min(retries, len(policy.delays) - 1)] if hint is None else hint
    chance = crc32(f"{connection.seed} {connection.attempt}".encode()) / 2**32
    return AttemptFailed(
        failure, "back_off", retry_at=state.at + delay * (1 + policy.jitter * chance)
    )


def _mending(state: State, failure: Failure, remedy: Remedy) -> AttemptFailed:
    items, dialect = list(state.history), state.settings.dialect
    if remedy == "repair":
        mended = pairing.pair(items, dialect).messages
    else:
        mended = pairing.without_reasoning(items, dialect)
    if mended == items and state.conversation.chain is None:
        return AttemptFailed(failure, "give_up")
    return AttemptFailed(failure, remedy, history=edit_between(state.history, mended))


def _explained(state: State, failure: Failure) -> Failure:
    if remedy_for(failure) != "use_http":
        return failure
    size = f"the request, with {state.history.size:,} bytes of history, is too large for the socket"
    return evolve(failure, message=f"{size}: {failure.message}")

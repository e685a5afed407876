"""Which remedy suits which failure. These tables are all that turnfold knows of error codes."""

import re
from typing import Literal, TypeAlias

from turnfold.engine.close import Close
from turnfold.engine.results import Failure

Remedy: TypeAlias = Literal[
    "back_off",  # wait, then send the full history on a new connection
    "resend",  # the parent is gone: send the full history at once
    "rotate",  # the socket is used up: take a new one at once
    "refresh_key",
    "drop_reasoning",
    "repair",
    "use_http",
    "give_up",
]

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
_MESSAGE_TOO_BIG = 1009


def remedy_for(failure: Failure) -> Remedy:
    """The remedy that this failure calls for, whatever has been tried already."""
    if failure.kind == "connection":
        return _for_close(failure.close) if failure.close else "back_off"
    if failure.should_retry is not None:
        return "back_off" if failure.should_retry else "give_up"
    for remedy, names in _BY_NAME.items():
        if any(re.fullmatch(names, name) for name in (failure.code, failure.type) if name):
            return remedy
    for remedy, fragments in _BY_MESSAGE.items():
        if re.search(fragments, failure.message):
            return remedy
    return _for_status(failure)


def refuses_socket(close: Close) -> bool:
    """Whether this answer to a handshake may mean that only the WebSocket is unwelcome."""
    return close.status in _NO_SOCKET_HERE


def blames_input(failure: Failure) -> bool:
    """Whether the provider objected to what was said, so that sending it again cannot work."""
    if failure.status == 413 or remedy_for(failure) == "use_http":
        return True
    # A rate limit may well speak of input tokens.
    return (failure.status or 0) < 429 and bool(
        _BLAMES_INPUT.search(failure.code or failure.type or "")
        or _POINTS_AT_INPUT.match(failure.param or failure.message)
        or _TOO_LONG.search(failure.message)
    )


def _for_close(close: Close) -> Remedy:
    if close.cause in ("certificate", "frame_too_large", "local"):
        return "give_up"
    if close.code == _MESSAGE_TOO_BIG:
        return "use_http"
    # A polite close is a failure too when it comes before the end of an answer.
    return "back_off" if close.retryable or close.code == 1000 else "give_up"


def _for_status(failure: Failure) -> Remedy:
    if failure.status is None:
        return "give_up" if failure.code or failure.type else "back_off"
    if failure.status == 401:
        return "refresh_key"
    return "back_off" if failure.status in _TRY_AGAIN or failure.status >= 500 else "give_up"

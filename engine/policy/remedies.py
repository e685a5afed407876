"""Chooses the remedy that suits a failure."""

import re

from turnfold.engine.close import Close
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.events import Remedy
from turnfold.engine.results import Failure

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
    # Gateways pass on the errors of whichever API stands behind them, so every dialect is asked.
    for dialect in DIALECTS.values():
        for remedy, codes in dialect.error_codes.items():
            if any(re.fullmatch(codes, name) for name in (failure.code, failure.type) if name):
                return remedy
    for dialect in DIALECTS.values():
        for remedy, phrases in dialect.error_phrases.items():
            if re.search(phrases, failure.message):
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

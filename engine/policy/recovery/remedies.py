"""Chooses the remedy that suits a failure."""

import re
from zlib import crc32

from attrs import evolve

from turnfold.engine.close import Close
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.events import Remedy
from turnfold.engine.results import Failure
from turnfold.engine.settings import RetryPolicy
from turnfold.engine.state.connection import ConnectionState

_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|too[ _](long|large|many[ _](\w+ )?(tokens|images))"
    r"|too much media|maximum (prompt|number of)|model token limit|prompt exceeds"
    r"|\b(prompt|inputs?)\W{1,2}(tokens?|length)\b.{0,40}(exceed|(must|should) be)"
    r"|reduce the length of the (messages|prompt)",
    re.IGNORECASE,
)
# One string, picture or tool can be too long as well, and then a shorter history is no help.
_ONE_PART = re.compile(
    r"(string|name|description|schema|image|file|pdf|\bid|_tokens|tools\W+array)"
    r"([ _']|\bis\b|\bwas\b){1,6}too[ _](long|large)|maximum number of (tools|functions)",
    re.IGNORECASE,
)
_NOT_THE_HISTORY = re.compile(
    "quota|billing|credit|_limit_|auth|api_key|model_not|not_found|deployment", re.IGNORECASE
)
# An error inside a stream has no status, so the words in its code or type say whose fault it is.
_SERVERS_FAULT = re.compile(
    "server|internal|unavailable|overload|capacity|busy|exhausted|throttl|rate.?limit"
    "|too.?many.?requests|time.?out|timed.?out|deadline|upstream|gateway|connection|network",
    re.IGNORECASE,
)
_CLIENTS_FAULT = re.compile(
    "invalid|bad.?request|validation|malformed|missing|required|unsupported|not.?(found|allowed)"
    "|auth|permission|forbidden|denied|quota|billing|credit|balance|payment"
    "|filter|policy|safety|moderation|blocked|refusal|context|too.?(long|large|many.?tokens)",
    re.IGNORECASE,
)
# Only the start of a message counts, since the rest may quote the request.
_BAD_KEY = re.compile(
    r".{0,30}((valid|incorrect|expired) api.?key|api.?key (is |has )?(not valid|invalid|expired))",
    re.IGNORECASE,
)
_QUOTA = re.compile(
    # Whole words only, since a rejection may name a tool such as `get_billing_address`.
    r"\b(quota|billing)(\b|exceeded)|credit balance|(spend|usage) limit",
    re.IGNORECASE,
)
_MEDIA = re.compile(r"\b(image|audio|video|pdf)", re.IGNORECASE)
_NO_SOCKET_HERE = frozenset({200, 400, 403, 404, 405, 426, 501})
_TRY_AGAIN = frozenset({408, 409, 429})
_MESSAGE_TOO_BIG = 1009


def remedy_for(failure: Failure) -> Remedy:
    """Returns the remedy that this failure calls for, whatever has been tried already."""
    if failure.kind == "connection":
        return _for_close(failure.close) if failure.close else "back_off"
    if failure.should_retry is not None:
        return "back_off" if failure.should_retry else "give_up"
    return _listed(failure) or _for_status(failure)


def refuses_socket(close: Close) -> bool:
    """Says whether this answer to a handshake may mean that only the WebSocket is unwelcome."""
    return close.status in _NO_SOCKET_HERE


def next_retry(
    connection: ConnectionState, failure: Failure, policy: RetryPolicy, now: float
) -> float | Failure:
    """Returns the time of the next retry, or the failure to report if the policy allows none."""
    hint, retries = failure.retry_after, connection.retries
    if hint is not None and hint > policy.max_wait:
        return failure
    if retries >= policy.max_retries:
        message = f"gave up after {retries} retries: {failure.message}"
        return evolve(failure, kind="retries", message=message) if retries else failure
    delay = policy.delays[min(retries, len(policy.delays) - 1)] if hint is None else hint
    chance = crc32(f"{connection.seed} {connection.attempt}".encode()) / 2**32
    return now + delay * (1 + policy.jitter * chance)


def is_out_of_quota(failure: Failure) -> bool:
    """Says whether a final failure is about the account's credit or limits."""
    names = f"{failure.code} {failure.type}".replace("_", " ")
    return failure.status in (402, 429) or bool(_QUOTA.search(f"{names} {failure.message}"))


def is_overflow(failure: Failure) -> bool:
    """Says whether a rejected request was too large as a whole."""
    if failure.status == 413 or remedy_for(failure) == "use_http":
        return True
    words = f"{failure.code} {failure.type} {failure.message}"
    return bool(_TOO_LONG.search(_ONE_PART.sub("", words)))


def is_server_error(failure: Failure) -> bool:
    """Says whether the server reports a fault of its own. Inside a stream that has no status."""
    named = bool({failure.code, failure.type} & {"server_error", "api_error"})
    return failure.status == 500 or (named and failure.status in (None, 200))


def is_rejection(failure: Failure) -> bool:
    """Says whether the provider may have objected to something in the history.

    Any refusal may, whatever its words, unless it is plainly about the account or the server. A
    server's own error counts only if it names media: servers fail at random, so probes mislead.
    An error that says nothing of whose fault it is counts too, once the retries have not helped.
    """
    if failure.final or failure.kind in ("steps", "budget"):
        return False
    if is_server_error(failure):
        return bool(_MEDIA.search(failure.message))
    remedy = remedy_for(failure)
    if remedy == "refresh_key":
        return False
    if remedy == "back_off" and _is_unexplained(failure):
        return True
    if failure.kind != "provider" or remedy == "back_off":
        return remedy == "use_http"
    about_content = failure.status is None or failure.status in (400, 403, 404, 413, 415, 422, 451)
    return about_content and not _NOT_THE_HISTORY.search(f"{failure.code} {failure.type}")


def _listed(failure: Failure) -> Remedy | None:
    # Gateways pass on the errors of whichever API stands behind them, so every dialect is asked.
    for dialect in DIALECTS.values():
        for remedy, codes in dialect.error_codes.items():
            if any(re.fullmatch(codes, name) for name in (failure.code, failure.type) if name):
                return remedy
    for dialect in DIALECTS.values():
        for remedy, phrases in dialect.error_phrases.items():
            if re.search(phrases, failure.message):
                return remedy
    return None


def _for_close(close: Close) -> Remedy:
    if close.cause in ("certificate", "frame_too_large", "local"):
        return "give_up"
    if close.code == _MESSAGE_TOO_BIG:
        return "use_http"
    # A polite close is a failure too when it comes before the end of an answer.
    return "back_off" if close.retryable or close.code == 1000 else "give_up"


def _for_status(failure: Failure) -> Remedy:
    if failure.status == 401 or (failure.status in (None, 400) and _BAD_KEY.match(failure.message)):
        return "refresh_key"
    if failure.status is None:
        return "give_up" if failure.final or _blames_request(failure) else "back_off"
    return "back_off" if failure.status in _TRY_AGAIN or failure.status >= 500 else "give_up"


def _blames_request(failure: Failure) -> bool:
    """Says whether an error with no status names a fault of ours. Any other is retried."""
    for name in filter(None, (failure.code, failure.type)):  # the code is the more exact
        if _CLIENTS_FAULT.search(name):
            return True
        if _SERVERS_FAULT.search(name):
            return False
    too_long = _TOO_LONG.search(failure.message) and not _SERVERS_FAULT.search(failure.message)
    return bool(failure.param or too_long)


def _is_unexplained(failure: Failure) -> bool:
    """Says whether an error has a name that we do not know, and no status or hint to go by."""
    names = " ".join(filter(None, (failure.code, failure.type)))
    hinted = failure.status or failure.should_retry or failure.retry_after is not None
    return bool(names) and not (hinted or _listed(failure) or _SERVERS_FAULT.search(names))

"""What went wrong, read from any of the shapes in which providers say so."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from attrs import evolve

from turnfold.engine.close import HINT_HEADERS, Close
from turnfold.engine.dialects.reading.signals import Errored, word
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.results import Failure

_WAIT_IN_MESSAGE = re.compile(
    r"(?:try again|retry) (?:in|after) ((?:[\d.]{1,16} ?(?:milli|ms|s|m|h))+)", re.IGNORECASE
)
_DURATION = re.compile(r"([\d.]+) ?(milli|ms|s|m|h)")
_FRAME_TYPE = re.compile(r"error$|response\.")  # such a type names the frame, not the error
_SECONDS = {"milli": 0.001, "ms": 0.001, "s": 1, "m": 60, "h": 3600}
_ERROR_STATUS = re.compile(r"[45][0-9][0-9]")
_STATUS_FIELDS = ("status", "status_code", "statusCode", "code")  # gateways use `code` for it
_MESSAGE_FIELDS = ("message", "detail", "msg", "error_message")


def error_in(value: object) -> Errored | None:
    """Returns the error in a frame that is none of its API's own, whatever the error's shape."""
    frame = _unwrapped(value)
    kind = str(frame.get("type") or frame.get("object") or "")
    if kind.lower().endswith(("error", "exception")):
        return Errored(frame)
    if frame.get("type"):
        return None  # an event that we do not know, such as a hosted tool's own failure
    explained = _message(frame) and (frame.get("code") or "detail" in frame)
    is_error = frame.get("error") or frame.get("errors") or _status(frame) or explained
    return Errored(frame) if is_error else None


def error_details(frame: Item, now: float = 0.0) -> Failure:
    """Reads an error frame or body, flat or nested. `now` dates a reset time in it."""
    nested = frame.get("error") or frame.get("errors") or frame.get("detail")
    error = _unwrapped(nested) or {"message": nested}
    fields = {
        **frame,
        "type": None if _FRAME_TYPE.match(str(frame.get("type"))) else frame.get("type"),
        **{name: value for name, value in error.items() if value is not None},
    }
    message = (
        _message(error) or _message(frame) or "the provider reported an error without a message"
    )
    code = _name(fields.get("code"))
    hints = _hints(frame.get("headers")) | _hints(error.get("headers"))
    return Failure(
        message,
        status=_status(error) or _status(frame),
        type=word(fields["type"]) or (None if code else _name(error.get("status"))),
        code=code,
        param=word(fields.get("param")),
        retry_after=_retry_after(hints, fields, message, now),
        should_retry={"true": True, "false": False}.get(hints.get("x-should-retry", "")),
        final=fields.get("turnfold_final") is True,  # only a replay says so
    )


def close_details(close: Close, now: float) -> Failure:
    """Reads the end of a connection, and the body of a refusal."""
    if close.status is None:
        return Failure(_describe(close), "connection", close=close)
    body: Any = None
    with suppress(ValueError):
        body = parse(close.body)
    body = _unwrapped(body)
    said = " ".join(close.body.split())[:300] or close.reason or "the server refused"
    frame = {**body, "message": _message(body) or said, "headers": dict(close.hints)}
    return evolve(error_details(frame, now), status=close.status, close=close)


def _describe(close: Close) -> str:
    summary = {
        "peer": f"the connection closed with code {close.code}",
        "network": "the connection failed",
        "certificate": "TLS verification failed; for a private CA pass tls=Tls(ca=...)",
        "pong_timeout": "the server did not answer a ping within pong_timeout",
        "frame_too_large": "the server sent a frame above max_frame_size",
        "local": "the request could not be made",
    }[close.cause]
    return f"{summary}: {close.reason}" if close.reason else summary


def _unwrapped(value: object) -> Item:
    """Returns an object, or the first in a list, as Google sends errors. Else an empty one."""
    first = value[0] if isinstance(value, list) and value else value
    return first if isinstance(first, dict) else {}


def _message(error: Item) -> str | None:
    return next(filter(word, map(error.get, _MESSAGE_FIELDS)), None)


def _status(error: Item) -> int | None:
    given = (str(error.get(name)) for name in _STATUS_FIELDS)
    return next(map(int, filter(_ERROR_STATUS.fullmatch, given)), None)


def _name(code: object) -> str | None:
    """Returns a code as text, unless it is only the HTTP status."""
    name = str(code) if type(code) is int else word(code)
    return None if name and _ERROR_STATUS.fullmatch(name) else name


def _hints(headers: object) -> dict[str, str]:
    if not isinstance(headers, dict):
        return {}
    lowered = ((name.lower(), str(value)) for name, value in headers.items())
    return {name: value for name, value in lowered if name in HINT_HEADERS}


def _retry_after(hints: Mapping[str, str], fields: Item, message: str, now: float) -> float | None:
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(hints["retry-after-ms"]) / 1000,
        lambda: float(hints["retry-after"]),
        lambda: _timestamp(hints["retry-after"]) - now,
        lambda: float(fields["retry_after"]),
        lambda: float(fields["resets_in_seconds"]),
        lambda: float(fields["resets_at"]) - now,
        lambda: _seconds(_WAIT_IN_MESSAGE.findall(message)[0]),
        lambda: _retry_info(fields["details"]),  # which Google rounds down
    )
    for reading in readings:
        with suppress(LookupError, TypeError, ValueError, OverflowError):
            if math.isfinite(seconds := reading()):
                return max(seconds, 0.0)
    return None


def _timestamp(http_date: str) -> float:
    from email.utils import mktime_tz, parsedate_tz

    parts = parsedate_tz(http_date)
    return mktime_tz(parts) if parts else math.nan


def _retry_info(details: list[Item]) -> float:
    delays = (str(each["retryDelay"]) for each in details if "retryDelay" in each)
    return float(next(delays, "nan").removesuffix("s"))


def _seconds(duration: str) -> float:
    parts = _DURATION.findall(duration.lower())
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)

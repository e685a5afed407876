"""Errors and closes, as the release that wrote format 1 read them."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from attrs import evolve

from turnfold.engine.close import HINT_HEADERS, Close
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.results import Failure

_WAIT_IN_MESSAGE = re.compile(r"try again in ((?:[\d.]{1,12} ?(?:ms|s|m|h))+)", re.IGNORECASE)
_DURATION = re.compile(r"([\d.]+) ?(ms|s|m|h)")
_FRAME_TYPE = re.compile(r"error$|response\.")  # such a type names the frame, not the error
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def error_details(frame: Item, now: float = 0.0) -> Failure:
    """Reads an error frame or body, flat or nested. `now` dates a reset time in it."""
    nested = frame.get("error")
    error = nested if isinstance(nested, dict) else {"message": nested}
    fields = {
        **frame,
        "type": None if _FRAME_TYPE.match(str(frame.get("type"))) else frame.get("type"),
        **{name: value for name, value in error.items() if value is not None},
    }
    message = _text(fields.get("message")) or "the provider reported an error without a message"
    # Gateways put the HTTP status in `code`.
    statuses = (
        part.get(name) for name in ("status", "status_code", "code") for part in (error, frame)
    )
    hints = _hints(frame.get("headers")) | _hints(error.get("headers"))
    return Failure(
        message,
        status=next((status for status in statuses if type(status) is int), None),
        type=_text(fields["type"]),
        code=_text(fields.get("code")),
        param=_text(fields.get("param")),
        retry_after=_retry_after(hints, fields, message, now),
        should_retry={"true": True, "false": False}.get(hints.get("x-should-retry", "")),
    )


def close_details(close: Close, now: float) -> Failure:
    """Reads the end of a connection, and the body of a refusal."""
    if close.status is None:
        return Failure(_describe(close), "connection", close=close)
    body: Any = None
    with suppress(ValueError):
        body = parse(close.body)
    if not isinstance(body, dict):
        body = {}
    said = " ".join(close.body.split())[:300] or close.reason or "the server refused"
    frame = {**body, "message": _text(body.get("message")) or said, "headers": dict(close.hints)}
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


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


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
        lambda: _wait_in(message),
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


def _wait_in(message: str) -> float:
    durations = _DURATION.findall(_WAIT_IN_MESSAGE.findall(message)[0].lower())
    return sum(float(amount) * _SECONDS[unit] for amount, unit in durations)

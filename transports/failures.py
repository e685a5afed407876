"""Describes a refusal or a network error as a `Close`."""

import ssl
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import anyio
import httpcore2

from turnfold.engine.close import HINT_HEADERS, Close
from turnfold.transports.protocol import LinkClosed

MAX_BODY = 16 * 1024
"""How many bytes of a refusal's body are kept."""

# The status matters most. A body that never ends must not turn a refusal into a timeout.
_BODY_WAIT = 1.0

FAILURES = (
    LinkClosed,
    OSError,
    anyio.EndOfStream,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    httpcore2.ProtocolError,
    httpcore2.ConnectionNotAvailable,
)
"""What dialling, reading or writing may raise."""

ENDED = Close(reason="the connection ended without warning", cause="network")
BAD_FRAME = Close(reason="the server broke the WebSocket protocol", cause="network")


def describe(error: BaseException) -> Close:
    """Returns the `Close` that describes one of `FAILURES`."""
    if isinstance(error, LinkClosed):
        return error.close
    if isinstance(error, ssl.SSLCertVerificationError):
        reason = f"the server's certificate was not accepted: {error.verify_message}"
        return Close(reason=reason, cause="certificate")
    if isinstance(error, ssl.SSLError):
        alert = str(getattr(error, "reason", None) or error)
        about_our_cert = "CERTIFICATE" in alert or "UNKNOWN_CA" in alert
        return Close(
            reason=f"TLS failed: {alert}", cause="certificate" if about_our_cert else "network"
        )
    if isinstance(error, OSError):
        return Close(reason=error.strerror or str(error), cause="network")
    if isinstance(error, httpcore2.ProtocolError) and error.__cause__:
        # The parser's own message quotes the offending bytes, which may be our request echoed back.
        return Close(reason="the HTTP answer was cut short or malformed", cause="network")
    return describe(error.__cause__) if error.__cause__ else ENDED


def too_large(limit: int) -> Close:
    """Describes an incoming message that passed our own limit."""
    return Close(1009, f"a message passed max_frame_size ({limit} bytes)", "frame_too_large")


async def read_start(body: AsyncGenerator[bytes]) -> bytes:
    """Returns the start of an unwanted body, however it breaks off, and closes it."""
    start = bytearray()
    with anyio.move_on_after(_BODY_WAIT), suppress(Exception):
        async with aclosing(body):
            async for chunk in body:
                start += chunk
                if len(start) >= MAX_BODY:
                    break
    return bytes(start[:MAX_BODY])


async def refusal(reason: str, response: httpcore2.Response) -> Close:
    """Describes an unwanted HTTP response by its status, hints and the start of its body."""
    start = await read_start(response.aiter_stream())
    named = ((name.decode().lower(), value.decode("latin-1")) for name, value in response.headers)
    return Close(
        reason=reason,
        status=response.status,
        body=start.decode(errors="replace"),
        hints=tuple(header for header in named if header[0] in HINT_HEADERS),
    )

"""How a connection, or an attempt at one, ended."""

from typing import Literal, TypeAlias

from attrs import frozen

Cause: TypeAlias = Literal[
    "peer",  # a close frame, an HTTP status, or the end of an HTTP response
    "network",  # refused, reset, unresolved, or not speaking the protocol
    "certificate",  # TLS verification failed, on either side
    "pong_timeout",
    "frame_too_large",  # an incoming frame passed our own limit
    "local",  # this process could not make the request: the key's callable raised, say
]

HINT_HEADERS = ("retry-after-ms", "retry-after", "x-should-retry")

_RETRYABLE_CODES = frozenset({1001, 1005, 1006, 1011, 1012, 1013, 1015})


@frozen
class Close:
    """What a transport saw when its link ended. It holds facts only, and no credentials."""

    code: int = 1006
    """The WebSocket close code: 1006 without a close frame, 1000 when an HTTP body ends."""
    reason: str = ""
    cause: Cause = "peer"
    status: int | None = None
    """The HTTP status of a refused handshake, proxy tunnel or request."""
    body: str = ""
    """The start of the body that came with `status`."""
    hints: tuple[tuple[str, str], ...] = ()
    """Those of `HINT_HEADERS` that came with `status`, with their values."""

    @property
    def retryable(self) -> bool:
        """Whether the close code alone invites another attempt."""
        return self.code in _RETRYABLE_CODES

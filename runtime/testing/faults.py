"""The faults that can be injected into a request or a handshake."""

import math
import threading
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias, get_args

import anyio
from attrs import Factory, field, frozen
from attrs.validators import optional

from turnfold.engine.errors import UsageError
from turnfold.testing.quirks import Quirk
from turnfold.testing.value import Value, not_negative, one_of, positive

Mark: TypeAlias = Literal[
    "start",  # before any event
    "created",  # after the first event
    "text",  # after the first delta of text
    "before_call",
    "call",  # after the first delta of a call's arguments
    "after_call",
    "terminal",  # everything is sent but the ending
    "end",  # just after the ending
]
Point: TypeAlias = Mark | int
"""A mark, or a number of frames sent. If a response lacks the point, "terminal" is used."""

ErrorShape: TypeAlias = Literal[
    "untyped",  # {"error": {...}}, in any dialect
    "google",  # the same, with Google's fields
    "list",  # Google's, inside an array
    "object",  # {"object": "error", ...}, as from vLLM and Mistral
    "string",  # {"code": ..., "error": "the message"}, as from xAI
    "event",  # bare fields, which only an `event: error` line marks as an error
    "line",  # bare fields on an `error:` line, in place of `data:`
]

JUNK: dict[str, str | bytes] = {
    "malformed": '{"type":"response.output_text.delta","delta":"cut',
    "typeless": '{"note":"this frame has no type"}',
    "unknown": '{"type":"response.not_yet_invented","detail":1}',
    "binary": b"\x00\xff\xfe not text",
}

_CODES_BY_STATUS = {
    401: "invalid_api_key",
    404: "model_not_found",
    409: "conversation_locked",
    429: "rate_limit_exceeded slow_down insufficient_quota billing_hard_limit_reached"
    " credit_balance_exhausted organization_usage_limit_exceeded"
    " organization_spend_limit_exceeded project_spend_limit_exceeded",
    500: "server_error",
    503: "server_is_overloaded",
}
_STATUS = {code: status for status, codes in _CODES_BY_STATUS.items() for code in codes.split()}


def _check_close_code(_fault: object, _field: object, code: int | None) -> None:
    if code is not None and code not in range(1000, 5000):
        raise UsageError(f"code={code!r}: a close code is from 1000 to 4999; None is a reset")


def _check_after_a_frame(_fault: object, _field: object, at: Point) -> None:
    if at in ("start", 0):
        raise UsageError(f"at={at!r}: there is no frame to repeat yet; choose a later point")


def _as_text(headers: Mapping[str, object]) -> Mapping[str, str]:
    return {name.lower(): str(value) for name, value in headers.items()}


_point = one_of(*get_args(Mark), or_count=True)


@frozen(repr=False)
class Drop(Value):
    """Resets the connection. With a `code`, sends a close frame, or ends an HTTP body cleanly."""

    at: Point = field(default="start", validator=_point)
    code: int | None = field(default=None, kw_only=True, validator=_check_close_code)
    reason: str = field(default="", kw_only=True)


@frozen(repr=False)
class Stall(Value):
    """Sends nothing for some seconds, or for ever. Pings are still answered."""

    at: Point = field(default="start", validator=_point)
    seconds: float | None = field(default=None, kw_only=True)

    @property
    def duration(self) -> float:
        """The length of the silence in seconds, which may be infinite."""
        return math.inf if self.seconds is None else self.seconds


@frozen(repr=False)
class DeadPeer(Value):
    """Sends nothing for ever and answers no ping. At "end", the socket dies while idle."""

    at: Point = field(default="start", validator=_point)


@frozen(repr=False)
class Error(Value):
    """Sends an error event. Over HTTP, one at "start" with a `status` is sent as that status.

    The status follows from the code, and the type from the status, unless they are given. With a
    `shape`, the error is written as another host writes it. `retry_after` is a hint in seconds:
    `RetryInfo` in Google's shapes, and otherwise a header.
    """

    code: str | None = "server_error"
    status: int | None = field(
        default=Factory(lambda self: _STATUS.get(self.code, 400), takes_self=True), kw_only=True
    )
    type: str | None = field(default=None, kw_only=True)
    message: str = field(default="The simulated provider failed on purpose.", kw_only=True)
    param: str | None = field(default=None, kw_only=True)
    headers: Mapping[str, str] = field(factory=dict, converter=_as_text, kw_only=True, hash=False)
    flat: bool = field(default=False, kw_only=True)
    shape: ErrorShape | None = field(
        default=None, kw_only=True, validator=optional(one_of(*get_args(ErrorShape)))
    )
    retry_after: float | None = field(default=None, kw_only=True, validator=optional(not_negative))
    at: Point = field(default="start", kw_only=True, validator=_point)
    then: Drop | Stall | None = field(default=None, kw_only=True)

    @property
    def all_headers(self) -> dict[str, str]:
        """The `headers`, with the hint of when to retry if it belongs there."""
        if self.retry_after is None or self.shape in ("google", "list"):
            return dict(self.headers)
        return {"retry-after": f"{self.retry_after:g}", **self.headers}


@frozen(repr=False)
class Failed(Value):
    """Ends with `response.failed`, or in other dialects with an error event under status 200."""

    code: str = "server_error"
    message: str = field(default="The model failed to generate a response.", kw_only=True)
    at: Point = field(default="terminal", kw_only=True, validator=_point)


@frozen(repr=False)
class KeepAlive(Value):
    """Sends only keep-alives for some seconds, or for ever: one each `every` seconds.

    They are comments of the event stream. With `events`, or on a WebSocket, they are events.
    """

    at: Point = field(default="start", validator=_point)
    seconds: float | None = field(default=None, kw_only=True, validator=optional(not_negative))
    every: float = field(default=1, kw_only=True, validator=positive)
    events: bool = field(default=False, kw_only=True)


@frozen(repr=False)
class Endless(Value):
    """Sends the frame before this point again each `every` seconds, and never ends."""

    at: Point = field(default="text", validator=[_point, _check_after_a_frame])
    every: float = field(default=0.01, kw_only=True, validator=positive)


@frozen(repr=False)
class ForgetParent(Value):
    """Forgets the request's `previous_response_id`. A request without one is not affected."""

    shape: Literal["nested", "flat", "codeless"] = field(
        default="nested", validator=one_of("nested", "flat", "codeless")
    )


@frozen(repr=False)
class AgeLimit(Value):
    """Reports that the socket is 60 minutes old, and stops serving it. HTTP is not affected."""


@frozen(repr=False)
class Junk(Value):
    """Inserts one meaningless frame into a response that is otherwise valid."""

    kind: Literal["malformed", "typeless", "unknown", "binary"] = field(
        default="malformed", validator=one_of(*JUNK)
    )
    at: Point = field(default="text", kw_only=True, validator=_point)


@frozen(repr=False)
class Insert(Value):
    """Inserts a frame of your own into a response."""

    frame: str | bytes
    at: Point = field(default="text", kw_only=True, validator=_point)


@frozen(repr=False)
class Hold(Value):
    """Pauses a response until `release` is called. `reached` is set when it pauses."""

    at: Point = field(default="text", validator=_point)
    reached: threading.Event = field(factory=threading.Event, init=False, eq=False, repr=False)
    released: threading.Event = field(factory=threading.Event, init=False, eq=False, repr=False)

    def release(self) -> None:
        """Lets the response continue. Any thread may call this."""
        self.released.set()

    async def wait(self) -> None:
        """Waits until a response is paused here, under trio or asyncio."""
        while not self.reached.is_set():
            await anyio.sleep(0.002)


@frozen(repr=False)
class Refuse(Value):
    """Answers a handshake or an HTTP request with this status and exactly this body.

    With `always`, every later handshake is refused too.
    """

    status: int = 503
    headers: Mapping[str, str] = field(factory=dict, converter=_as_text, kw_only=True, hash=False)
    body: str = field(default="", kw_only=True)
    always: bool = field(default=False, kw_only=True)


def _flatten(faults: "Iterable[Fault | None]") -> "tuple[Fault, ...]":
    flat: list[Fault] = []
    for fault in faults:
        if not isinstance(fault, Fault | None):
            raise UsageError(f"Together holds {fault!r}; expected a fault such as Drop()")
        if fault:
            flat += fault.faults if isinstance(fault, Together) else [fault]
    return tuple(flat)


@frozen(repr=False, init=False)
class Together(Value):
    """Several faults for one request. Those at the same point strike in the order given."""

    faults: "tuple[Fault, ...]" = field(converter=_flatten)

    def __init__(self, *faults: "Fault | None") -> None:
        self.__attrs_init__(faults)


Interruption: TypeAlias = (
    Drop | Stall | DeadPeer | Error | Failed | Junk | Insert | Hold | KeepAlive | Endless
)
"""The faults that strike at a point."""

Fault: TypeAlias = Interruption | Quirk | ForgetParent | AgeLimit | Refuse | Together
HandshakeFault: TypeAlias = Refuse | Stall | Drop

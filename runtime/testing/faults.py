"""The faults that can be injected into a request or a handshake."""

import math
import threading
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, get_args

import anyio
from attrs import Attribute, Factory, field, frozen

from turnfold.engine.errors import UsageError
from turnfold.testing.value import Value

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

_Validator: TypeAlias = Callable[[Any, "Attribute[Any]", Any], None]


def _one_of(*choices: str, or_count: bool = False) -> _Validator:
    def validate(_: object, attribute: "Attribute[Any]", value: object) -> None:
        if value not in choices and not (or_count and isinstance(value, int) and value >= 0):
            count = ", or a number of frames" if or_count else ""
            raise UsageError(f"{attribute.name}={value!r}: choose from {', '.join(choices)}{count}")

    return validate


def _check_close_code(_fault: object, _field: object, code: int | None) -> None:
    if code is not None and code not in range(1000, 5000):
        raise UsageError(f"code={code!r}: a close code is from 1000 to 4999; None is a reset")


def _as_text(headers: Mapping[str, object]) -> Mapping[str, str]:
    return {name.lower(): str(value) for name, value in headers.items()}


_point = _one_of(*get_args(Mark), or_count=True)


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

    The status follows from the code, and the type from the status, unless they are given.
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
    at: Point = field(default="start", kw_only=True, validator=_point)
    then: Drop | Stall | None = field(default=None, kw_only=True)


@frozen(repr=False)
class Failed(Value):
    """Ends with `response.failed`, or in other dialects with an error event under status 200."""

    code: str = "server_error"
    message: str = field(default="The model failed to generate a response.", kw_only=True)
    at: Point = field(default="terminal", kw_only=True, validator=_point)


@frozen(repr=False)
class Done(Value):
    """Names the last event `response.done`, as some hosts do."""


@frozen(repr=False)
class NoOutput(Value):
    """Leaves the streamed items out of the last event of a Responses stream."""

    output: Literal["empty", "missing", "null"] = field(
        default="empty", validator=_one_of("empty", "missing", "null")
    )


@frozen(repr=False)
class ForgetParent(Value):
    """Forgets the request's `previous_response_id`. A request without one is not affected."""

    shape: Literal["nested", "flat", "codeless"] = field(
        default="nested", validator=_one_of("nested", "flat", "codeless")
    )


@frozen(repr=False)
class AgeLimit(Value):
    """Reports that the socket is 60 minutes old, and stops serving it. HTTP is not affected."""


@frozen(repr=False)
class Junk(Value):
    """Inserts one meaningless frame into a response that is otherwise valid."""

    kind: Literal["malformed", "typeless", "unknown", "binary"] = field(
        default="malformed", validator=_one_of(*JUNK)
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


Interruption: TypeAlias = Drop | Stall | DeadPeer | Error | Failed | Junk | Insert | Hold
"""The faults that strike at a point."""

Fault: TypeAlias = Interruption | Done | NoOutput | ForgetParent | AgeLimit | Refuse
HandshakeFault: TypeAlias = Refuse | Stall | Drop

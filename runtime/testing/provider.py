"""The simulated provider, as a test sees it."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, Self

from turnfold.engine.errors import UsageError
from turnfold.engine.settings import DialectName
from turnfold.testing.faults import Drop, Fault, HandshakeFault
from turnfold.testing.request import Handshake, Rejection, Request, Route
from turnfold.testing.script import Script, echo
from turnfold.testing.server.channel import Connection
from turnfold.testing.server.core import PATHS, Core, Options
from turnfold.testing.server.memory import MemoryTransport

if TYPE_CHECKING:
    import ssl

    from turnfold.testing.server.listener import Server


class SimulatedProvider:
    """A scripted model that is as strict as a real one, and fails when told to.

    In a `with` block it serves WebSocket and HTTP on one loopback port. `transport` reaches it
    in memory, and needs no block.

    Args:
        script: The steps to answer with, or a function from a `Request` to a step.
        faults: One for each request, in order. None is no fault.
        handshakes: One fault for each WebSocket handshake, in order.
        api_key: The key to require, as a Bearer token, `x-api-key` or `api-key`.
        tls: A server context, for `wss://` and `https://`.
        port: The port to listen on. By default, any free one.
        max_request_bytes: A larger WebSocket message is answered by close code 1009.
        max_age: Seconds after which a socket's next request meets the age limit.
        pace: Seconds before each frame.
        steering: Whether a steered response runs to its finish, is interrupted after its
            current item, or refuses the input.
        ping_interval: Seconds between the server's pings. None sends none.
        ping_timeout: Seconds without a pong before close code 1011.
    """

    def __init__(
        self,
        script: Script = echo,
        *,
        faults: Iterable[Fault | None] = (),
        handshakes: Iterable[HandshakeFault | None] = (),
        api_key: str | None = None,
        tls: "ssl.SSLContext | None" = None,
        port: int = 0,
        max_request_bytes: int | None = None,
        max_age: float = 3600,
        pace: float = 0,
        steering: Literal["finish", "interrupt", "unsupported"] = "finish",
        ping_interval: float | None = 20,
        ping_timeout: float = 20,
    ) -> None:
        if steering not in ("finish", "interrupt", "unsupported"):
            raise UsageError(f"steering={steering!r}: choose from finish, interrupt, unsupported")
        options = Options(api_key, max_request_bytes, max_age, pace, steering)
        self._core = Core(script, faults, handshakes, options)
        self._live: dict[Connection, None] = {}
        self._port, self._tls = port, tls
        self._pings = ping_interval, ping_timeout
        self._server: Server | None = None

    def __enter__(self) -> Self:
        from turnfold.testing.server.listener import Server
        from turnfold.testing.server.peer import Site

        if self._server:
            raise UsageError("this provider is already serving; enter it only once at a time")
        self._server = Server(Site(self._core, self._live, *self._pings), self._port, self._tls)
        self._port = self._server.port
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._server:
            self._server.stop()
            self._server = None
        # An assertion that failed in a script function should fail its test.
        if self._core.script.errors and (kind is None or issubclass(kind, Exception)):
            raise self._core.script.errors[0]

    @property
    def requests(self) -> list[Request]:
        """Every request so far, faulted and rejected ones too."""
        return self._core.requests

    @property
    def rejections(self) -> list[Rejection]:
        """The requests that were refused as invalid. An injected fault is not among them."""
        return self._core.rejections

    @property
    def handshakes(self) -> list[Handshake]:
        """Every WebSocket handshake so far, refused ones too."""
        return self._core.handshakes

    @property
    def port(self) -> int:
        """The port that is served."""
        if not self._port:
            raise UsageError("the provider has no address yet; use it in a `with` block")
        return self._port

    @property
    def url(self) -> str:
        """The Responses WebSocket."""
        return self.url_for("responses").replace("http", "ws", 1)

    @property
    def base_url(self) -> str:
        """The HTTP address up to `/v1`, as the `openai` SDK takes it."""
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}/v1"

    def url_for(self, dialect: DialectName) -> str:
        """The HTTP endpoint of a dialect."""
        return self.base_url + PATHS[_known(dialect)]

    def transport(
        self,
        dialect: DialectName = "responses",
        route: Route | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        pong_timeout: float = 60,
    ) -> MemoryTransport:
        """A transport to this provider in memory, which is deterministic under a mock clock.

        The route is "websocket" for Responses unless given, and "http" for the others. A dead
        peer is noticed after `pong_timeout` seconds.
        """
        routes: list[Route] = ["websocket", "http"] if _known(dialect) == "responses" else ["http"]
        if route not in (None, *routes):
            raise UsageError(f"route={route!r}: {dialect} is served over {' or '.join(routes)}")
        route = route or routes[0]
        return MemoryTransport(self._core, self._live, dialect, route, headers or {}, pong_timeout)

    def inject(self, *faults: Fault | None) -> None:
        """Add faults for later requests, behind any that are left."""
        self._core.add_faults(faults)

    def drop_connections(self, code: int | None = None, reason: str = "") -> None:
        """End every WebSocket and unfinished HTTP response, as `Drop` does. For any thread."""
        for connection in list(self._live):
            connection.drop(Drop(code=code, reason=reason))


def _known(dialect: DialectName) -> DialectName:
    if dialect not in PATHS:
        raise UsageError(f"dialect={dialect!r}: choose from {', '.join(PATHS)}")
    return dialect

"""`SimulatedProvider`, the object that tests set up and inspect."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self, get_args

from turnfold.engine.errors import UsageError
from turnfold.engine.settings import DialectName, Route
from turnfold.testing.dialects import APIS, SimulatedApi
from turnfold.testing.faults import Drop, Fault, HandshakeFault
from turnfold.testing.script import Rule, Script, ScriptCursor, checked, echo
from turnfold.testing.server.memory import MemoryTransport
from turnfold.testing.server.state import ProviderState, WarmUpMode
from turnfold.testing.server.steering import SteeringMode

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
        rules: Faults or steps that stand for every request that they match.
        api_key: The key to require, as a Bearer token, `x-api-key` or `api-key`.
        tls: A server context, for `wss://` and `https://`.
        port: The port to listen on. By default, any free one.
        max_request_bytes: A larger WebSocket message is answered by close code 1009.
        max_age: Seconds after which a socket's next request meets the age limit.
        pace: Seconds before each frame.
        steering: Whether a steered response runs to its finish, is interrupted after its
            current item, refuses the input, or never answers it.
        warm_ups: Whether a request that continues a warm-up sees its input, or has lost it.
        ping_interval: Seconds between the server's pings. None sends none.
        ping_timeout: Seconds without a pong before close code 1011.
    """

    def __init__(
        self,
        script: Script = echo,
        *,
        faults: Iterable[Fault | None] = (),
        handshakes: Iterable[HandshakeFault | None] = (),
        rules: Iterable[Rule] = (),
        api_key: str | None = None,
        tls: "ssl.SSLContext | None" = None,
        port: int = 0,
        max_request_bytes: int | None = None,
        max_age: float = 3600,
        pace: float = 0,
        steering: SteeringMode = "finish",
        warm_ups: WarmUpMode = "keep",
        ping_interval: float | None = 20,
        ping_timeout: float = 20,
    ) -> None:
        if steering not in (modes := get_args(SteeringMode)):
            raise UsageError(f"steering={steering!r}: choose from {', '.join(modes)}")
        if warm_ups not in (modes := get_args(WarmUpMode)):
            raise UsageError(f"warm_ups={warm_ups!r}: choose from {', '.join(modes)}")
        expected = "Refuse, Stall, Drop or None"
        self._state = ProviderState(
            ScriptCursor(script),
            _fault_queue(faults),
            deque(checked(handshakes, HandshakeFault | None, "handshakes", expected)),
            api_key=api_key,
            max_request_bytes=max_request_bytes,
            max_age=max_age,
            pace=pace,
            steering=steering,
            warm_ups=warm_ups,
            ping_interval=ping_interval,
            ping_timeout=ping_timeout,
        )
        self.set_rules(rules)
        self.requests = self._state.requests
        """Every request so far, including those that met a fault or were rejected."""
        self.rejections = self._state.rejections
        """The requests that were refused as invalid. An injected fault is not among them."""
        self.handshakes = self._state.handshakes
        """Every WebSocket handshake so far, including refused ones."""
        self._port, self._tls = port, tls
        self._server: Server | None = None

    def __enter__(self) -> Self:
        from turnfold.testing.server.listener import Server

        if self._server:
            raise UsageError("this provider is already serving; enter it only once at a time")
        self._server = Server(self._state, self._port, self._tls)
        self._port = self._server.port
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._server:
            self._server.stop()
            self._server = None
        # An assertion that failed in a script function should fail its test.
        if self._state.script.errors and (kind is None or issubclass(kind, Exception)):
            raise self._state.script.errors[0]

    @property
    def port(self) -> int:
        """The port that is served."""
        if not self._port:
            raise UsageError("the provider has no address yet; use it in a `with` block")
        return self._port

    @property
    def url(self) -> str:
        """The URL of the Responses WebSocket."""
        return self.url_for("responses").replace("http", "ws", 1)

    @property
    def base_url(self) -> str:
        """The HTTP address up to `/v1`, as the `openai` SDK takes it."""
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}/v1"

    def url_for(self, dialect: DialectName) -> str:
        """Returns the URL of a dialect's HTTP endpoint."""
        return self.base_url + _api(dialect).PATH

    def transport(
        self,
        dialect: DialectName = "responses",
        route: Route | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        pong_timeout: float = 60,
    ) -> MemoryTransport:
        """Returns an in-memory transport to this provider, deterministic under a mock clock.

        The route is "websocket" for Responses unless given, and "http" for the others. A dead
        peer is noticed after `pong_timeout` seconds.
        """
        routes = _api(dialect).ROUTES
        if route not in (None, *routes):
            raise UsageError(f"route={route!r}: {dialect} is served over {' or '.join(routes)}")
        return MemoryTransport(
            self._state, dialect, route or routes[0], headers or {}, pong_timeout
        )

    def inject(self, *faults: Fault | None) -> None:
        """Queues faults for later requests, after any that are still queued."""
        self._state.faults += _fault_queue(faults)

    def set_rules(self, rules: Iterable[Rule]) -> None:
        """Puts these rules in force for later requests, in place of any others."""
        self._state.script.set_rules(rules)

    def drop_connections(self, code: int | None = None, reason: str = "") -> None:
        """Ends every WebSocket and unfinished HTTP response like `Drop`. It is thread-safe."""
        for drop in list(self._state.open_connections.values()):
            drop(Drop(code=code, reason=reason))


def _fault_queue(faults: Iterable[Fault | None]) -> deque[Fault | None]:
    return deque(checked(faults, Fault | None, "faults", "a fault such as Drop(), or None"))


def _api(dialect: DialectName) -> SimulatedApi:
    if dialect not in APIS:
        raise UsageError(f"dialect={dialect!r}: choose from {', '.join(APIS)}")
    return APIS[dialect]

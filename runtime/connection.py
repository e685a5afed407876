"""A managed Responses socket, for hosts that have a loop of their own."""

import secrets
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from turnfold.driver.links import Links
from turnfold.driver.listeners import logger
from turnfold.driver.loop import Driver
from turnfold.driver.routes import Routes
from turnfold.driver.tool_tasks import ToolTasks
from turnfold.engine import standalone
from turnfold.engine.close import Close
from turnfold.engine.commands import Action, Dial
from turnfold.engine.connection import ConnectionState, Status
from turnfold.engine.errors import NotConnected, UsageError
from turnfold.engine.events import Event, Stopped, Woke
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import plain, sendable
from turnfold.engine.results import Failure
from turnfold.engine.settings import RetryPolicy, Settings
from turnfold.engine.standalone import Notice, StandaloneState
from turnfold.engine.updates import ConnectionChanged
from turnfold.errors import error_for
from turnfold.tasks import Tasks
from turnfold.transports import DEFAULT_URL, Endpoint, LinkClosed, Transport
from turnfold.transports.endpoint import ApiKey

N = TypeVar("N")

_DEFAULTS = Settings()


class _BareHost:
    """The driver's `Host` for a connection. Nothing is stored."""

    advance = staticmethod(standalone.advance)
    decide = staticmethod(standalone.decide)

    def __init__(self, settings: Settings, routes: Routes) -> None:
        self.driver: Driver[StandaloneState] = Driver(self)
        self.subscribers: list[tuple[type, Callable[[Any], object]]] = []
        self._settings = settings
        self._routes = routes

    async def load(self, links: Tasks, tools: ToolTasks) -> StandaloneState:
        self.links = Links(links, self.driver)
        return StandaloneState(self._settings, ConnectionState(seed=secrets.randbits(32)))

    def entry(self, event: Event, state: StandaloneState) -> None:
        pass

    async def append(self, entries: Sequence[None], state: StandaloneState, *, sync: bool) -> None:
        pass

    async def close(self, entries: Sequence[None], state: StandaloneState, *, sync: bool) -> None:
        await self._routes.aclose()

    def perform(self, action: Action) -> None:
        if isinstance(action, Dial):
            self.links.dial(self._routes("websocket"), action.intent.attempt)
        else:
            self.links.hang_up()

    def publish(self, seq: int, updates: Sequence[Notice]) -> None:
        for notice in updates:
            for kind, subscriber in tuple(self.subscribers):
                try:
                    if isinstance(notice, kind):
                        subscriber(notice)
                except Exception:
                    logger.exception("a subscriber raised")

    def abort(self, error: Exception) -> None:
        pass


class Connection:
    """A socket that reconnects. It sends what it is given, and never chains or resends."""

    def __init__(self, host: _BareHost) -> None:
        self._host = host
        self._driver = host.driver

    @property
    def state(self) -> ConnectionState:
        """The status, the attempt and retry counts, and the last close and failure."""
        return self._driver.state.connection

    @property
    def status(self) -> Status:
        """One of "idle", "connecting", "open", "reconnecting" and "closed"."""
        return self.state.status

    @property
    def is_open(self) -> bool:
        """Whether `send` would work now."""
        return self.status == "open"

    @property
    def last_close(self) -> Close | None:
        """How the last socket ended: its `code`, `reason`, and whether that is `retryable`."""
        return self.state.last_close

    @property
    def previous_response_id(self) -> str | None:
        """The id of the last completed response, on this socket or an earlier one."""
        return self._driver.state.previous_response_id

    def subscribe(self, subscriber: Callable[[Item], object]) -> Callable[[], None]:
        """Call `subscriber` with each of the server's events. Returns the undoing."""
        return self._subscribe(dict, subscriber)

    def on_error(self, subscriber: Callable[[Failure], object]) -> Callable[[], None]:
        """Hear of failed attempts, unreadable frames and the end of the retries."""
        return self._subscribe(Failure, subscriber)

    def on_change(self, subscriber: Callable[[ConnectionChanged], object]) -> Callable[[], None]:
        """Hear of each new status."""
        return self._subscribe(ConnectionChanged, subscriber)

    async def wait_open(self) -> None:
        """Wait for an open socket, dialling first if need be. Raises `TurnFailed` on giving up."""
        if self.status == "idle":
            self._driver.check()
            self._driver.submit(Woke())
        await self._driver.until(lambda state: state.connection.status in ("open", "closed"))
        if self.state.stopped:
            raise NotConnected("the connection was closed")
        if self.status == "closed" and self.state.last_failure:
            raise error_for(self.state.last_failure, in_session=False)

    async def send(self, event: Mapping[str, Any]) -> None:
        """Send one event as JSON. Raises `NotConnected` unless the socket is open."""
        if not isinstance(event, Mapping):
            raise UsageError(f"an event must be a dict, not {type(event).__name__}")
        text = sendable(plain(dict(event), "the event"))
        link = self._host.links.link(self.state.attempt) if self.is_open else None
        if link is None:
            raise NotConnected(f"cannot send: the connection is {self.status}; see wait_open()")
        try:
            await link.send(text)
        except LinkClosed:
            raise NotConnected("cannot send: the socket has just closed; see wait_open()") from None

    async def warm_up(self, model: str, **fields: Any) -> None:
        """Have the server load `instructions`, `tools` and any `input`, and generate nothing."""
        frame = {"type": "response.create", "generate": False, "model": model, "input": []}
        await self.send(frame | fields)

    def close(self) -> None:
        """Close for good, in any state."""
        if not self.state.stopped:
            self._driver.submit(Stopped())

    def _subscribe(self, kind: type[N], subscriber: Callable[[N], object]) -> Callable[[], None]:
        subscribers, entry = self._host.subscribers, (kind, subscriber)
        subscribers.append(entry)
        return lambda: subscribers.remove(entry) if entry in subscribers else None


@asynccontextmanager
async def open_connection(
    url: str = DEFAULT_URL,
    *,
    api_key: ApiKey | None = None,
    retry: RetryPolicy = _DEFAULTS.retry,
    connect_timeout: float | None = _DEFAULTS.connect_timeout,
    connect: bool = True,
    transport: Transport | None = None,
    **endpoint_options: Any,
) -> AsyncIterator[Connection]:
    """Open a managed socket, and begin the block once it is open.

    With `connect=False` the block begins first, so that subscribers miss nothing, and
    `wait_open` dials. Other keywords, such as `headers` and `tls`, are those of `Endpoint`.
    """
    target = transport or Endpoint(url, api_key, **endpoint_options)
    if target.route != "websocket":
        raise UsageError("open_connection needs a ws:// or wss:// URL; open_session speaks HTTP")
    settings = Settings(
        retry=retry, connect_timeout=connect_timeout, refreshable_key=callable(api_key)
    )
    host = _BareHost(settings, Routes(target))
    async with host.driver.running():
        connection = Connection(host)
        if connect:
            await connection.wait_open()
        yield connection

"""Standalone connections: managed Responses sockets, for hosts with their own agent loop."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from turnfold.driver.listeners import subscribe
from turnfold.driver.standalone import StandaloneDriver
from turnfold.engine.close import Close
from turnfold.engine.errors import NotConnected, UsageError
from turnfold.engine.events import Stopped, Woke
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import plain, sendable
from turnfold.engine.results import Failure
from turnfold.engine.settings import RetryPolicy, Settings
from turnfold.engine.state.connection import ConnectionState, Status
from turnfold.engine.updates import ConnectionChanged
from turnfold.errors import error_for
from turnfold.options.keywords import check_connection_keywords
from turnfold.transports import DEFAULT_URL, Endpoint, LinkClosed, Transport
from turnfold.transports.endpoint import ApiKey
from turnfold.transports.secrets.fields import scrubber_for, withhold_request

_DEFAULTS = Settings()


class Connection:
    """A socket that reconnects. It sends what it is given, and never chains or resends."""

    def __init__(self, driver: StandaloneDriver) -> None:
        self._driver = driver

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
        """Calls `subscriber` with each server event. Returns a function that unsubscribes."""
        return subscribe(self._driver.subscribers, (dict, subscriber))

    def on_error(self, subscriber: Callable[[Failure], object]) -> Callable[[], None]:
        """Subscribes to failed attempts, unreadable frames and the end of the retries."""
        return subscribe(self._driver.subscribers, (Failure, subscriber))

    def on_change(self, subscriber: Callable[[ConnectionChanged], object]) -> Callable[[], None]:
        """Subscribes to changes of status."""
        return subscribe(self._driver.subscribers, (ConnectionChanged, subscriber))

    async def wait_open(self) -> None:
        """Waits for an open socket, dialling if need be. Raises `TurnFailed` on giving up."""
        if self.status == "idle":
            self._driver.check()
            self._driver.submit(Woke())
        await self._driver.until(lambda state: state.connection.status in ("open", "closed"))
        if self.state.stopped:
            raise NotConnected("the connection was closed")
        if self.status == "closed" and self.state.last_failure:
            raise error_for(self.state.last_failure, in_session=False)

    async def send(self, event: Mapping[str, Any]) -> None:
        """Sends one event as JSON. Raises `NotConnected` unless the socket is open."""
        if not isinstance(event, Mapping):
            raise UsageError(f"an event must be a dict, not {type(event).__name__}")
        event = plain(dict(event), "the event")
        link = self._driver.open_link()
        if link is None:
            raise NotConnected(f"cannot send: the connection is {self.status}; see wait_open()")
        if secrets := withhold_request(event)[1]:
            self._driver.scrubber = scrubber_for(secrets)
        try:
            await link.send(sendable(event))
        except LinkClosed:
            raise NotConnected("cannot send: the socket has just closed; see wait_open()") from None

    async def warm_up(self, model: str, **fields: Any) -> None:
        """Has the server load `instructions`, `tools` and any `input`, and generate nothing."""
        frame = {"type": "response.create", "generate": False, "model": model, "input": []}
        await self.send(frame | fields)

    def close(self) -> None:
        """Closes for good, in any state."""
        if not self.state.stopped:
            self._driver.submit(Stopped())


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
    """Opens a standalone connection, and begins the block once it is open.

    With `connect=False` the block begins first, so that subscribers miss nothing, and
    `wait_open` dials. Other keywords, such as `headers` and `tls`, are those of `Endpoint`.
    """
    check_connection_keywords(endpoint_options)
    target = transport or Endpoint(url, api_key, **endpoint_options)
    if target.route != "websocket":
        raise UsageError("open_connection needs a ws:// or wss:// URL; open_session speaks HTTP")
    settings = Settings(
        retry=retry, connect_timeout=connect_timeout, refreshable_key=callable(api_key)
    )
    driver = StandaloneDriver(settings, target)
    async with driver.running():
        connection = Connection(driver)
        if connect:
            await connection.wait_open()
        yield connection

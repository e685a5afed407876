"""The simulated provider as a transport: no socket, no thread, and only the event loop's clock."""

import math
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

import anyio
import anyio.from_thread
import anyio.lowlevel

from turnfold.engine.close import HINT_HEADERS, Close
from turnfold.engine.settings import DialectName
from turnfold.testing.faults import DeadPeer, Drop, Refuse, Stall
from turnfold.testing.request import Handshake, Route
from turnfold.testing.server.channel import Connection
from turnfold.testing.server.core import PATHS, Core
from turnfold.transports.protocol import LinkClosed


class MemoryTransport:
    """What `SimulatedProvider.transport` returns."""

    def __init__(
        self,
        core: Core,
        live: dict[Connection, None],
        dialect: DialectName,
        route: Route,
        headers: Mapping[str, str],
        pong_timeout: float,
    ) -> None:
        self.dialect = dialect
        self.route = route
        self._core = core
        self._live = live
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._pong_timeout = pong_timeout if route == "websocket" else math.inf

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["_Link"]:
        """Open a link, unless a handshake fault says otherwise."""
        await anyio.lowlevel.checkpoint()
        core = self._core
        number, path = next(core.connection_numbers), f"/v1{PATHS[self.dialect]}"
        via = Handshake(number, self.route, self.dialect, path, self._headers)
        fault = core.greet(via) if self.route == "websocket" else None
        if isinstance(fault, Stall):
            await anyio.sleep(math.inf if fault.seconds is None else fault.seconds)
        if refused := fault if isinstance(fault, Refuse) else core.authorize(via):
            raise LinkClosed(_close(refused))
        link = _Link(core, via, self._pong_timeout)
        if isinstance(fault, Drop):
            link.connection.drop(fault)
        self._live[link.connection] = None
        try:
            yield link
        finally:
            del self._live[link.connection]

    async def aclose(self) -> None:
        """Nothing outlives a link."""


class _Link:
    def __init__(self, core: Core, via: Handshake, pong_timeout: float) -> None:
        self.connection = Connection(core, via, anyio.current_time(), self._wake)
        self._pong_timeout = pong_timeout
        self._found_dead_at = math.inf
        self._frames: list[str] = []
        self._sleep: anyio.CancelScope | None = None
        self._thread = threading.get_ident()
        self._token = anyio.lowlevel.current_token()

    async def send(self, text: str) -> None:
        await anyio.lowlevel.checkpoint()
        if isinstance(ending := self.connection.ending, Drop | Refuse):
            raise LinkClosed(_close(ending))
        self.connection.receive(text, now := anyio.current_time())
        self._poll(now)
        self._wake()

    async def receive(self) -> Sequence[str]:
        await anyio.lowlevel.checkpoint()
        while True:
            self._poll(now := anyio.current_time())
            if self._frames:
                frames, self._frames = self._frames, []
                return frames
            if isinstance(ending := self.connection.ending, Drop | Refuse):
                raise LinkClosed(_close(ending))
            if now >= self._found_dead_at:
                raise LinkClosed(Close(reason="no pong came", cause="pong_timeout"))
            deadline = min(self.connection.wake_at, self._found_dead_at)
            with anyio.CancelScope(deadline=deadline) as self._sleep:
                await anyio.sleep_forever()

    def _poll(self, now: float) -> None:
        for data, _ in self.connection.poll(now):
            self._frames.append(data if isinstance(data, str) else data.decode(errors="replace"))
        if isinstance(self.connection.ending, DeadPeer):
            self._found_dead_at = min(self._found_dead_at, now + self._pong_timeout)

    def _wake(self) -> None:
        if threading.get_ident() != self._thread:
            anyio.from_thread.run_sync(self._wake, token=self._token)
        elif self._sleep:
            self._sleep.cancel()


def _close(ending: Drop | Refuse) -> Close:
    if isinstance(ending, Refuse):
        headers = ending.headers
        hints = tuple((name, headers[name]) for name in HINT_HEADERS if name in headers)
        return Close(status=ending.status, body=ending.body, hints=hints)
    if ending.code in (None, 1006):
        return Close(reason="connection reset", cause="network")
    return Close(ending.code or 1006, ending.reason)

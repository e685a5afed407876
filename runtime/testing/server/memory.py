"""Serves the simulated provider as a transport, with no socket or thread, on the loop's clock."""

import math
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing

import anyio
import anyio.from_thread
import anyio.lowlevel

from turnfold.engine.close import HINT_HEADERS, Close
from turnfold.engine.settings import DialectName, Route
from turnfold.testing.dialects import APIS
from turnfold.testing.faults import DeadPeer, Drop, Refuse, Stall
from turnfold.testing.request import Handshake
from turnfold.testing.server.responder import END_OF_BODY, Responder
from turnfold.testing.server.state import ProviderState
from turnfold.transports.protocol import LinkClosed
from turnfold.transports.sse import frame_of


class MemoryTransport:
    """Connects a session to a simulated provider. `SimulatedProvider.transport` makes one."""

    def __init__(
        self,
        state: ProviderState,
        dialect: DialectName,
        route: Route,
        headers: Mapping[str, str],
        pong_timeout: float,
    ) -> None:
        self.dialect = dialect
        self.route = route
        self._state = state
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._pong_timeout = pong_timeout if route == "websocket" else math.inf

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["_MemoryLink"]:
        """Opens a link, unless a handshake fault or a wrong key prevents it."""
        await anyio.lowlevel.checkpoint()
        state = self._state
        number, path = next(state.connection_numbers), f"/v1{APIS[self.dialect].PATH}"
        via = Handshake(number, self.route, self.dialect, path, self._headers)
        fault = state.greet(via)
        if isinstance(fault, Stall):
            await anyio.sleep(fault.duration)
        elif isinstance(fault, Refuse):
            raise LinkClosed(_as_close(fault))
        link = _MemoryLink(state, via, self._pong_timeout)
        with closing(link.responder):
            if isinstance(fault, Drop):
                link.responder.drop(fault)
            yield link

    async def aclose(self) -> None:
        """Does nothing, since this transport holds nothing between links."""


class _MemoryLink:
    def __init__(self, state: ProviderState, via: Handshake, pong_timeout: float) -> None:
        self.responder = Responder(state, via, anyio.current_time(), self._wake)
        self._pong_timeout = pong_timeout
        self._found_dead_at = math.inf
        self._frames: list[str] = []
        self._alive = False
        self._sleep: anyio.CancelScope | None = None
        self._thread = threading.get_ident()
        self._token = anyio.lowlevel.current_token()

    async def send(self, text: str) -> None:
        await anyio.lowlevel.checkpoint()
        if isinstance(ending := self.responder.ending, Drop | Refuse):
            raise LinkClosed(_as_close(ending))
        self.responder.receive(text, now := anyio.current_time())
        self._poll(now)
        self._wake()

    async def receive(self) -> Sequence[str]:
        await anyio.lowlevel.checkpoint()
        while True:
            self._poll(now := anyio.current_time())
            if self._frames or self._alive:
                frames, self._frames, self._alive = self._frames, [], False
                return frames
            if isinstance(ending := self.responder.ending, Drop | Refuse):
                raise LinkClosed(_as_close(ending))
            if now >= self._found_dead_at:
                raise LinkClosed(Close(reason="no pong came", cause="pong_timeout"))
            deadline = min(self.responder.wake_at, self._found_dead_at)
            with anyio.CancelScope(deadline=deadline) as self._sleep:
                await anyio.sleep_forever()

    def _poll(self, now: float) -> None:
        # Over HTTP, a session gets what `HttpTransport` would make of the same response.
        http = self.responder.via.route == "http"
        for data, event, field in self.responder.poll(now):
            text = data if isinstance(data, str) else data.decode(errors="replace")
            self._alive = True
            if not http:
                self._frames.append(text)
            elif field == "data":
                self._frames.append(frame_of(event or "message", text))
            elif field == "error":
                self._frames.append(frame_of(field, text))
        match self.responder.ending:
            case Refuse(status=200, body=body) if body.startswith(("{", "[")):
                self._frames.append(body)
                self.responder.ending = END_OF_BODY
        if isinstance(self.responder.ending, DeadPeer):
            self._found_dead_at = min(self._found_dead_at, now + self._pong_timeout)

    def _wake(self) -> None:
        if threading.get_ident() != self._thread:
            anyio.from_thread.run_sync(self._wake, token=self._token)
        elif self._sleep:
            self._sleep.cancel()


def _as_close(ending: Drop | Refuse) -> Close:
    if isinstance(ending, Refuse):
        headers = ending.headers
        hints = tuple((name, headers[name]) for name in HINT_HEADERS if name in headers)
        return Close(status=ending.status, body=ending.body, hints=hints)
    if ending.code is None or ending.code == 1006:
        return Close(reason="connection reset", cause="network")
    return Close(ending.code, ending.reason)

"""WebSocket framing by trio-websocket.

Its public API is slow on bursts, drops queued messages when a later one is too large, and logs
close reasons. So this subclass overrides private members, and the dependency is pinned.
"""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, cast

from anyio.abc import ByteStream
from trio_websocket import WebSocketConnection
from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Ping, TextMessage

from turnfold.engine.close import Close
from turnfold.transports.failures import BAD_FRAME, too_large
from turnfold.transports.protocol import LinkClosed


class TrioFraming(WebSocketConnection):
    """The `Framing` used under trio. The library's reading loop runs once for each `feed`."""

    def __init__(self, stream: ByteStream, deliver: Callable[[str], None], limit: int) -> None:
        # A bare Connection is the part of a WSConnection that works after the handshake.
        self._protocol = Connection(ConnectionType.CLIENT)
        super().__init__(cast(Any, _NoInput()), cast(Any, self._protocol), host="", path="")
        self._initial_request = None  # the handshake is already made
        self._send_channel = cast(Any, nullcontext())  # the library's queue goes unused
        self._output = stream
        self._deliver = deliver
        self._limit = limit
        self._partial = bytearray()

    async def feed(self, data: bytes) -> None:
        """Delivers completed messages and answers pings. Raises `LinkClosed` at the end."""
        self._protocol.receive_data(data)
        with suppress(_NeedsInput):
            await self._reader_task()

    async def write_text(self, text: str) -> None:
        """Queues a message."""
        await self._send(TextMessage(text))

    async def write_ping(self) -> None:
        """Queues a ping."""
        await self._send(Ping())

    async def write_close(self, code: int) -> None:
        """Queues a close frame, unless one has been sent."""
        await self._send(CloseConnection(code))

    async def _send(self, event: Event) -> None:
        # The stream queues whole writes in order, so the library's lock would only add waits.
        if self._protocol.state is ConnectionState.OPEN:
            await self._output.send(self._protocol.send(event))

    async def _handle_message_event(self, event: BytesMessage | TextMessage) -> None:
        self._partial += event.data.encode() if isinstance(event.data, str) else event.data
        if len(self._partial) > self._limit:
            raise LinkClosed(too_large(self._limit))
        if event.message_finished:
            self._deliver(self._partial.decode(errors="replace"))
            self._partial.clear()

    async def _handle_close_connection_event(self, event: CloseConnection) -> None:
        if self._protocol.state is not ConnectionState.REMOTE_CLOSING:
            raise LinkClosed(BAD_FRAME)  # wsproto reports what it cannot parse as a close
        await self._output.send(self._protocol.send(event.response()))
        raise LinkClosed(Close(int(event.code), event.reason or ""))


class _NeedsInput(Exception):
    """Ends the library's reading loop once it has handled all that it was fed."""


class _NoInput:
    """Stands in for the stream that the library would read from."""

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        raise _NeedsInput

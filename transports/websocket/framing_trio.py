"""WebSocket framing by trio-websocket.

Its public queue costs two checkpoints a message, drops what is queued when a message is too large,
and logs close reasons. So this subclass takes over those handlers, and the dependency is pinned.
Its reading loop runs once for each `feed`, so that it needs no task of its own.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, cast

import trio
from anyio.abc import ByteStream
from trio_websocket import WebSocketConnection
from wsproto import WSConnection
from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Ping, TextMessage
from wsproto.utilities import LocalProtocolError

from turnfold.engine.close import Close
from turnfold.transports.failures import BAD_FRAME, ENDED, too_large
from turnfold.transports.protocol import LinkClosed


class TrioFraming(WebSocketConnection):
    """The `Framing` used under trio."""

    def __init__(self, stream: ByteStream, deliver: Callable[[str], None], limit: int) -> None:
        # A bare Connection is the part of a WSConnection that works after the handshake.
        upgraded = cast(WSConnection, Connection(ConnectionType.CLIENT))
        super().__init__(_TrioStream(stream), upgraded, host="", path="", max_message_size=limit)
        self._initial_request = None
        self._send_channel = cast(Any, nullcontext())  # the queue, which nothing enters
        self._deliver = deliver

    async def feed(self, data: bytes) -> None:
        """Deliver the messages that `data` completes, and answer pings. May raise `LinkClosed`."""
        self._wsproto.receive_data(data)
        try:
            await self._reader_task()
        except _Hungry:
            return
        except LocalProtocolError:  # a ping came after our close frame
            raise LinkClosed(ENDED) from None

    async def write_text(self, text: str) -> None:
        """Queue a message."""
        await self._write(TextMessage(text))

    async def write_ping(self) -> None:
        """Queue a ping."""
        await self._write(Ping())

    async def write_close(self, code: int) -> None:
        """Queue a close frame, unless one has been sent."""
        await self._write(CloseConnection(code))

    async def _write(self, event: TextMessage | Ping | CloseConnection) -> None:
        if self._wsproto.state is ConnectionState.OPEN:
            await self._send(event)

    async def _send(self, event: Event) -> None:
        # The stream queues whole writes in order, so the library's lock would only add waits.
        await self._stream.send_all(self._wsproto.send(event))

    async def _handle_message_event(self, event: BytesMessage | TextMessage) -> None:
        data = event.data
        self._message_size += len(data.encode() if isinstance(data, str) else data)
        if self._message_size > self._max_message_size:
            raise LinkClosed(too_large(self._max_message_size))
        parts: list[Any] = self._message_parts
        parts.append(data)
        if event.message_finished:
            is_text = isinstance(data, str)
            self._deliver("".join(parts) if is_text else b"".join(parts).decode(errors="replace"))
            self._message_size = 0
            parts.clear()

    async def _handle_close_connection_event(self, event: CloseConnection) -> None:
        if self._wsproto.state is not ConnectionState.REMOTE_CLOSING:
            raise LinkClosed(BAD_FRAME)  # wsproto reports what it cannot parse as a close
        await self._send(event.response())
        raise LinkClosed(Close(int(event.code), event.reason or ""))


class _Hungry(Exception):
    """Ends the library's reading loop once it has handled all that it was fed."""


class _TrioStream(trio.abc.Stream):
    """Our stream under trio's names. Its errors pass through the library untouched."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        raise _Hungry

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send(bytes(data))

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await self._stream.aclose()

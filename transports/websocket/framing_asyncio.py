"""WebSocket framing by websockets, through its I/O-free core, which takes a whole read at once."""

import logging
from collections.abc import Callable

from anyio.abc import ByteStream
from websockets.exceptions import PayloadTooBig
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side, State

from turnfold.engine.close import Close
from turnfold.transports.failures import BAD_FRAME, too_large
from turnfold.transports.protocol import LinkClosed

# The library's debug log quotes frames and close reasons, which may echo a key.
_SILENT = logging.Logger("turnfold.websockets", logging.CRITICAL)


class AsyncioFraming:
    """The `Framing` used under asyncio."""

    def __init__(self, stream: ByteStream, deliver: Callable[[str], None], limit: int) -> None:
        self._stream = stream
        self._deliver = deliver
        self._limit = limit
        self._parts: list[Frame] = []
        self._protocol = Protocol(Side.CLIENT, max_size=limit, logger=_SILENT)

    async def feed(self, data: bytes) -> None:
        """Delivers completed messages and answers pings. Raises `LinkClosed` at the end."""
        protocol = self._protocol
        protocol.receive_data(data)
        try:
            self._deliver_messages()
        except UnicodeDecodeError:
            raise LinkClosed(BAD_FRAME) from None
        await self._flush()
        if protocol.close_rcvd is not None:
            raise LinkClosed(Close(int(protocol.close_rcvd.code), protocol.close_rcvd.reason))
        if protocol.parser_exc is not None:
            oversized = isinstance(protocol.parser_exc, PayloadTooBig)
            raise LinkClosed(too_large(self._limit) if oversized else BAD_FRAME)

    async def write_text(self, text: str) -> None:
        """Queues a message."""
        if self._protocol.state is State.OPEN:
            self._protocol.send_text(text.encode())
            await self._flush()

    async def write_ping(self) -> None:
        """Queues a ping."""
        self._protocol.send_ping(b"")
        await self._flush()

    async def write_close(self, code: int) -> None:
        """Queues a close frame, unless one has been sent."""
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(code)
            await self._flush()

    def _deliver_messages(self) -> None:
        for frame in self._protocol.events_received():
            assert isinstance(frame, Frame)
            if frame.opcode is Opcode.TEXT and frame.fin:
                self._deliver(str(frame.data, "utf-8"))
            elif frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                self._parts.append(frame)
                if frame.fin:
                    parts, self._parts = self._parts, []
                    errors = "strict" if parts[0].opcode is Opcode.TEXT else "replace"
                    self._deliver(b"".join(part.data for part in parts).decode(errors=errors))

    async def _flush(self) -> None:
        for data in self._protocol.data_to_send():
            await self._stream.send(data)

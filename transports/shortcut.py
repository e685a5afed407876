"""A short cut past the WebSocket libraries for the one kind of frame that comes by the thousand."""

from collections.abc import Callable

from anyio.abc import ByteStream

# From RFC 6455. The first byte holds the "final" bit and the opcode, the second the length.
_FINAL, _CONTROL, _WHOLE_TEXT = 0x80, 0x08, 0x81
_LENGTH_IN_2_BYTES, _LENGTH_IN_8_BYTES = 126, 127


class Shortcut:
    """Delivers whole text frames under 64 KiB itself, several times as fast as a library.

    Every other frame, valid or not, is left to the library, which reads it from here. It gets one
    frame at a time and handles that before asking for more, so messages stay in order.
    """

    def __init__(
        self, stream: ByteStream, early: bytes, deliver: Callable[[str], None], limit: int
    ) -> None:
        self.send = stream.send
        self.aclose = stream.aclose
        self.deliver = deliver
        self.limit = limit
        self._stream = stream
        self._buffer = early
        self._position = 0
        self._owed = 0  # bytes still to come of the frame that the library is being given
        self._amid_fragments = False

    async def receive(self) -> bytes:
        """Wait for bytes that the library must see, delivering the frames in front of them."""
        while True:
            if not self._owed:
                self._owed = self._deliver_plain_frames()
            if self._owed and self._position < len(self._buffer):
                piece = self._buffer[self._position : self._position + self._owed]
                self._position += len(piece)
                self._owed -= len(piece)
                return piece
            self._buffer, self._position = self._buffer[self._position :], 0
            self._buffer += await self._stream.receive()

    def _deliver_plain_frames(self) -> int:
        """Return the size of the first other frame, or 0 if the bytes ran out before one."""
        buffer, available = self._buffer, len(self._buffer)
        longest = -1 if self._amid_fragments else min(self.limit, 0xFFFF)
        while (start := self._position + 2) <= available:
            kind, length = buffer[start - 2], buffer[start - 1]
            if length > _LENGTH_IN_8_BYTES:
                return available - self._position  # masked, which the library will refuse
            if length >= _LENGTH_IN_2_BYTES:
                width = 2 if length == _LENGTH_IN_2_BYTES else 8
                length = int.from_bytes(buffer[start : start + width])
                start += width
                if start > available:
                    break
            end = start + length
            if kind != _WHOLE_TEXT or length > longest:
                if not kind & _CONTROL:
                    self._amid_fragments = not kind & _FINAL
                return end - self._position
            if end > available:
                break
            try:
                self.deliver(buffer[start:end].decode())
            except UnicodeDecodeError:
                return end - self._position
            self._position = end
        return 0

"""Server-sent events: from the chunks of a body to the data of each event."""

from codecs import BOM_UTF8
from collections.abc import Callable

from turnfold.transports.failures import too_large
from turnfold.transports.protocol import LinkClosed

_FIELD_ROOM = len(BOM_UTF8 + b"data: ")


class EventParser:
    """Delivers each event's data. Every API repeats an event's name there, so names are skipped."""

    def __init__(self, deliver: Callable[[str], None], limit: int) -> None:
        self._deliver = deliver
        self._limit = limit
        self._unfinished_line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._at_start = True
        self._after_cr = False

    def feed(self, chunk: bytes) -> None:
        """Take the next bytes of the body."""
        for line in self._finished_lines(chunk):
            if not line:
                self.finish()
            elif line.startswith(b"data:") or line == b"data":
                value = line[6:] if line.startswith(b"data: ") else line[5:]
                self._data.append(value)
                self._size += len(value) + 1
                if self._size - 1 > self._limit:
                    raise LinkClosed(too_large(self._limit))
        if self._size + len(self._unfinished_line) > self._limit + _FIELD_ROOM:
            raise LinkClosed(too_large(self._limit))

    def finish(self) -> None:
        """End the current event, as a blank line does."""
        if self._data:
            self._deliver(b"\n".join(self._data).decode(errors="replace"))
            self._data.clear()
            self._size = 0

    def _finished_lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        # Unlike text, bytes split only at CR, LF and CRLF, which is the rule of the format.
        lines = chunk.splitlines()
        if self._after_cr and chunk.startswith(b"\n"):
            del lines[0]
        self._after_cr = chunk.endswith(b"\r")
        rest = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
        if lines and self._unfinished_line:
            lines[0] = b"".join((self._unfinished_line, lines[0]))
            self._unfinished_line.clear()
        if lines and self._at_start:
            lines[0] = lines[0].removeprefix(BOM_UTF8)
            self._at_start = False
        self._unfinished_line += rest
        return lines

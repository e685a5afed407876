"""Reads the body of an accepted HTTP request as frames: server-sent events, or one JSON text."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import suppress

import httpx2

from turnfold.engine.close import Close
from turnfold.engine.events import Form
from turnfold.engine.history.jsontext import dump, parse
from turnfold.transports.failures import MAX_BODY, read_start, too_large
from turnfold.transports.protocol import LinkClosed

# A byte order mark, blank lines and comments, which a server may send while a request is queued.
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf|\s|:[^\r\n]*+[\r\n])*+")
_JSON_START = re.compile(_PREAMBLE.pattern + rb"[{\[]")
_EVENT_START = re.compile(rb"(data|error|event|id|retry)?(:|[\r\n]|\Z)")
_ERROR_LINE = re.compile(rb"(?<=[\r\n])error:")
_ERROR_LINE_BEGUN = re.compile(rb"(?<=[\r\n])(e|er|err|erro|error)\Z")
_QUOTED_LENGTH = 300
_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_ANY_REQUEST = httpx2.Request("POST", "/")


class Body:
    """A response's body, whose kind is told by how it begins: servers often mislabel it.

    `on_life` is called whenever bytes arrive, whether or not they make a frame.
    """

    def __init__(
        self, chunks: AsyncIterator[bytes], status: int, limit: int, on_life: Callable[[], None]
    ) -> None:
        self._chunks = chunks
        self._status = status
        self._limit = limit
        self._on_life = on_life
        self._start = b""

    async def frames(self, *, labelled_as_events: bool) -> AsyncGenerator[str]:
        """Yields each frame. Raises `LinkClosed` if the body is too large or of another kind."""
        await self._skip_preamble()
        if self._start.startswith((b"{", b"[")):
            yield await self._whole_json()
            return
        is_events = bool(_EVENT_START.match(self._start))
        if not (is_events or labelled_as_events):
            raise self._unreadable(await read_start(self._content()))
        try:
            async for event in _events(self._content(), self._limit):
                is_events = True
                if frame := frame_of(event.event, event.data):
                    yield frame
        except httpx2.SSEError:
            raise LinkClosed(too_large(self._limit)) from None
        if not is_events:
            raise self._unreadable(self._start)

    async def _skip_preamble(self) -> None:
        """Reads until `_start` has enough of the content to tell its kind."""
        async for chunk in self._chunks:
            self._on_life()
            self._start = _PREAMBLE.sub(b"", self._start + chunk, 1)
            if len(self._start) >= (MAX_BODY if self._start.startswith(b":") else len("retry:")):
                return

    async def _content(self) -> AsyncGenerator[bytes]:
        yield self._start
        async for chunk in self._chunks:
            self._on_life()
            if len(self._start) < MAX_BODY:
                self._start += chunk
            yield chunk

    async def _whole_json(self) -> str:
        data = bytearray()
        async for chunk in self._content():
            data += chunk
            if len(data) > self._limit:
                raise LinkClosed(too_large(self._limit))
        text = data.decode(errors="replace").rstrip()
        with suppress(ValueError):
            parse(text)
            return text
        raise self._unreadable(self._start)

    def _unreadable(self, start: bytes) -> LinkClosed:
        quoted = " ".join(start[:MAX_BODY].decode(errors="replace").split())[:_QUOTED_LENGTH]
        reason = f"the answer is neither an event stream nor JSON. It begins: {quoted}"
        return LinkClosed(Close(reason=reason, status=self._status))


class Splitter:
    """Reads a body as `Body` does, but is fed, and also gives the bytes that its frames came in."""

    def __init__(self) -> None:
        self.form: Form | None = None
        self.is_foreign = False
        """Whether the body begins as neither events nor JSON."""
        self._rest = bytearray()

    def feed(self, chunk: bytes | None) -> tuple[bytes, list[str]]:
        """Returns the bytes that are now whole, and their frames. `None` is the body's end."""
        searched = max(len(self._rest) - 2, 0)
        self._rest += chunk or b""
        if self.form is None and _JSON_START.match(self._rest):
            self.form = "json"
        if self.form == "json" and chunk is not None:
            return b"", []
        found = ((self._rest.rfind(blank, searched), len(blank)) for blank in _BLANK_LINES)
        end = max((at + size for at, size in found if at >= 0), default=0)
        whole = bytes(self._rest if chunk is None else self._rest[:end])
        del self._rest[: len(whole)]
        content = _PREAMBLE.sub(b"", whole, 1)
        if self.form == "json":
            return whole, [content.decode(errors="replace").rstrip()]
        if not content:
            return whole, []
        frames = list(self._frames(content))
        self.is_foreign = not self.form and (self.is_foreign or not _EVENT_START.match(content))
        return whole, frames

    def _frames(self, content: bytes) -> Iterator[str]:
        text = _ERROR_LINE.sub(b"event: error\ndata:", b"\n" + content + b"\r\n")
        for event in _event_source(text, None):
            if frame := frame_of(event.event, event.data):
                self.form = self.form or ("events" if event.event == "message" else "named_events")
                yield frame


def _events(body: AsyncIterator[bytes], limit: int) -> httpx2.EventSource:
    return _event_source(_standard(body), limit + len("data: "))


def _event_source(body: bytes | AsyncIterator[bytes], limit: int | None) -> httpx2.EventSource:
    headers = {"Content-Type": "text/event-stream"}
    response = httpx2.Response(200, headers=headers, content=body, request=_ANY_REQUEST)
    return httpx2.EventSource(response, max_event_size=limit)


async def _standard(body: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    """Yields the stream with each `error:` line as an event, since a decoder would drop it."""
    behind = b"\n"  # the last byte that was passed on, and any that were held back after it
    async for chunk in body:
        text = behind + chunk
        if b"error:" in text:
            text = _ERROR_LINE.sub(b"event: error\ndata:", text)
        begun = _ERROR_LINE_BEGUN.search(text, len(text) - len("error"))
        end = begun.start() if begun else len(text)
        behind = text[end - 1 :]
        yield text[1:end]
    yield b"\r\n"  # some servers leave out the last blank line


def frame_of(name: str, data: str) -> str:
    """Returns an event's data, with the event's name as its "type" if it would be lost."""
    if name == "message" or (name != "error" and data.startswith('{"type"')):
        return data
    value = None
    with suppress(ValueError):
        value = parse(data)
    if not isinstance(value, dict):
        return dump({"type": name, "error": {"message": data}}) if name == "error" else data
    kind = value.get("type")
    if name == "error" and not (value.get("error") or str(kind).startswith(("error", "response."))):
        # The data is the error itself, and any "type" in it is the error's own.
        return f'{{"type":"error","error":{data}}}'
    return data if kind else dump({**value, "type": name})

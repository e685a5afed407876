"""The pictures that a page shows."""

from collections import deque
from collections.abc import Iterator

from attrs import Factory, define

from turnfold.engine import events
from turnfold.engine.dialects import dialect_named
from turnfold.engine.history.messages import ImagePart
from turnfold.engine.inspection.moments import Moment

ROOM = 8_000_000
"""The characters of base64 that a page has room for."""

_SHOWN = tuple(f"data:image/{kind};base64," for kind in ("png", "jpeg", "gif", "webp"))


@define
class Album:
    """The latest pictures that fit a page, each as its event's number and its `data:` URL."""

    kept: deque[tuple[int, str]] = Factory(deque)
    seen: int = 0
    _size: int = 0

    def add(self, moment: Moment) -> None:
        """Takes the pictures of an input or a tool's result, and drops the oldest to make room."""
        for url in _urls(moment):
            self.seen += 1
            if url.startswith(_SHOWN) and len(url) <= ROOM:
                self.kept.append((moment.after.seq, url))
                self._size += len(url)
            while self._size > ROOM:
                self._size -= len(self.kept.popleft()[1])


def _urls(moment: Moment) -> Iterator[str]:
    match moment.event:
        case events.ToolFinished(result=result):
            yield from (image.data_url for image in result.images)
        case events.InputAdded(items):
            for message in dialect_named(moment.after.settings.dialect).to_messages(items):
                yield from (part.url for part in message.parts if isinstance(part, ImagePart))

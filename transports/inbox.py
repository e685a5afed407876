"""The queue of received frames that both kinds of link use."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

import anyio.lowlevel

from turnfold.engine.close import Close
from turnfold.transports.failures import FAILURES, describe
from turnfold.transports.protocol import LinkClosed
from turnfold.transports.secrets.scrubber import Scrubber

HUNG_UP = Close(1000, "the link was closed from this side", "local")


class Inbox:
    """Holds a link's frames until `receive` takes them, and then the reason that it ended."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self.frames: list[str] = []
        self.alive = False
        """Whether the server has sent anything, if only a comment, since the last `take`."""
        self._close: Close | None = None

    def end(self, close: Close) -> None:
        """Records how the link ended. Only the first call counts: later ones are its effects."""
        if self._close is None:
            self._close = self._scrubber.close(close)

    @contextmanager
    def ending_on_failure(self) -> Iterator[None]:
        """Ends the link if the block's network I/O fails, and swallows the unscrubbed error."""
        try:
            with self._scrubber.filtering_logs():
                yield
        except FAILURES as error:
            self.end(describe(error))

    def raise_if_ended(self) -> None:
        """Raises `LinkClosed` if the link has ended."""
        if self._close is not None:
            raise LinkClosed(self._close)

    async def take(self, wait_for_more: Callable[[], Awaitable[None]]) -> Sequence[str]:
        """Waits for a sign of life, and returns any frames. After the last, raises `LinkClosed`."""
        if self.frames or self.alive or self._close:
            await anyio.lowlevel.checkpoint()
        while not (self.frames or self.alive or self._close):
            await wait_for_more()
        self.alive = False
        if not self.frames:
            self.raise_if_ended()
        batch = self.frames.copy()
        self.frames.clear()
        return self._scrubber.frames(batch)


def encodable(request: str) -> str:
    """Returns the request with JSON escapes for lone surrogates, which UTF-8 cannot carry."""
    return request if request.isascii() else request.encode(errors="backslashreplace").decode()

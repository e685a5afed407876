"""What every link shares: the frames that it has read."""

from collections.abc import Iterator
from contextlib import contextmanager

from turnfold.engine.close import Close
from turnfold.transports.failures import FAILURES, describe
from turnfold.transports.protocol import LinkClosed
from turnfold.transports.secrets import Redactor

HUNG_UP = Close(1000, "the link was closed from this side", "local")


class Inbox:
    """Frames that wait for `receive`, and behind them the reason that there are no more."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self.frames: list[str] = []
        self._close: Close | None = None

    @property
    def is_ready(self) -> bool:
        """Whether there are frames to take, or an ending to raise."""
        return bool(self.frames) or self._close is not None

    def end(self, close: Close) -> None:
        """Say how the link ended. The first word counts: what follows is its consequence."""
        if self._close is None:
            self._close = self._redactor.close(close)

    @contextmanager
    def ending_on_failure(self) -> Iterator[None]:
        """Ends the link if the block's network I/O fails, and swallows the unredacted error."""
        try:
            with self._redactor.filtering("httpcore2.http11"):  # its debug log quotes responses
                yield
        except FAILURES as error:
            self.end(describe(error))

    def raise_if_ended(self) -> None:
        """Raise `LinkClosed` if the link has ended."""
        if self._close is not None:
            raise LinkClosed(self._close)

    def take(self) -> list[str]:
        """Hand over all the frames. After the last, raise `LinkClosed`."""
        if not self.frames:
            self.raise_if_ended()
        batch = self.frames.copy()
        self.frames.clear()
        return self._redactor.frames(batch)


def encodable(request: str) -> str:
    """Write lone surrogates, which UTF-8 cannot carry, as the JSON escapes that mean the same."""
    return request if request.isascii() else request.encode(errors="backslashreplace").decode()

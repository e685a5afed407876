"""What every link shares: a task that reads ahead, and the frames that it has read."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager

import anyio
import anyio.lowlevel

from turnfold.engine.close import Close
from turnfold.transports.credentials import Redactor
from turnfold.transports.protocol import LinkClosed

MAX_BATCH = 1000

HUNG_UP = Close(1000, "the link was closed from this side", "local")


class Inbox:
    """Frames that wait for `receive`, and behind them the reason that there are no more.

    A memory channel would do, but it hands over one frame at a time and closes without a reason.
    """

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self._frames: deque[str] = deque()
        self._close: Close | None = None
        self._arrival: anyio.Event | None = None

    def put(self, frame: str) -> None:
        """Add a frame."""
        self._frames.append(frame)
        if self._arrival is not None:
            self._wake()

    def end(self, close: Close) -> None:
        """Say how the link ended. The first word counts: what follows is its consequence."""
        if self._close is None:
            self._close = self.redactor.close(close)
            self._wake()

    def raise_if_ended(self) -> None:
        """Raise `LinkClosed` if the link has ended."""
        if self._close is not None:
            raise LinkClosed(self._close)

    async def receive(self) -> list[str]:
        """Wait for a frame, and return it with any that are ready behind it."""
        frames = self._frames
        if frames or self._close is not None:
            await anyio.lowlevel.checkpoint()
        while not frames:
            self.raise_if_ended()
            self._arrival = self._arrival or anyio.Event()
            await self._arrival.wait()
        if len(frames) > MAX_BATCH:
            batch = [frames.popleft() for _ in range(MAX_BATCH)]
        else:
            batch = list(frames)
            frames.clear()
        return self.redactor.frames(batch)

    def _wake(self) -> None:
        if self._arrival is not None:
            self._arrival.set()
            self._arrival = None


@asynccontextmanager
async def running(*jobs: Callable[[], Coroutine[None, None, None]]) -> AsyncIterator[None]:
    """Run jobs for the length of a block, whose own exception comes out ungrouped."""
    raised: BaseException | None = None
    try:
        async with anyio.create_task_group() as group:
            for job in jobs:
                group.start_soon(job)
            try:
                yield
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:
                raised = error
            group.cancel_scope.cancel()
    finally:
        if raised is not None:
            raise raised


def encodable(request: str) -> str:
    """Write lone surrogates, which UTF-8 cannot carry, as the JSON escapes that mean the same."""
    return request if request.isascii() else request.encode(errors="backslashreplace").decode()

"""Reading a socket under asyncio, without telling the event loop about it before every read."""

import asyncio
import socket


class StandingRead:
    """Keeps the socket registered for as long as a task comes back for more.

    Registering and unregistering cost more than the read between them. asyncio's own transports
    avoid that too, but they stop reading when a write fails.
    """

    def __init__(self, source: socket.socket, size: int) -> None:
        # Windows' loop has no `add_reader`, and uvloop forgets a reader whose socket is reset.
        loop = asyncio._get_running_loop()
        self._loop = loop if isinstance(loop, asyncio.SelectorEventLoop) else None
        self._source = source
        self._size = size
        self._registered = False
        self._waiter: asyncio.Future[None] | None = None
        self.unclaimed: bytes | OSError | None = None
        """What was read for a task that has yet to resume, or was cancelled."""

    @property
    def works_here(self) -> bool:
        """Whether this is a loop that suits, and the first: a pooled socket can outlive it."""
        return self._loop is not None and self._loop is asyncio._get_running_loop()

    async def __call__(self) -> bytes:
        """Wait for some bytes. There are none at the end of the stream."""
        assert self._loop
        if self.unclaimed is None:
            if not self._registered:
                self._loop.add_reader(self._source.fileno(), self._read)
                self._registered = True
            self._waiter = self._loop.create_future()
            await self._waiter
        outcome, self.unclaimed = self.unclaimed, None
        if isinstance(outcome, OSError):
            raise outcome
        return outcome or b""

    def stop(self) -> None:
        """Unregister the socket, which must come before closing it."""
        if self._registered and self._loop:
            self._registered = False
            self._loop.remove_reader(self._source.fileno())

    def _read(self) -> None:
        if self._waiter is None or self._waiter.done():
            return self.stop()
        try:
            self.unclaimed = self._source.recv(self._size)
        except BlockingIOError:
            return None
        except OSError as error:
            self.unclaimed = error
        return self._waiter.set_result(None)

"""Opens and reads a socket under asyncio."""

import asyncio
import socket
from functools import partial

import anyio.to_thread
import sniffio

from turnfold.transports.wakeups import AsyncioWakeup


async def connect(host: str, port: int) -> socket.socket:
    """Connects to the first of a host's addresses that answers."""
    from aiohappyeyeballs import start_connection

    resolve = partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
    try:
        found = resolve(flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        # Not on asyncio's own threads, which take no work once the main thread has ended.
        limiter = anyio.CapacityLimiter(1)  # so that a host's blocking work cannot hold it up
        found = await anyio.to_thread.run_sync(resolve, abandon_on_cancel=True, limiter=limiter)
    return await start_connection(found, happy_eyeballs_delay=0.25)  # RFC 8305


class SelectorReader:
    """Reads a socket, and keeps it registered with the event loop between reads.

    Registering for each read, as anyio does, costs a tenth more CPU when deltas arrive singly.
    """

    def __init__(self, source: socket.socket, size: int) -> None:
        self._source = source
        self._size = size
        self._loop: asyncio.AbstractEventLoop | None = None
        self._has_read = AsyncioWakeup()
        self.pending: bytes | OSError | None = None
        """What was read for a task that has yet to resume, or was cancelled."""
        # Windows' loop has no `add_reader`, and uvloop forgets a reader whose socket is reset.
        loop = asyncio.get_running_loop() if sniffio.current_async_library() == "asyncio" else None
        self.is_supported = isinstance(loop, asyncio.SelectorEventLoop)

    async def read(self) -> bytes:
        """Waits for some bytes. There are none at the end of the stream."""
        if self.pending is None:
            loop = asyncio.get_running_loop()
            if self._loop is not loop:  # a connection that is kept alive can outlive its loop
                self.unregister()
                loop.add_reader(self._source.fileno(), self._on_readable)
                self._loop = loop
            await self._has_read.wait()
        outcome, self.pending = self.pending, None
        if isinstance(outcome, OSError):
            raise outcome
        return outcome or b""

    def unregister(self) -> None:
        """Takes the socket off the event loop, which must come before closing it."""
        if self._loop:
            self._loop.remove_reader(self._source.fileno())
            self._loop = None

    def _on_readable(self) -> None:
        if not self._has_read.is_awaited:
            return self.unregister()
        try:
            self.pending = self._source.recv(self._size)
        except BlockingIOError:
            return None
        except OSError as error:
            self.pending = error
        return self._has_read.notify()

"""A TCP connection whose two directions never get in each other's way.

A server that refuses a request says why and hangs up while we are still writing. asyncio's
transports and the TLS streams of both runtimes stop reading once a write fails, which loses the
reason. So here a write neither blocks nor fails, and only reading tells how a connection ended.
"""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import ByteStream

from turnfold.transports.net.backend_asyncio import StandingRead

T = TypeVar("T")

# Under overload each session holds about one read in memory. Larger ones save a burst little.
_READ_SIZE = 8 << 10


class Tcp(ByteStream):
    """A connected socket. `send` queues what the system will not take yet; `drain` waits for it."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket = connected
        self._unsent: list[memoryview] = []
        self._draining: anyio.Lock | None = None
        self._life: anyio.Event | None = None
        self._waiters = 0
        self._closed = False
        self._standing = StandingRead(connected, _READ_SIZE)

    async def receive(self, max_bytes: int = _READ_SIZE) -> bytes:
        """Wait for some bytes. Every caller takes what comes, so `max_bytes` goes unused."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        read = self._standing if self._standing.works_here else self._read_when_ready
        if not (data := await self._wait(read)):
            raise anyio.EndOfStream
        self._note_life()
        return data

    async def send(self, item: bytes) -> None:
        """Write what fits and queue the rest, without yielding."""
        self._unsent.append(memoryview(item))
        self._flush()

    async def drain(self) -> None:
        """Wait until the system has taken every queued byte, or the connection is gone."""
        if not self._unsent:
            return
        self._draining = self._draining or anyio.Lock(fast_acquire=True)
        async with self._draining:
            with suppress(anyio.ClosedResourceError):
                while self._unsent:
                    await self._wait(partial(anyio.wait_writable, self._socket))
                    self._note_life()  # room appears only when the peer takes bytes
                    self._flush()

    def expect_life(self) -> anyio.Event:
        """Get an event that is set when the peer next sends bytes or takes queued ones."""
        self._life = anyio.Event()
        return self._life

    def is_readable(self) -> bool:
        """Whether bytes, or the end of them, are waiting."""
        if self._standing.unclaimed is not None:
            return True
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def close(self) -> None:
        """Hang up at once, waking any task that waits on the socket."""
        self._closed = True
        self._unsent.clear()
        if self._waiters:
            # The last to wake closes the socket. Were its number reused before that, a waiter's
            # clean-up would unregister another connection from the event loop.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        else:
            self._standing.stop()
            self._socket.close()

    async def aclose(self) -> None:
        """Hang up, as `close` does."""
        self.close()

    async def send_eof(self) -> None:
        """Close the sending direction."""
        await self.drain()
        self._socket.shutdown(socket.SHUT_WR)

    def _flush(self) -> None:
        unsent = self._unsent
        try:
            while unsent:
                unsent[0] = unsent[0][self._socket.send(unsent[0]) :]
                if not unsent[0]:
                    del unsent[0]
        except BlockingIOError:
            pass
        except OSError:
            unsent.clear()

    def _note_life(self) -> None:
        if self._life is not None:
            self._life.set()
            self._life = None

    async def _read_when_ready(self) -> bytes:
        while True:
            await anyio.wait_readable(self._socket)
            with suppress(BlockingIOError):
                return self._socket.recv(_READ_SIZE)

    async def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        if not self._closed:
            self._waiters += 1
            try:
                result = await work()
            finally:
                self._waiters -= 1
                if self._closed:
                    self.close()
        if self._closed:
            raise anyio.ClosedResourceError
        return result

"""A TCP connection whose two directions never get in each other's way.

A server that refuses a request says why and hangs up while we are still writing. asyncio's
transports and the TLS streams of both runtimes stop reading once a write fails, which loses the
reason. So here a write neither blocks nor fails, and only reading tells how a connection ended.
"""

import socket
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from anyio.abc import ByteStream


class Tcp(ByteStream):
    """A connected socket. `send` queues what the system will not take yet; `drain` waits for it."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket = connected
        self._unsent: deque[memoryview] = deque()
        self._draining = anyio.Lock(fast_acquire=True)
        self._life: anyio.Event | None = None
        self._waiters = 0
        self._closed = False

    async def receive(self, max_bytes: int = 65536) -> bytes:
        """Wait for some bytes."""
        while True:
            await self._wait(anyio.wait_readable)
            with suppress(BlockingIOError):
                if not (data := self._socket.recv(max_bytes)):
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
        async with self._draining:
            with suppress(anyio.ClosedResourceError):
                while self._unsent:
                    await self._wait(anyio.wait_writable)
                    self._note_life()  # room appears only when the peer takes bytes
                    self._flush()

    def expect_life(self) -> anyio.Event:
        """Get an event that is set when the peer next sends bytes or takes queued ones."""
        self._life = anyio.Event()
        return self._life

    def is_readable(self) -> bool:
        """Whether bytes, or the end of them, are waiting."""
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
                    unsent.popleft()
        except BlockingIOError:
            pass
        except OSError:
            unsent.clear()

    def _note_life(self) -> None:
        if self._life is not None:
            self._life.set()
            self._life = None

    async def _wait(self, until_ready: Callable[[socket.socket], Awaitable[None]]) -> None:
        if not self._closed:
            self._waiters += 1
            try:
                await until_ready(self._socket)
            finally:
                self._waiters -= 1
                if self._closed:
                    self.close()
        if self._closed:
            raise anyio.ClosedResourceError

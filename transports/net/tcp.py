"""A TCP stream that can still be read after a write has failed.

A server that refuses a request says why and hangs up while we are still writing. asyncio's
transports and the TLS streams of both runtimes stop reading once a write fails, which loses the
reason. So here a write neither blocks nor fails, and only reading tells how a connection ended.
"""

import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import anyio
import anyio.lowlevel
import sniffio
from anyio.abc import ByteStream

from turnfold.transports.endpoint.address import Address
from turnfold.transports.net import backend_asyncio, backend_trio
from turnfold.transports.net.backend_asyncio import SelectorReader

T = TypeVar("T")

# Under overload each session holds about one read in memory. Larger ones save a burst little.
_READ_SIZE = 8 << 10


class TcpStream(ByteStream):
    """A connected socket. `send` queues what the system will not take yet; `drain` waits for it."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket = connected
        self._unsent = bytearray()
        self._draining = anyio.Lock(fast_acquire=True)
        self._activity: anyio.Event | None = None
        self._waiters = 0
        self._closed = False
        self._reader = SelectorReader(connected, _READ_SIZE)

    async def receive(self, max_bytes: int = _READ_SIZE) -> bytes:
        """Waits for some bytes. Every caller takes what comes, so `max_bytes` goes unused."""
        read = self._reader.read if self._reader.is_supported else self._read_when_ready
        if not (data := await self._wait(read)):
            raise anyio.EndOfStream
        self._note_activity()
        return data

    async def send(self, item: bytes) -> None:
        """Writes what fits and queues the rest, without yielding."""
        self._unsent += item
        self._flush()

    async def drain(self) -> None:
        """Waits until the system has taken every queued byte, or the connection is gone."""
        if not self._unsent:
            return
        async with self._draining:
            with suppress(anyio.ClosedResourceError):
                while self._unsent:
                    await self._wait(partial(anyio.wait_writable, self._socket))
                    self._note_activity()  # room appears only when the peer takes bytes
                    self._flush()

    def next_activity(self) -> anyio.Event:
        """Returns an event that is set when the peer next sends bytes or takes queued ones."""
        self._activity = anyio.Event()
        return self._activity

    def is_readable(self) -> bool:
        """Returns whether a read would finish without waiting."""
        if self._reader.pending is not None:
            return True
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    async def aclose(self) -> None:
        """Closes the socket without yielding, and wakes any task that waits on the socket."""
        self._closed = True
        self._unsent.clear()
        if self._waiters:
            # The last to wake closes the socket. Were its number reused before that, a waiter's
            # clean-up would unregister another connection from the event loop.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        else:
            self._reader.unregister()
            self._socket.close()

    async def send_eof(self) -> None:
        """Closes the sending direction."""
        await self.drain()
        self._socket.shutdown(socket.SHUT_WR)

    def _note_activity(self) -> None:
        if self._activity:
            self._activity.set()
            self._activity = None

    def _flush(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()

    async def _read_when_ready(self) -> bytes:
        await anyio.lowlevel.checkpoint_if_cancelled()  # a busy socket would outrun it on uvloop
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
                    await self.aclose()
        if self._closed:
            raise anyio.ClosedResourceError
        return result


async def connect_tcp(address: Address) -> TcpStream:
    """Opens a connection. `anyio.connect_tcp` will not do, as it does not hand over its socket."""
    backend = backend_trio if sniffio.current_async_library() == "trio" else backend_asyncio
    try:
        return TcpStream(await backend.connect(address.host, address.port))
    except OSError as error:
        cause = error.__cause__ or error
        last = cause.exceptions[-1] if isinstance(cause, ExceptionGroup) else cause
        if isinstance(last, OSError) and last.errno and not isinstance(last, socket.gaierror):
            # The libraries say only that connecting failed. The system says why.
            raise OSError(last.errno, os.strerror(last.errno)) from None
        raise

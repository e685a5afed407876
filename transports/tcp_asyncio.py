"""Cheaper reads under asyncio, where registering the socket anew costs more than the read."""

import asyncio
import socket

import anyio

from turnfold.transports.tcp import Tcp


class AsyncioTcp(Tcp):
    """A `Tcp` that stays registered with the event loop for as long as it is being read."""

    def __init__(self, connected: socket.socket) -> None:
        super().__init__(connected)
        self._loop = asyncio.get_running_loop()
        self._registered = False
        self._wanted: asyncio.Future[bytes] | None = None
        self._max_bytes = 0

    def close(self) -> None:
        """Hang up at once, waking any task that waits on the socket."""
        self._unregister()
        if self._wanted is not None and not self._wanted.done():
            self._wanted.set_result(b"")
        super().close()

    async def _read(self, max_bytes: int) -> bytes:
        if self._closed:
            raise anyio.ClosedResourceError
        if not self._registered:
            self._loop.add_reader(self._socket.fileno(), self._on_readable)
            self._registered = True
        self._wanted, self._max_bytes = self._loop.create_future(), max_bytes
        try:
            return await self._wanted
        finally:
            self._wanted = None

    def _on_readable(self) -> None:
        if self._wanted is None or self._wanted.done():
            self._unregister()
            return
        try:
            if (data := self._read_now(self._max_bytes)) is not None:
                self._wanted.set_result(data)
        except OSError as error:
            self._wanted.set_exception(error)

    def _unregister(self) -> None:
        if self._registered:
            self._loop.remove_reader(self._socket.fileno())
            self._registered = False

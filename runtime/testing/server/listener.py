"""Listens on a loopback port, in a thread of its own."""

import asyncio
import socket
import ssl
import threading
from contextlib import suppress
from functools import partial

from turnfold.engine.errors import UsageError
from turnfold.testing.server.sockets import SocketHandler
from turnfold.testing.server.state import ProviderState


class Server:
    """Accepts connections from the moment it is made until `stop` is called."""

    def __init__(self, state: ProviderState, port: int, tls: ssl.SSLContext | None) -> None:
        try:
            self._listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        except (OSError, OverflowError) as error:
            raise UsageError(f"cannot listen on port {port}: {error}; choose another") from None
        self.port: int = self._listener.getsockname()[1]
        self._tls = tls
        self._opening: set[asyncio.Task[None]] = set()
        self._handlers: set[SocketHandler] = set()
        self._new_handler = partial(SocketHandler, state, self._handlers)
        self._loop = asyncio.SelectorEventLoop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="simulated-provider", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Resets every connection, and waits for the thread to end."""
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        # Not `loop.create_server`: on closing, it leaves a client that it just accepted hanging.
        with self._listener:
            self._listener.setblocking(False)
            self._loop.add_reader(self._listener, self._accept)
            await self._stopping.wait()
            self._loop.remove_reader(self._listener)
        while self._opening or self._handlers:
            await asyncio.sleep(0)  # a new task takes charge of its socket before it is cancelled
            for task in self._opening:
                task.cancel()
            for handler in list(self._handlers):
                handler.reset()

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            self._opening.add(task := asyncio.create_task(self._open(self._listener.accept()[0])))
            task.add_done_callback(self._opening.discard)

    async def _open(self, client: socket.socket) -> None:
        with suppress(OSError):  # the TLS handshake failed
            await self._loop.connect_accepted_socket(self._new_handler, client, ssl=self._tls)

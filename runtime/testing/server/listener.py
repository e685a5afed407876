"""Listens on a loopback port, in a thread of its own."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial

from turnfold.engine.errors import UsageError
from turnfold.testing.server.sockets import SocketHandler
from turnfold.testing.server.state import ProviderState


class Server:
    """Accepts connections from the moment it is made until `stop` is called."""

    def __init__(self, state: ProviderState, port: int, tls: ssl.SSLContext | None) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        except (OSError, OverflowError) as error:
            raise UsageError(f"cannot listen on port {port}: {error}; choose another") from None
        self.port: int = listener.getsockname()[1]
        self._loop = asyncio.SelectorEventLoop()
        self._stopping = asyncio.Event()
        serving = self._serve(state, listener, tls)
        self._thread = threading.Thread(
            target=self._run, args=(serving,), name="simulated-provider", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        """Resets every connection, and waits for the thread to end."""
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self, serving: Coroutine[None, None, None]) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serving)

    async def _serve(
        self, state: ProviderState, listener: socket.socket, tls: ssl.SSLContext | None
    ) -> None:
        # Not `create_server`: when it closes, a client that it has just accepted is left hanging.
        opening: set[asyncio.Task[None]] = set()
        handlers: set[SocketHandler] = set()

        async def handle(client: socket.socket) -> None:
            with suppress(OSError):  # the TLS handshake failed
                await self._loop.connect_accepted_socket(
                    partial(SocketHandler, state, handlers), client, ssl=tls
                )

        def accept() -> None:
            with suppress(BlockingIOError, ConnectionError):
                opening.add(task := asyncio.create_task(handle(listener.accept()[0])))
                task.add_done_callback(opening.discard)

        with listener:
            listener.setblocking(False)
            self._loop.add_reader(listener, accept)
            await self._stopping.wait()
            self._loop.remove_reader(listener)
        while opening or handlers:
            await asyncio.sleep(0)  # a new task takes charge of its socket before it is cancelled
            for task in opening:
                task.cancel()
            for handler in list(handlers):
                handler.reset()

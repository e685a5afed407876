"""A port on loopback, served by a thread of its own."""

import asyncio
import socket
import ssl
import threading

from turnfold.engine.errors import UsageError
from turnfold.testing.peer import Peer, Site


class Server:
    """Listens from the moment it is made until `stop`."""

    def __init__(self, site: Site, port: int, tls: ssl.SSLContext | None) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        except (OSError, OverflowError) as error:
            raise UsageError(f"cannot listen on port {port}: {error}; choose another") from None
        self.port: int = listener.getsockname()[1]
        self._loop = asyncio.SelectorEventLoop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(
            target=self._run, args=(site, listener, tls), name="simulated-provider", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        """Reset every connection, and wait for the thread to end."""
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self, site: Site, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(site, listener, tls))

    async def _serve(self, site: Site, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        server = await self._loop.create_server(
            lambda: Peer(site), sock=listener, ssl=tls, backlog=1024
        )
        await self._stopping.wait()
        server.close()
        while site.peers:
            for peer in list(site.peers):
                peer.reset()
            await asyncio.sleep(0)

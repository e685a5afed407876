"""The interface of a transport, which carries text and reports how each link ended."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from turnfold.engine.close import Close
from turnfold.engine.errors import TurnfoldError
from turnfold.engine.settings import Route


class LinkClosed(TurnfoldError):
    """A link ended or never opened. The engine decides what follows."""

    def __init__(self, close: Close) -> None:
        super().__init__(close)
        self.close = close


class Link(Protocol):
    """An open line to a provider. One task sends on it while another receives."""

    async def send(self, text: str) -> None:
        """Sends one request. A failure may raise `LinkClosed`, and must end `receive` too."""

    async def receive(self) -> Sequence[str]:
        """Waits for a frame, and returns it with any that are ready behind it.

        An empty batch says that the server is alive, as a keep-alive comment does.
        After the last frame, raises `LinkClosed`.
        """


class Transport(Protocol):
    """A way to reach a provider. It never retries and never reads a frame's meaning."""

    @property
    def route(self) -> Route:
        """A "websocket" link serves many requests. An "http" link serves one, then ends."""

    def connect(self) -> AbstractAsyncContextManager[Link]:
        """Opens a link, or raises `LinkClosed`. The driver cancels the block to hang up."""

    async def aclose(self) -> None:
        """Releases what outlives a link, such as a connection pool."""

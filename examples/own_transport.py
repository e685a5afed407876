"""A transport of one's own, on the `websockets` client. It carries text, and knows nothing else."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from turnfold import RetryPolicy, open_session
from turnfold.engine import Close
from turnfold.testing import Drop, Say, SimulatedProvider
from turnfold.transports import LinkClosed


class SocketLink:
    """One connection."""

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    async def send(self, text: str) -> None:
        """Send one request."""
        try:
            await self._socket.send(text)
        except ConnectionClosed as closed:
            raise _ending(closed) from None

    async def receive(self) -> list[str]:
        """Wait for a frame."""
        try:
            return [await self._socket.recv(decode=True)]
        except ConnectionClosed as closed:
            raise _ending(closed) from None


class SocketTransport:
    """Dials when it is told to. Timeouts, retries and resends are the engine's."""

    route: Literal["websocket"] = "websocket"

    def __init__(self, url: str) -> None:
        self._url = url

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[SocketLink]:
        """Open a link. Leaving the block drops it, without waiting for the peer."""
        print("dialling")
        try:
            socket = await connect(self._url, proxy=None, max_size=128 << 20)
        except InvalidStatus as refusal:
            raise LinkClosed(Close(status=refusal.response.status_code)) from None
        try:
            yield SocketLink(socket)
        finally:
            socket.transport.abort()

    async def aclose(self) -> None:
        """Nothing outlives a link."""


def _ending(closed: ConnectionClosed) -> LinkClosed:
    return LinkClosed(Close(closed.rcvd.code) if closed.rcvd else Close(cause="network"))


async def main(url: str) -> None:
    """Run a turn through the transport."""
    quickly = RetryPolicy(delays=(0.1,))
    async with open_session(model="any", transport=SocketTransport(url), retry=quickly) as session:
        print((await session.send("Hi")).text)


if __name__ == "__main__":
    with SimulatedProvider([Drop("text"), Say("Hello, at the second attempt.")]) as provider:
        asyncio.run(main(provider.url))

"""The WebSocket transport: handshake, heartbeat and ending, for either library's framing."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Protocol, cast

import anyio
import anyio.lowlevel
import httpcore2
import sniffio
from anyio.abc import ByteStream
from websockets.utils import accept_key, generate_key

from turnfold.engine.close import Close
from turnfold.engine.settings import Route
from turnfold.transports.endpoint import Endpoint
from turnfold.transports.endpoint.headers import sign_in
from turnfold.transports.failures import ENDED, FAILURES, describe
from turnfold.transports.inbox import HUNG_UP, Inbox, encodable
from turnfold.transports.net.connection import HttpConnection
from turnfold.transports.net.dial import dial
from turnfold.transports.protocol import Link, LinkClosed
from turnfold.transports.tasks import in_background

_READ_SIZE = 64 << 10


class Framing(Protocol):
    """Reads and writes WebSocket frames on an upgraded stream. No write waits for the peer."""

    async def feed(self, data: bytes) -> None:
        """Delivers completed messages and answers pings. Raises `LinkClosed` at the end."""

    async def write_text(self, text: str) -> None:
        """Queues a message."""

    async def write_ping(self) -> None:
        """Queues a ping."""

    async def write_close(self, code: int) -> None:
        """Queues a close frame, unless one has been sent."""


class WebSocketTransport:
    """Dials sockets: with trio-websocket under trio, and with websockets under asyncio."""

    route: Route = "websocket"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Link]:
        """Opens a socket, which is pinged until the block ends."""
        link = await _open(self._endpoint)
        try:
            async with in_background(link.keep_alive):
                yield link
        finally:
            await link.hang_up(HUNG_UP, 1000)

    async def aclose(self) -> None:
        """Does nothing, as no socket outlives its link."""


class _WebSocketLink:
    def __init__(
        self,
        endpoint: Endpoint,
        connection: HttpConnection,
        incoming: httpcore2.AsyncNetworkStream,
        inbox: Inbox,
    ) -> None:
        self._endpoint = endpoint
        self._tcp = connection.tcp
        self._incoming = incoming
        self._inbox = inbox
        self._framing = _framing()(
            connection.byte_stream, inbox.frames.append, endpoint.max_frame_size
        )

    async def send(self, text: str) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._inbox.raise_if_ended()
        with suppress(*FAILURES):  # `receive` meets the same failure, after the last frames
            await self._framing.write_text(encodable(text))
        await self._tcp.drain()
        self._inbox.raise_if_ended()

    async def receive(self) -> Sequence[str]:
        return await self._inbox.take(self._read)

    async def _read(self) -> None:
        try:
            if not (data := await self._incoming.read(_READ_SIZE)):
                raise LinkClosed(ENDED)
            await self._framing.feed(data)
        except FAILURES as error:
            close = describe(error)
            await self.hang_up(close, 1009 if close.cause == "frame_too_large" else 1002)

    async def keep_alive(self) -> None:
        # trio-websocket has no heartbeat, and websockets' takes a long upload for a dead peer.
        interval, timeout = self._endpoint.ping_interval, self._endpoint.pong_timeout
        with suppress(*FAILURES):
            while interval is not None:
                await anyio.sleep(interval)
                self._inbox.raise_if_ended()
                activity = self._tcp.next_activity()
                await self._framing.write_ping()
                with anyio.move_on_after(timeout):
                    await activity.wait()
                # If this process was stalled, the pong may be there and not yet read.
                if not (activity.is_set() or self._tcp.is_readable()):
                    reason = f"no answer to a ping within {timeout:g} s"
                    await self.hang_up(Close(reason=reason, cause="pong_timeout"), 1011)

    async def hang_up(self, close: Close, code: int) -> None:
        """Ends the link with `close`, and sends a close frame without waiting for a reply."""
        self._inbox.end(close)
        try:
            with anyio.CancelScope(shield=True), suppress(*FAILURES):
                await self._framing.write_close(code)
        finally:
            await self._tcp.aclose()


def _framing() -> Callable[[ByteStream, Callable[[str], None], int], Framing]:
    if sniffio.current_async_library() == "trio":
        from turnfold.transports.websocket.framing_trio import TrioFraming

        return TrioFraming
    from turnfold.transports.websocket.framing_asyncio import AsyncioFraming

    return AsyncioFraming


async def _open(endpoint: Endpoint) -> _WebSocketLink:
    headers, scrubber = await sign_in(endpoint)
    inbox = Inbox(scrubber)
    with inbox.ending_on_failure():
        connection = await dial(endpoint)
        try:
            incoming = await _upgrade(connection, endpoint.address.target, headers)
            link = _WebSocketLink(endpoint, connection, incoming, inbox)
        except BaseException:
            await connection.tcp.aclose()
            raise
    inbox.raise_if_ended()
    return link


async def _upgrade(
    connection: HttpConnection, target: str, headers: dict[str, str]
) -> httpcore2.AsyncNetworkStream:
    """Makes the opening handshake, and returns a stream of the bytes that follow it.

    Both WebSocket libraries could do this, but each loses the details of some refusals.
    """
    nonce = generate_key()
    upgrade = {
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Key": nonce,
        "Sec-WebSocket-Version": "13",
    }
    response = await connection.switch_protocols("GET", target, headers | upgrade)
    answer = {name.lower(): value for name, value in response.headers}
    proof = accept_key(nonce).encode()
    if answer.get(b"sec-websocket-accept") != proof or answer.get(b"sec-websocket-extensions"):
        raise LinkClosed(Close(reason="the WebSocket handshake was not valid", cause="network"))
    return cast(httpcore2.AsyncNetworkStream, response.extensions["network_stream"])

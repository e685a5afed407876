"""The WebSocket transport: handshake, heartbeat and ending, for either library's framing."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Literal, Protocol

import anyio
import anyio.lowlevel
import sniffio
from anyio.abc import ByteStream
from websockets.utils import accept_key, generate_key

from turnfold.engine.close import Close
from turnfold.transports.endpoint import Endpoint
from turnfold.transports.failures import FAILURES, describe
from turnfold.transports.inbox import HUNG_UP, Inbox, encodable
from turnfold.transports.net.dial import Wire, dial, sign_in, switch
from turnfold.transports.protocol import Link, LinkClosed
from turnfold.transports.tasks import in_background


class Framing(Protocol):
    """A WebSocket library at work on an upgraded stream. No write waits for the peer."""

    async def feed(self, data: bytes) -> None:
        """Deliver the messages that `data` completes, and answer pings. May raise `LinkClosed`."""

    async def write_text(self, text: str) -> None:
        """Queue a message."""

    async def write_ping(self) -> None:
        """Queue a ping."""

    async def write_close(self, code: int) -> None:
        """Queue a close frame, unless one has been sent."""


class WebSocketTransport:
    """Dials sockets: with trio-websocket under trio, and with websockets under asyncio."""

    route: Literal["websocket"] = "websocket"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Link]:
        """Open a socket, which is pinged until the block ends."""
        link = await _open(self._endpoint)
        try:
            async with in_background(link.keep_alive):
                yield link
        finally:
            await link.hang_up(HUNG_UP, 1000)

    async def aclose(self) -> None:
        """Do nothing, as no socket outlives its link."""


class _SocketLink:
    def __init__(self, endpoint: Endpoint, wire: Wire, early: bytes, inbox: Inbox) -> None:
        self._endpoint = endpoint
        self._stream, self._tcp = wire.stream, wire.tcp
        self._inbox = inbox
        self._early = early
        self._framing = _framing()(wire.stream, inbox.frames.append, endpoint.max_frame_size)

    async def send(self, text: str) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._inbox.raise_if_ended()
        with suppress(*FAILURES):  # `receive` meets the same failure, after the last frames
            await self._framing.write_text(encodable(text))
        await self._tcp.drain()
        self._inbox.raise_if_ended()

    async def receive(self) -> list[str]:
        if self._inbox.has_news:
            await anyio.lowlevel.checkpoint()
        while not self._inbox.has_news:
            early, self._early = self._early, b""
            try:
                await self._framing.feed(early or await self._stream.receive())
            except FAILURES as error:
                close = describe(error)
                await self.hang_up(close, 1009 if close.cause == "frame_too_large" else 1002)
        return self._inbox.take()

    async def keep_alive(self) -> None:
        # trio-websocket has no heartbeat, and websockets' takes a long upload for a dead peer.
        interval, timeout = self._endpoint.ping_interval, self._endpoint.pong_timeout
        with suppress(*FAILURES):
            while interval is not None:
                await anyio.sleep(interval)
                self._inbox.raise_if_ended()
                life = self._tcp.expect_life()
                await self._framing.write_ping()
                with anyio.move_on_after(timeout):
                    await life.wait()
                # If this process was stalled, the pong may be there and not yet read.
                if not (life.is_set() or self._tcp.is_readable()):
                    reason = f"no answer to a ping within {timeout:g} s"
                    await self.hang_up(Close(reason=reason, cause="pong_timeout"), 1011)

    async def hang_up(self, close: Close, code: int) -> None:
        """End the link with `close`, offering the peer a close frame but waiting for nothing."""
        self._inbox.end(close)
        try:
            with anyio.CancelScope(shield=True), suppress(*FAILURES):
                await self._framing.write_close(code)
        finally:
            self._tcp.close()


def _framing() -> Callable[[ByteStream, Callable[[str], None], int], Framing]:
    if sniffio.current_async_library() == "trio":
        from turnfold.transports.websocket.framing_trio import TrioFraming

        return TrioFraming
    from turnfold.transports.websocket.framing_asyncio import AsyncioFraming

    return AsyncioFraming


async def _open(endpoint: Endpoint) -> _SocketLink:
    headers, redactor = await sign_in(endpoint)
    try:
        wire = await dial(endpoint)
        try:
            early = await _upgrade(wire, endpoint.address.target, headers)
            return _SocketLink(endpoint, wire, early, Inbox(redactor))
        except BaseException:
            wire.tcp.close()
            raise
    except FAILURES as error:
        close = describe(error)
    raise LinkClosed(redactor.close(close))  # out here, so that no unredacted error is chained


async def _upgrade(wire: Wire, target: str, headers: dict[str, str]) -> bytes:
    """Shake hands, and return any bytes that came early.

    Both libraries could do this, but they lose some refusals, and each different ones.
    """
    nonce = generate_key()
    upgrade = {
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Key": nonce,
        "Sec-WebSocket-Version": "13",
    }
    answer, early = await switch(wire, "GET", target, headers | upgrade)
    proof = accept_key(nonce).encode()
    if answer.get(b"sec-websocket-accept") != proof or answer.get(b"sec-websocket-extensions"):
        raise LinkClosed(Close(reason="the WebSocket handshake was not valid", cause="network"))
    return early

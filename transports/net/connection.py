"""HTTP/1.1 on a stream that we dialled. httpcore2 speaks the protocol."""

from collections.abc import Mapping
from contextlib import aclosing

import anyio
import httpcore2
from anyio.abc import ByteStream

from turnfold.engine.close import Close
from turnfold.transports.failures import refusal
from turnfold.transports.net.tcp import TcpStream
from turnfold.transports.protocol import LinkClosed

# Long enough to span most tool calls, and shorter than the usual 60 s of a load balancer.
_KEEP_ALIVE = 30

# httpcore2 only checks that a request's origin is its connection's. The Host header is ours.
_ORIGIN = httpcore2.Origin(b"http", b"dialled", 80)


class HttpConnection(httpcore2.AsyncHTTP11Connection):
    """A connection to a server or proxy. `byte_stream` is `tcp`, or the TLS on top of it."""

    def __init__(self, stream: ByteStream, tcp: TcpStream) -> None:
        super().__init__(_ORIGIN, _NetworkStream(stream, tcp), _KEEP_ALIVE)
        self.byte_stream = stream
        self.tcp = tcp
        self.in_use = True

    def is_reusable(self) -> bool:
        """Returns whether the last response was read in full, and the server has not hung up."""
        return self.is_idle() and not self.has_expired() and not self.tcp.is_readable()

    async def send_request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes = b""
    ) -> httpcore2.Response:
        """Sends a request, and returns the response before its body is read."""
        url = httpcore2.URL(scheme=_ORIGIN.scheme, host=_ORIGIN.host, target=target)
        request = httpcore2.Request(method, url, headers=[*headers.items()], content=body)
        return await self.handle_async_request(request)

    async def switch_protocols(
        self, method: str, target: str, headers: Mapping[str, str]
    ) -> httpcore2.Response:
        """Asks for a tunnel or an upgrade, and raises `LinkClosed` if that is refused."""
        response = await self.send_request(method, target, headers)
        tunnel = method == "CONNECT"
        if response.status in (range(200, 300) if tunnel else [101]):
            return response
        reason = "the proxy refused the tunnel" if tunnel else "the upgrade was refused"
        async with aclosing(response):
            raise LinkClosed(await refusal(reason, response))


class _NetworkStream(httpcore2.AsyncNetworkStream):
    def __init__(self, stream: ByteStream, tcp: TcpStream) -> None:
        self._stream = stream
        self._tcp = tcp
        self._expected = b""

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            data = await self._stream.receive()
        except anyio.EndOfStream:
            return b""
        # Given another protocol's greeting, the parser would wait for a blank line for ever.
        expected, self._expected = self._expected, b""
        if not expected.startswith(data[: len(expected)]):
            raise LinkClosed(Close(reason="the server does not speak HTTP", cause="network"))
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if buffer:
            self._expected = b"HTTP/"
            await self._stream.send(buffer)
            await self._tcp.drain()

    async def aclose(self) -> None:
        await self._tcp.aclose()

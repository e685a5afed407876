"""Getting from an endpoint to a byte stream: the key, TCP, a proxy's tunnel and TLS.

All three carriers dial here. On its own, trio-websocket has no proxies, and httpx2 drops the body
and headers of a proxy's refusal.
"""

import inspect
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress

import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from turnfold.engine.close import Close
from turnfold.engine.errors import UsageError
from turnfold.transports.endpoint import Endpoint
from turnfold.transports.endpoint.address import Address
from turnfold.transports.endpoint.headers import check_value, request_headers
from turnfold.transports.endpoint.keys import credentials_in
from turnfold.transports.endpoint.tls import Tls, context_for
from turnfold.transports.failures import refusal
from turnfold.transports.net.connect import connect_tcp
from turnfold.transports.net.tcp import Tcp
from turnfold.transports.net.tls_stream import WholeReads
from turnfold.transports.protocol import LinkClosed
from turnfold.transports.secrets import Redactor
from turnfold.transports.tasks import call_maybe_async


class Wire:
    """A stream to speak HTTP on, and the TCP connection beneath whatever TLS it has."""

    def __init__(self, stream: ByteStream, tcp: Tcp) -> None:
        self.stream = stream
        self.tcp = tcp
        self._expected = b""

    async def write(self, data: bytes) -> None:
        """Send part of a request, and wait until the system has taken it."""
        self._expected = b"HTTP/"
        await self.stream.send(data)
        await self.tcp.drain()

    async def read(self) -> bytes:
        """Read part of the answer. Given garbage, a parser would wait on for a blank line."""
        data = await self.stream.receive()
        expected, self._expected = self._expected, b""
        if not expected.startswith(data[: len(expected)]):
            raise LinkClosed(Close(reason="the server does not speak HTTP", cause="network"))
        return data


async def sign_in(endpoint: Endpoint) -> tuple[dict[str, str], Redactor]:
    """Get the headers for one dial, and a redactor for the credentials that it uses."""
    headers = request_headers(endpoint, await _current_key(endpoint))
    credentials = list(credentials_in(endpoint.address, headers.items()))
    if endpoint.proxy_address:
        credentials += credentials_in(endpoint.proxy_address)
    return headers, Redactor(credentials)


async def _current_key(endpoint: Endpoint) -> str | None:
    source = endpoint.key
    if not callable(source):
        return source
    try:
        key = await call_maybe_async(source)
        fetched = await key if inspect.isawaitable(key) else key
    except Exception as error:
        # Its message may quote secrets that no redactor knows of.
        reason = f"the api_key callable raised {type(error).__name__}"
    else:
        with suppress(UsageError):
            if checked := check_value(fetched, "api_key"):
                return checked
        reason = "the api_key callable must return one line of printable ASCII"
    raise LinkClosed(Close(reason=reason, cause="local"))


async def dial(endpoint: Endpoint, *, tunnel: bool = True) -> Wire:
    """Connect to the server. Without `tunnel`, stop at the proxy, which then forwards requests."""
    server, proxy = endpoint.address, endpoint.proxy_address
    tcp = await connect_tcp(proxy or server)
    try:
        wire = Wire(tcp, tcp)
        if proxy and proxy.secure:
            wire = await _start_tls(wire, endpoint, proxy.host)
        if proxy and tunnel:
            place = server.host_and_port
            await switch(wire, "CONNECT", place, {"Host": place, **proxy_headers(proxy)})
        if server.secure:
            name = endpoint.tls.server_name if isinstance(endpoint.tls, Tls) else None
            wire = await _start_tls(wire, endpoint, name or server.host)
    except BaseException:
        tcp.close()
        raise
    return wire


def proxy_headers(proxy: Address) -> dict[str, str]:
    """Get the headers that sign in to a proxy."""
    return {"Proxy-Authorization": proxy.basic_auth} if proxy.basic_auth else {}


async def _start_tls(wire: Wire, endpoint: Endpoint, name: str) -> Wire:
    try:
        context = context_for(endpoint.tls)
    except UsageError as error:  # the files or the context changed since they were checked
        raise LinkClosed(Close(reason=str(error), cause="local")) from None
    stream = await TLSStream.wrap(
        wire.stream, hostname=name.removesuffix("."), ssl_context=context, standard_compatible=False
    )
    return Wire(WholeReads(stream), wire.tcp)


async def switch(
    wire: Wire, method: str, target: str, headers: Mapping[str, str]
) -> tuple[dict[bytes, bytes], bytes]:
    """Ask for a tunnel or an upgrade. Return the answer's headers and the bytes behind them."""
    http = h11.Connection(h11.CLIENT)
    request = h11.Request(method=method, target=target, headers=list(headers.items()))
    await wire.write(http.send(request) + http.send(h11.EndOfMessage()))
    while True:
        answer = await _next_event(wire, http)
        if isinstance(answer, h11.Response | h11.InformationalResponse):
            if http.their_state is h11.SWITCHED_PROTOCOL:
                return dict(answer.headers), http.trailing_data[0]
            if isinstance(answer, h11.Response):
                break
    reason = "the proxy refused the tunnel" if method == "CONNECT" else "the upgrade was refused"
    async with aclosing(_body(wire, http)) as body:
        raise LinkClosed(await refusal(reason, answer.status_code, answer.headers, body))


async def _body(wire: Wire, http: h11.Connection) -> AsyncGenerator[bytes]:
    while isinstance(event := await _next_event(wire, http), h11.Data):
        yield event.data


async def _next_event(wire: Wire, http: h11.Connection) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(await wire.read())
    return event

"""Connects to an endpoint: TCP, then a proxy's tunnel, then TLS.

Every transport dials here. On its own, trio-websocket has no proxies, and httpx2 drops the body
and headers of a proxy's refusal.
"""

from anyio.abc import ByteStream

from turnfold.engine.close import Close
from turnfold.engine.errors import UsageError
from turnfold.transports.endpoint import Endpoint
from turnfold.transports.endpoint.address import Address
from turnfold.transports.endpoint.tls import Tls, context_for
from turnfold.transports.net.connection import HttpConnection
from turnfold.transports.net.tcp import connect_tcp
from turnfold.transports.net.tls_stream import BatchingTlsStream
from turnfold.transports.protocol import LinkClosed


async def dial(endpoint: Endpoint, *, tunnel: bool = True) -> HttpConnection:
    """Connects to the server. Without `tunnel`, stops at the proxy, which forwards requests."""
    server, proxy = endpoint.address, endpoint.proxy_address
    tcp = await connect_tcp(proxy or server)
    stream: ByteStream = tcp
    try:
        if proxy and proxy.secure:
            stream = await _start_tls(stream, endpoint, proxy.host)
        if proxy and tunnel:
            headers = {"Host": server.host_and_port, **proxy_headers(proxy)}
            await HttpConnection(stream, tcp).switch_protocols("CONNECT", headers["Host"], headers)
        if server.secure:
            name = endpoint.tls.server_name if isinstance(endpoint.tls, Tls) else None
            stream = await _start_tls(stream, endpoint, name or server.host)
    except BaseException:
        await tcp.aclose()
        raise
    return HttpConnection(stream, tcp)


def proxy_headers(proxy: Address) -> dict[str, str]:
    """Returns the headers that sign in to a proxy."""
    return {"Proxy-Authorization": proxy.basic_auth} if proxy.basic_auth else {}


async def _start_tls(stream: ByteStream, endpoint: Endpoint, name: str) -> ByteStream:
    try:
        context = context_for(endpoint.tls)
    except UsageError as error:  # the files or the context changed since they were checked
        raise LinkClosed(Close(reason=str(error), cause="local")) from None
    return await BatchingTlsStream.wrap(
        stream, hostname=name.removesuffix("."), ssl_context=context, standard_compatible=False
    )

"""Opening a TCP connection, by libraries that race a host's addresses and hand over the socket.

`anyio.connect_tcp` will not do: its socket stays tied to a stream that `Tcp` has to replace.
"""

import os
import socket
from functools import partial

import anyio.to_thread
import sniffio
import trio

from turnfold.transports.endpoint.address import Address
from turnfold.transports.net.tcp import Tcp


async def connect_tcp(address: Address) -> Tcp:
    """Connect to the first of a host's addresses that answers."""
    connect = _under_trio if sniffio.current_async_library() == "trio" else _under_asyncio
    try:
        return Tcp(await connect(address.host, address.port))
    except OSError as error:
        cause = error.__cause__ or error
        last = cause.exceptions[-1] if isinstance(cause, ExceptionGroup) else cause
        if isinstance(last, OSError) and last.errno and not isinstance(last, socket.gaierror):
            # The libraries say only that connecting failed. The system says why.
            raise OSError(last.errno, os.strerror(last.errno)) from None
        raise


async def _under_trio(host: str, port: int) -> socket.socket:
    stream = await trio.open_tcp_stream(host, port)
    return socket.socket(fileno=stream.socket.detach())


async def _under_asyncio(host: str, port: int) -> socket.socket:
    from aiohappyeyeballs import start_connection

    resolve = partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
    try:
        found = resolve(flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        # Not on asyncio's own threads, which take no work once the main thread has ended.
        limiter = anyio.CapacityLimiter(1)  # so that a host's blocking work cannot hold it up
        found = await anyio.to_thread.run_sync(resolve, abandon_on_cancel=True, limiter=limiter)
    return await start_connection(found, happy_eyeballs_delay=0.25)  # RFC 8305

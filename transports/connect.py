"""Opening a TCP connection to a host that may have several addresses."""

import os
import socket
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any

import anyio
import sniffio

from turnfold.transports.address import Address
from turnfold.transports.tcp import Tcp

_NEXT_ADDRESS_DELAY = 0.25  # RFC 8305


async def connect_tcp(address: Address) -> Tcp:
    """Connect to the first of a host's addresses that answers."""
    if (ip := address.ip) is not None:
        family = socket.AF_INET6 if ip.version == 6 else socket.AF_INET
        return await _connect(family, (address.host, address.port))
    found = await anyio.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    # Alternate the families, so that a network with broken IPv6 costs one short delay.
    preferred = [entry for entry in found if entry[0] == found[0][0]]
    others = [entry for entry in found if entry[0] != found[0][0]]
    ordered = filter(None, chain.from_iterable(zip_longest(preferred, others)))
    return await _race([(family, place) for family, *_, place in ordered])


async def _race(candidates: list[tuple[socket.AddressFamily, Any]]) -> Tcp:
    connected: list[Tcp] = []
    errors: list[OSError] = []

    async def attempt(family: socket.AddressFamily, place: Any, failed: anyio.Event) -> None:
        try:
            connected.append(await _connect(family, place))
            attempts.cancel_scope.cancel()
        except OSError as error:
            errors.append(error)
            failed.set()

    try:
        async with anyio.create_task_group() as attempts:
            for family, place in candidates:
                failed = anyio.Event()
                attempts.start_soon(attempt, family, place, failed)
                with anyio.move_on_after(_NEXT_ADDRESS_DELAY):
                    await failed.wait()
        if not connected:
            raise errors[-1] if errors else OSError("the host has no address")
        return connected.pop()
    finally:
        for spare in connected:
            spare.close()


async def _connect(family: socket.AddressFamily, place: Any) -> Tcp:
    connecting = socket.socket(family, socket.SOCK_STREAM)
    try:
        connecting.setblocking(False)
        connecting.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with suppress(BlockingIOError):
            connecting.connect(place)
        await anyio.wait_writable(connecting)
        if code := connecting.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
    except BaseException:
        connecting.close()
        raise
    if sniffio.current_async_library() == "asyncio" and os.name == "posix":
        from turnfold.transports.tcp_asyncio import AsyncioTcp

        return AsyncioTcp(connecting)
    return Tcp(connecting)

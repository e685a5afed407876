"""Opens a socket under trio."""

import socket

import trio


async def connect(host: str, port: int) -> socket.socket:
    """Connects to the first of a host's addresses that answers."""
    stream = await trio.open_tcp_stream(host, port)
    return socket.socket(fileno=stream.socket.detach())

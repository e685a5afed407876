"""Serves on a free loopback port, which it prints, until its input closes."""

import asyncio
import struct
import sys
from collections import defaultdict
from typing import cast

from websockets.frames import Opcode
from websockets.speedups import apply_mask
from websockets.utils import accept_key

from benchmarks import agent
from benchmarks.script import Script, last_cue
from benchmarks.server import http, websocket

_gathering: defaultdict[Script, list[asyncio.Transport]] = defaultdict(list)
_pacing: set[asyncio.Task[None]] = set()
_buffer = memoryview(bytearray(1 << 18))  # asyncio would map and unmap one for each read


class Peer(asyncio.BufferedProtocol):
    """One connection. It reads no more of HTTP and WebSocket than it must."""

    script: Script

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, transport)
        self.unread = bytearray()
        self.message = b""
        self.take = self.take_request

    def get_buffer(self, sizehint: int) -> memoryview:
        return _buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.unread += _buffer[:nbytes]
        while self.unread and (used := self.take()):
            del self.unread[:used]

    def take_request(self) -> int:
        """Answer an HTTP request if it is all here, and say how long it was."""
        start = self.unread.find(b"\r\n\r\n") + 4
        if start < 4:
            return 0
        first, *lines = self.unread[: start - 4].decode().split("\r\n")
        headers = {name.lower(): value for name, _, value in (x.partition(": ") for x in lines)}
        end = start + int(headers.get("content-length", 0))
        if len(self.unread) < end:
            return 0
        path = first.split()[1]
        self.script = Script.from_path(path)
        if key := headers.get("sec-websocket-key"):
            self.take = self.take_frame
            self.socket.write(
                b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                b"Sec-WebSocket-Accept: %s\r\n\r\n" % accept_key(key).encode()
            )
        elif first.startswith("GET"):  # a proxy asks which models there are
            self.socket.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        else:
            body = bytes(self.unread[start:end])
            streamed = b'"stream":true' in body[:16_000] + body[-16_000:]
            route = path.rpartition("/")[2]
            self.socket.write(http.answer(self.script, self.cue(body), route, streamed))
        return end

    def take_frame(self) -> int:
        """Answer a WebSocket frame if it is all here, and say how long it was."""
        unread = self.unread
        if len(unread) < 6:
            return 0
        size = unread[1] & 127
        start = {126: 8, 127: 14}.get(size, 6)
        if size >= 126 and len(unread) >= start:
            (size,) = struct.unpack_from("!H" if size == 126 else "!Q", unread, 2)
        if len(unread) < start + size:
            return 0
        payload = apply_mask(unread[start : start + size], unread[start - 4 : start])
        opcode, final = unread[0] & 15, unread[0] & 128
        if opcode == Opcode.CLOSE:
            self.socket.write(websocket.framed(Opcode.CLOSE, payload))
            self.socket.close()
        elif opcode == Opcode.PING:
            self.socket.write(websocket.framed(Opcode.PONG, payload))
        elif opcode != Opcode.PONG:
            self.message += payload
            if final:
                self.answer_message()
        return start + size

    def answer_message(self) -> None:
        """Answer a `response.create`."""
        script, cue, self.message = self.script, self.cue(self.message), b""
        if not script.crowd:
            self.socket.write(websocket.answer(script, cue))
            return
        _gathering[script].append(self.socket)
        if len(_gathering[script]) == script.crowd:
            _pacing.add(task := asyncio.create_task(websocket.pace(script, _gathering.pop(script))))
            task.add_done_callback(_pacing.discard)

    def connection_lost(self, exc: Exception | None) -> None:
        if hasattr(self, "script") and self.socket in _gathering[self.script]:
            _gathering[self.script].remove(self.socket)

    def cue(self, request: bytes) -> int:
        """Returns what a request asks for. One that leaves anything out loses its connection."""
        if not agent.is_in(request):
            raise ValueError("a request lacks the agent's instructions or tools")
        cue = last_cue(request)
        if cue == 0 and len(request) < self.script.least:
            raise ValueError(f"a first request of {len(request)} bytes cannot hold the history")
        return cue


async def serve() -> None:
    """Listen until the process that started this one closes the pipe."""
    server = await asyncio.get_running_loop().create_server(Peer, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())

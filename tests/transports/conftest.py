"""Servers that do exactly what a test's script says, down to the byte."""

import os
import socket
import struct
import threading
from base64 import b64encode
from contextlib import ExitStack, aclosing, suppress
from hashlib import sha1

import pytest
from websockets.utils import apply_mask

from support.proxy import LoopbackServer, read_head
from support.tls import Authority
from turnfold.transports import Endpoint, LinkClosed, transport_for
from turnfold.transports.tasks import in_background


class Peer:
    """The server's end of one connection."""

    def __init__(self, connection, server):
        self.socket = connection
        self.write = connection.sendall
        self._server = server

    def read(self, size):
        data = bytearray()
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise ConnectionAbortedError
            data += more
        return bytes(data)

    def request(self):
        """Read a request, and return its body."""
        self.head = read_head(self.socket)
        self._server.heads.append(self.head)
        return self.read(int(self.head.headers.get("content-length", 0)))

    def upgrade(self, followed_by=b""):
        self.request()
        self._accept(followed_by)

    def _accept(self, followed_by=b""):
        key = self.head.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.write(
            b"HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %s\r\n\r\n%s"
            % (b64encode(sha1(key.encode()).digest()), followed_by)
        )

    @staticmethod
    def frame(payload, first=0x81):
        size = len(payload)
        if size < 126:
            return bytes([first, size]) + payload
        if size < 2**16:
            return struct.pack("!BBH", first, 126, size) + payload
        return struct.pack("!BBQ", first, 127, size) + payload

    def read_frame(self):
        first, second = self.read(2)
        size = second & 127
        if size >= 126:
            size = int.from_bytes(self.read(2 if size == 126 else 8))
        mask = self.read(4)
        return first & 15, apply_mask(self.read(size), mask)

    def close_frame(self, code, reason=b""):
        self.write(self.frame(code.to_bytes(2) + reason, 0x88))

    def start_events(self):
        self.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: Text/Event-Stream; charset=utf-8\r\n"
            b"Transfer-Encoding: chunked\r\n\r\n"
        )

    def chunk(self, data):
        self.write(b"%x\r\n%s\r\n" % (len(data), data))

    def answer(self, *messages):
        """On either route: take a request, send `messages` or else echo it, and end politely."""
        body = self.request()
        if self.head.method == "GET":
            self._accept()
            body = self.read_frame()[1]
            self.write(b"".join(map(self.frame, messages or [body])))
            self.close_frame(1000)
            self.read_frame()
        else:
            self.start_events()
            self.chunk(b"".join(b"data: %s\n\n" % message for message in messages or [body]))
            self.chunk(b"")

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()

    def freeze(self):
        """Neither read nor write until the test is over."""
        self._server.over.wait()


class Server(LoopbackServer):
    def __init__(self, script, tls):
        super().__init__(lambda connection: script(Peer(connection, self)), tls)
        self.heads = []
        self.over = threading.Event()

    def url(self, scheme, host="127.0.0.1"):
        return f"{scheme}{'s' if self._tls else ''}://{host}:{self.port}/v1/responses"


@pytest.fixture
def serve():
    """Start a server that runs `script(peer)` for each connection. By default it echoes."""
    with ExitStack() as stack:

        def start(script=Peer.answer, tls=None):
            server = stack.enter_context(Server(script, tls))
            stack.callback(server.over.set)
            return server

        yield start


@pytest.fixture
def talk():
    """Send one request, and return every frame and then the close that ended the link."""

    async def send(link, request):
        if request is not None:
            with suppress(LinkClosed):  # `receive` raises it too
                await link.send(request)

    async def talk(url, request="hello", **settings):
        frames = []
        async with aclosing(transport_for(Endpoint(url, **settings))) as transport:
            with pytest.raises(LinkClosed) as caught:
                async with transport.connect() as link, in_background(lambda: send(link, request)):
                    while True:
                        frames += await link.receive()
        assert (caught.value.__cause__, caught.value.__context__) == (None, None)
        return frames, caught.value.close

    return talk


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(params=["ws", "http"])
def scheme(request):
    return request.param


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(autouse=True)
def _bare_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_API_KEY")):
            monkeypatch.delenv(name)

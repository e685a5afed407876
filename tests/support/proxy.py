"""An HTTP proxy on loopback, and the threaded server that it is built on."""

import select
import socket
import threading
from base64 import b64encode
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit


class Head(NamedTuple):
    """The start of a request. Header names are in lower case."""

    method: str
    target: str
    headers: dict


def read_head(connection):
    """Read a request up to its blank line, and not a byte further."""
    raw = b""
    while not raw.endswith(b"\r\n\r\n"):
        if not (byte := connection.recv(1)):
            raise ConnectionAbortedError
        raw += byte
    start, *lines = raw.decode().strip().split("\r\n")
    pairs = (line.partition(":") for line in lines)
    return Head(*start.split()[:2], {name.lower(): value.strip() for name, _, value in pairs})


class LoopbackServer:
    """Within its `with` block, calls `handle(socket)` in a thread for each connection."""

    def __init__(self, handle, tls=None):
        self._handle = handle
        self._tls = tls
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._threads = [threading.Thread(target=self._accept, daemon=True)]
        self._stopping = False
        self.port = self._listener.getsockname()[1]
        self.connections = []

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._threads[0].join()
        self._listener.close()
        for connection in self.connections:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join(5)

    def _accept(self):
        while True:
            connection, _ = self._listener.accept()
            if self._stopping:
                return connection.close()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self._tls:
                connection = self._tls.wrap_socket(
                    connection, server_side=True, do_handshake_on_connect=False
                )
            self.connections.append(connection)
            thread = threading.Thread(target=self._serve, args=[connection], daemon=True)
            self._threads.append(thread)
            thread.start()

    def _serve(self, connection):
        with connection, suppress(OSError):
            self._handle(connection)


class Proxy(LoopbackServer):
    """Tunnels and forwards, and lists what it was asked in `requests`.

    Whatever host is asked for, it dials that port on loopback. So a URL such as
    wss://provider.test:PORT works through the proxy and in no other way.
    `login` is a "user:password" to insist on; `answer` is raw bytes to refuse everything with.
    """

    def __init__(self, *, login=None, answer=None, tls=None):
        super().__init__(self._relay, tls)
        self._login = login and "Basic " + b64encode(login.encode()).decode()
        self._answer = answer
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.requests = []

    def _relay(self, client):
        head = read_head(client)
        self.requests.append(head)
        if self._answer is not None:
            return client.sendall(self._answer)
        if self._login and head.headers.get("proxy-authorization") != self._login:
            return client.sendall(b"HTTP/1.1 407 No\r\nContent-Length: 7\r\n\r\nSign in")
        url = urlsplit(f"//{head.target}" if head.method == "CONNECT" else head.target)
        with socket.create_connection(("127.0.0.1", url.port)) as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if head.method == "CONNECT":
                client.sendall(b"HTTP/1.0 200 Connected\r\n\r\n")
            else:
                kept = (f"{n}: {v}\r\n" for n, v in head.headers.items() if "proxy" not in n)
                target = f"{url.path}?{url.query}".removesuffix("?")
                server.sendall(f"{head.method} {target} HTTP/1.1\r\n{''.join(kept)}\r\n".encode())
            return _pump(client, server)


def _pump(one, other):
    while True:
        for source in select.select([one, other], [], [])[0]:
            if not (data := source.recv(65536)):
                return
            (other if source is one else one).sendall(data)

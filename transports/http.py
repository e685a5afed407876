"""The HTTP transport: each link makes one POST, which is answered with server-sent events.

httpx2 only decodes the events. Its client and its pool cannot connect before there is a request,
and a link must, so that `connect_timeout` covers the dial.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial

import anyio
import anyio.lowlevel
import httpcore2
import httpx2

from turnfold.engine.close import Close
from turnfold.engine.errors import UsageError
from turnfold.engine.settings import Route
from turnfold.transports.endpoint import Endpoint
from turnfold.transports.endpoint.headers import sign_in
from turnfold.transports.failures import refusal
from turnfold.transports.inbox import HUNG_UP, Inbox, encodable
from turnfold.transports.net.connection import HttpConnection
from turnfold.transports.net.dial import dial, proxy_headers
from turnfold.transports.protocol import Link
from turnfold.transports.secrets.scrubber import Scrubber
from turnfold.transports.sse import Body
from turnfold.transports.tasks import in_background
from turnfold.transports.wakeups import new_wakeup

_MAX_UNREAD = 64 << 10  # characters


class HttpTransport:
    """Makes links that each carry one request, over connections that are kept alive."""

    route: Route = "http"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._connections: list[HttpConnection] = []
        self._signed_in: tuple[dict[str, str], Scrubber] | None = None

    @property
    def has_idle_connection(self) -> bool:
        """Whether the next link will open at once: it has nothing to dial, and no key to fetch."""
        idle = (each for each in self._connections if not each.in_use and each.is_reusable())
        return not self._endpoint.refreshable and any(idle)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Link]:
        """Opens a link: at once if a connection was kept alive, and otherwise after a dial."""
        if self._signed_in is None or self._endpoint.refreshable:
            self._signed_in = await sign_in(self._endpoint)
        headers, scrubber = self._signed_in
        inbox = Inbox(scrubber)
        with inbox.ending_on_failure():
            connection = await self._take_connection()
        inbox.raise_if_ended()
        link = _HttpLink(self._endpoint, headers, inbox)
        async with in_background(partial(link.exchange, connection)):
            yield link

    async def aclose(self) -> None:
        """Closes every connection."""
        while self._connections:
            await self._connections.pop().aclose()

    async def _take_connection(self) -> HttpConnection:
        for connection in [each for each in self._connections if not each.in_use]:
            if connection.is_reusable():
                connection.in_use = True
                return connection
            self._connections.remove(connection)
            await connection.aclose()  # never yields, so no other link can take the next one
        # Many proxies tunnel only to port 443, so a plain request is forwarded.
        self._connections.append(await dial(self._endpoint, tunnel=self._endpoint.address.secure))
        return self._connections[-1]


class _HttpLink:
    def __init__(self, endpoint: Endpoint, headers: dict[str, str], inbox: Inbox) -> None:
        self._endpoint = endpoint
        self._headers = headers
        self._inbox = inbox
        self._changed = new_wakeup()  # by `send`, and when frames enter or leave the inbox
        self._unread = 0
        self._body: bytes | None = None

    async def send(self, text: str) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._inbox.raise_if_ended()
        if self._body is not None:
            raise UsageError("An HTTP link serves one request. Connect again for the next.")
        self._body = encodable(text).encode()
        self._changed.notify()

    async def receive(self) -> Sequence[str]:
        frames = await self._inbox.take(self._changed.wait)
        if self._unread >= _MAX_UNREAD:
            self._changed.notify()
        self._unread = 0
        return frames

    async def exchange(self, connection: HttpConnection) -> None:
        """Posts the request once there is one, reads the response, and frees the connection."""
        try:
            while self._body is None:
                await self._changed.wait()
            with self._inbox.ending_on_failure():
                async with aclosing(await self._post(connection, self._body)) as response:
                    close = await self._read(response)
                self._inbox.end(close)  # no sooner, or the next link would find no idle connection
        except anyio.get_cancelled_exc_class():
            self._inbox.end(HUNG_UP)
            raise
        finally:
            self._changed.notify()
            connection.in_use = False
            if not connection.is_idle():
                await connection.aclose()

    async def _post(self, connection: HttpConnection, body: bytes) -> httpcore2.Response:
        server, proxy = self._endpoint.address, self._endpoint.proxy_address
        target, headers = server.target, self._headers | {"Content-Length": str(len(body))}
        if proxy and not server.secure:
            target = f"http://{server.authority}{target}"
            headers |= proxy_headers(proxy)
        return await connection.send_request("POST", target, headers, body)

    async def _read(self, response: httpcore2.Response) -> Close:
        headers = httpx2.Headers(response.headers)
        if problem := _problem_with(response.status, headers):
            return await refusal(problem, response)
        labelled = headers.get("content-type", "").lower().startswith("text/event-stream")
        async with aclosing(response.aiter_stream()) as chunks:
            body = Body(chunks, response.status, self._endpoint.max_frame_size, self._note_life)
            async with aclosing(body.frames(labelled_as_events=labelled)) as frames:
                async for frame in frames:
                    self._inbox.frames.append(frame)
                    self._unread += len(frame)
                    self._changed.notify()
                    while self._unread >= _MAX_UNREAD:
                        await self._changed.wait()
        return Close(code=1000)

    def _note_life(self) -> None:
        self._inbox.alive = True
        self._changed.notify()


def _problem_with(status: int, headers: httpx2.Headers) -> str | None:
    if not httpx2.codes.is_success(status):
        return "the request was refused"
    if headers.get("content-encoding", "").lower() not in ("", "identity"):
        return "the answer is compressed, although the request forbade that"
    return None

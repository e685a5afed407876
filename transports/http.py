"""The HTTP transport: one POST to a link, answered with server-sent events.

httpx2 decodes the events. The request goes straight to its pool, httpcore2, because httpx2's client
takes no dialer and logs each URL with its query.
"""

import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from contextvars import ContextVar
from typing import Any, Literal

import anyio
import anyio.lowlevel
import httpcore2
import httpx2

from turnfold.engine.close import Close
from turnfold.engine.errors import UsageError
from turnfold.transports.endpoint import Endpoint
from turnfold.transports.failures import FAILURES, describe, refusal, too_large
from turnfold.transports.inbox import HUNG_UP, Inbox, encodable
from turnfold.transports.net.dial import Wire, dial, proxy_headers, sign_in
from turnfold.transports.protocol import Link
from turnfold.transports.secrets import Redactor
from turnfold.transports.tasks import in_background

# Long enough to span most tool calls, and shorter than the usual 60 s of a load balancer.
_KEEP_ALIVE = 30

_MOST_UNREAD = 64 << 10  # characters

_redactor: ContextVar[Redactor | None] = ContextVar("turnfold_redactor", default=None)


class HttpTransport:
    """Makes links that each carry one request, over connections that are kept alive."""

    route: Literal["http"] = "http"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pool = httpcore2.AsyncConnectionPool(
            max_connections=None, keepalive_expiry=_KEEP_ALIVE, network_backend=_Dialer(endpoint)
        )
        for name in ("httpcore2.connection", "httpcore2.http11"):
            logging.getLogger(name).addFilter(_redact_log)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Link]:
        """Get a link once it has a connection, either kept alive or new."""
        link = _HttpLink(self._endpoint, self._pool, *await sign_in(self._endpoint))
        async with in_background(link.exchange):
            await link.connected()
            yield link

    async def aclose(self) -> None:
        """Close the connections that were kept alive."""
        await self._pool.aclose()


class _HttpLink:
    def __init__(
        self,
        endpoint: Endpoint,
        pool: httpcore2.AsyncConnectionPool,
        headers: dict[str, str],
        redactor: Redactor,
    ) -> None:
        self._endpoint = endpoint
        self._pool = pool
        self._headers = headers
        self._inbox = Inbox(redactor)
        self._changed = anyio.Event()  # set when frames enter or leave the inbox
        self._unread = 0
        self._body = b""
        self._dialled = anyio.Event()
        self._sent = anyio.Event()

    async def connected(self) -> None:
        await self._dialled.wait()
        self._inbox.raise_if_ended()

    async def send(self, text: str) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._inbox.raise_if_ended()
        if self._sent.is_set():
            raise UsageError("An HTTP link serves one request. Connect again for the next.")
        self._body = encodable(text).encode()
        self._sent.set()

    async def receive(self) -> list[str]:
        if self._inbox.has_news:
            await anyio.lowlevel.checkpoint()
        while not self._inbox.has_news:
            await self._wait_for_change()
        self._unread = 0
        self._changed.set()
        return self._inbox.take()

    async def exchange(self) -> None:
        _redactor.set(self._inbox.redactor)
        try:
            async with aclosing(await self._pool.handle_async_request(self._request())) as response:
                close = await self._read(response)
        except (*FAILURES, httpcore2.ProtocolError) as error:
            close = describe(error)
        except anyio.get_cancelled_exc_class():
            self._end(HUNG_UP)
            raise
        self._end(close)  # only now is the connection back in the pool

    async def _wait_for_change(self) -> None:
        if self._changed.is_set():
            self._changed = anyio.Event()
        await self._changed.wait()

    def _end(self, close: Close) -> None:
        self._inbox.end(close)
        self._dialled.set()
        self._changed.set()

    def _request(self) -> httpcore2.Request:
        server, proxy = self._endpoint.address, self._endpoint.proxy_address
        target, headers = server.target, dict(self._headers)
        if proxy and not server.secure:  # many proxies tunnel only to port 443
            target = f"http://{server.authority}{target}"
            headers |= proxy_headers(proxy)
        # Always "http", because the dialer has already seen to TLS.
        url = httpcore2.URL(scheme="http", host=server.host, port=server.port, target=target)
        return httpcore2.Request(
            "POST", url, headers=[*headers.items()], extensions={"trace": self._hold}
        )

    async def _hold(self, step: str, details: dict[str, Any]) -> None:
        """Pause the request between dialling and writing, as the pool has no call to only dial."""
        if step == "http11.send_request_headers.started":
            self._dialled.set()
            await self._sent.wait()
            request = details["request"]
            request.headers.append((b"Content-Length", b"%d" % len(self._body)))
            request.stream = httpx2.ByteStream(self._body)

    async def _read(self, answer: httpcore2.Response) -> Close:
        async with aclosing(answer.aiter_stream()) as body:
            if problem := _problem_with(answer.status, httpx2.Headers(answer.headers)):
                return await refusal(problem, answer.status, answer.headers, body)
            limit = self._endpoint.max_frame_size
            try:
                async for event in _events(body, limit):
                    if event.data:  # every API repeats an event's name in its data
                        self._inbox.frames.append(event.data)
                        self._unread += len(event.data)
                        self._changed.set()
                    while self._unread >= _MOST_UNREAD:
                        await self._wait_for_change()
            except httpx2.SSEError:
                return too_large(limit)
        return Close(code=1000)


def _events(body: AsyncIterator[bytes], limit: int) -> httpx2.EventSource:
    async def terminated() -> AsyncGenerator[bytes]:
        async for chunk in body:
            yield chunk
        yield b"\r\n"  # some servers leave out the last blank line

    response = httpx2.Response(
        200,
        headers={"Content-Type": "text/event-stream"},
        content=terminated(),
        request=httpx2.Request("POST", "/"),
        default_encoding="utf-8-sig",  # the format's only encoding, which may open with a BOM
    )
    return httpx2.EventSource(response, max_event_size=limit + len("data: "))


def _problem_with(status: int, headers: httpx2.Headers) -> str | None:
    if not httpx2.codes.is_success(status):
        return "the request was refused"
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "text/event-stream":
        return "the answer is not an event stream"
    if headers.get("content-encoding", "").lower() not in ("", "identity"):
        return "the answer is compressed, although the request forbade that"
    return None


def _redact_log(record: logging.LogRecord) -> bool:
    """Clean the pool's debug log, which quotes answers' headers. Others' records pass as is."""
    if redactor := _redactor.get():
        record.msg, record.args = redactor.text(record.getMessage()), ()
    return True


class _Dialer(httpcore2.AsyncNetworkBackend):
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    async def connect_tcp(self, *_: Any, **__: Any) -> httpcore2.AsyncNetworkStream:
        return _PoolStream(await dial(self._endpoint, tunnel=self._endpoint.address.secure))


class _PoolStream(httpcore2.AsyncNetworkStream):
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return await self._wire.read()
        except anyio.EndOfStream:
            return b""

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if buffer:
            await self._wire.write(buffer)

    async def aclose(self) -> None:
        self._wire.tcp.close()

    def get_extra_info(self, info: str) -> bool | None:
        return self._wire.tcp.is_readable() if info == "is_readable" else None

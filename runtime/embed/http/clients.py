"""httpx2 clients that send each request for a model's response through the engine."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
import httpx2

from turnfold.embed import background, blocks
from turnfold.embed.http import wire
from turnfold.embed.http.relay import Relay, Upstream
from turnfold.engine.errors import UsageError
from turnfold.engine.settings import RetryPolicy, Settings

_RETRY = RetryPolicy()

# What the SDKs give the clients that they make themselves.
_DEFAULTS: dict[str, Any] = {
    "follow_redirects": True,
    "limits": httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
}


class _Embedding:
    """What the two clients share."""

    def __init__(
        self, *, retry: RetryPolicy = _RETRY, hold: bool | None = None, **options: Any
    ) -> None:
        if not isinstance(retry, RetryPolicy):
            raise UsageError("retry must be a RetryPolicy")
        if not isinstance(hold, bool | None):
            raise UsageError(f"hold must be True, False or None, not {hold!r}")
        self._embedded_settings = Settings(
            route="http",
            retry=retry,
            embedded=True,
            hold=hold,
            max_steps=None,
            idle_timeout=None,  # the host's own timeouts hold
            response_timeout=None,
            connect_timeout=None,
            rotate_after=None,
        )
        super().__init__(**_DEFAULTS | options)

    def _relay(self, sent: httpx2.Request, upstream: Upstream) -> Relay | None:
        """Returns the relay for a model's request, or `None` for one that passes through."""
        run, within = blocks.current()
        request = wire.read_request(sent, self._embedded_settings, within)
        if request is None and run:
            run.require_online(f"{sent.method} {sent.url.path}")
        return Relay(sent, request, run, upstream) if request else None


class Client(_Embedding, httpx2.Client):
    """An `httpx2.Client` that retries model requests, mends their histories and logs them in a run.

    A stream is held back until its first text or reasoning, so that an earlier fault is retried
    unseen. `hold=True` holds the whole response, and `hold=False` nothing. Other keywords, such as
    `proxy`, `verify` and `timeout`, are httpx2's.
    """

    def send(
        self, request: httpx2.Request, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        """Sends a request, through the engine if it asks for a model's response."""
        relay = self._relay(request, _Blocking(partial(super().send, stream=True, **options)))
        if relay is None:
            return super().send(request, stream=stream, **options)
        response = background.finish(relay.response())
        if not stream:
            try:
                response.read()
            finally:
                response.close()
        return response


class AsyncClient(_Embedding, httpx2.AsyncClient):
    """Like `Client`, for asyncio or trio."""

    async def send(
        self, request: httpx2.Request, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        """Sends a request, through the engine if it asks for a model's response."""
        relay = self._relay(request, _Awaiting(partial(super().send, stream=True, **options)))
        if relay is None:
            return await super().send(request, stream=stream, **options)
        response = await relay.response()
        if not stream:
            try:
                await response.aread()
            finally:
                await response.aclose()
        return response


class _Blocking:
    def __init__(self, send: Callable[[httpx2.Request], httpx2.Response]) -> None:
        self.wait: background.Wait = background.blocking
        self._send = send
        self._response: httpx2.Response | None = None

    async def post(self, request: httpx2.Request) -> httpx2.Response:
        self._response = self._send(request)
        self._chunks = self._response.iter_bytes()
        return self._response

    async def read(self) -> bytes | None:
        return next(self._chunks, None)

    async def close(self) -> None:
        if self._response:
            self._response.close()


class _Awaiting:
    def __init__(self, send: Callable[[httpx2.Request], Awaitable[httpx2.Response]]) -> None:
        self.wait: background.Wait = background.awaiting
        self._send = send
        self._response: httpx2.Response | None = None

    async def post(self, request: httpx2.Request) -> httpx2.Response:
        self._response = await self._send(request)
        self._chunks: Any = self._response.aiter_bytes()
        return self._response

    async def read(self) -> bytes | None:
        chunk: bytes | None = await anext(self._chunks, None)
        return chunk

    async def close(self) -> None:
        if self._response:
            with anyio.CancelScope(shield=True):
                await self._chunks.aclose()
                await self._response.aclose()

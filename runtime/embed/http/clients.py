"""httpx2 clients that send each request for a model's response through the engine."""

import weakref
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

import anyio
import httpx2
from attrs import evolve

from turnfold.embed import background, blocks
from turnfold.embed.exchanges import Exchange
from turnfold.embed.http import wire
from turnfold.embed.http.fallbacks import Fallbacks, by_dialect
from turnfold.embed.http.relay import Relay, Upstream
from turnfold.embed.sessions import Pool
from turnfold.engine.errors import UsageError
from turnfold.engine.settings import RetryPolicy, Settings
from turnfold.options.models import look_up
from turnfold.options.targets import Target

_RETRY = RetryPolicy()

# What the SDKs give the clients that they make themselves.
_DEFAULTS: dict[str, Any] = {
    "follow_redirects": True,
    "limits": httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
}


class _Embedding:
    """What the two clients share."""

    def __init__(
        self,
        *,
        retry: RetryPolicy = _RETRY,
        hold: bool | None = None,
        fallbacks: Iterable[Target] = (),
        **options: Any,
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
        self._fallbacks = by_dialect(fallbacks)
        self._sessions = Pool()
        weakref.finalize(self, self._sessions.close_soon)
        super().__init__(**_DEFAULTS | options)

    def _relay(self, sent: httpx2.Request, upstream: Upstream) -> Relay | None:
        """Returns the relay for a model's request, or `None` for one that passes through."""
        run, within = blocks.current()
        if (read := wire.read_request(sent, self._embedded_settings, within)) is None:
            if run:
                run.require_online(f"{sent.method} {sent.url.path}")
            return None
        request, secrets = read
        settings = request.settings
        fallbacks = self._fallbacks.get(settings.dialect, Fallbacks())
        if self._fallbacks and not fallbacks.providers:
            raise UsageError(f"no fallback speaks the {settings.dialect} API, as this request does")
        prices = look_up(settings.model, settings.url).prices if run else ()
        settings = evolve(settings, fallbacks=tuple(fallbacks.providers), prices=prices)
        request = evolve(request, settings=settings)
        return Relay(sent, Exchange(request, run, self._sessions), upstream, secrets, fallbacks)


class Client(_Embedding, httpx2.Client):
    """An `httpx2.Client` that retries model requests, mends their histories and logs them in a run.

    A stream is held back until its first text or reasoning, so that an earlier fault is retried
    unseen. `hold=True` holds the whole response, and `hold=False` nothing. `fallbacks` of the
    request's dialect take over as they do in a session. Other keywords, such as `proxy`,
    `verify` and `timeout`, are httpx2's.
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
    def __init__(self, send: Callable[..., httpx2.Response]) -> None:
        self.wait: background.Wait = background.blocking
        self._send = send
        self._response: httpx2.Response | None = None

    async def post(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        self._response = self._send(request, **options)
        self._chunks = self._response.iter_bytes()
        return self._response

    async def read(self) -> bytes | None:
        return next(self._chunks, None)

    async def close(self) -> None:
        if self._response:
            self._response.close()


class _Awaiting:
    def __init__(self, send: Callable[..., Awaitable[httpx2.Response]]) -> None:
        self.wait: background.Wait = background.awaiting
        self._send = send
        self._response: httpx2.Response | None = None

    async def post(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        self._response = await self._send(request, **options)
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

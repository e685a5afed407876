"""One request of the host's, on the host's side: posts it as often as told, and passes bytes on."""

import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator
from contextlib import suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from typing import Any, Protocol, TypeVar

import httpx2

from turnfold.embed import background
from turnfold.embed.exchanges import Exchange, Over, Post, Progress
from turnfold.embed.http import wire
from turnfold.embed.http.fallbacks import Fallbacks
from turnfold.engine.close import Close
from turnfold.engine.events import Closed, Event, Received
from turnfold.engine.inspection.answers import Answer
from turnfold.transports import LinkClosed
from turnfold.transports.endpoint.headers import sign_in
from turnfold.transports.secrets.fields import Secret, restore
from turnfold.transports.secrets.scrubber import Scrubber
from turnfold.transports.sse import Splitter

T = TypeVar("T")

_NO_RETRY = (b"x-should-retry", b"false")
_NO_SECRETS = Scrubber()

_given_up: ContextVar[tuple[int, httpx2.RequestError] | None] = ContextVar(
    "turnfold_given_up", default=None
)
"""The hash of the last body that met a network error for good, with that error."""


class Upstream(Protocol):
    """The host's own client, blocking or not. It holds one response at a time."""

    wait: background.Wait

    async def post(self, request: httpx2.Request, **options: Any) -> httpx2.Response: ...
    async def read(self) -> bytes | None: ...
    async def close(self) -> None: ...


class Relay(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Gets a response for the host, and is that response's body."""

    def __init__(
        self,
        sent: httpx2.Request,
        exchange: Exchange,
        upstream: Upstream,
        secrets: tuple[Secret, ...],
        fallbacks: Fallbacks,
    ) -> None:
        self._sent, self._exchange = sent, exchange
        self._upstream = upstream
        self._secrets, self._fallbacks = secrets, fallbacks
        self._end = weakref.finalize(self, exchange.loop.post, exchange.end)
        self._start_attempt(0)

    def _wait(self, job: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return self._upstream.wait(self._exchange.loop.start(job))

    def _start_attempt(self, attempt: int) -> None:
        self._attempt = attempt
        self._response: httpx2.Response | None = None
        self._splitter, self._scrubber = Splitter(), _NO_SECRETS
        self._held: list[bytes] = []
        self._error: httpx2.RequestError | None = None
        self._has_head = self._is_drained = False
        self._over: Over | None = None

    async def response(self) -> httpx2.Response:
        """Returns the response, once it may be shown. Raises what the host's client raised."""
        began = time.monotonic()
        try:
            self._refuse_retry()
            order = await self._wait(self._exchange.begin())
            response = (
                self._from_log(order) if isinstance(order, Answer) else await self._live(order)
            )
        except BaseException:
            await self.aclose()
            raise
        response.elapsed = timedelta(seconds=time.monotonic() - began)
        return response

    def _refuse_retry(self) -> None:
        """Answers an SDK's own retry at once. No header can forbid one after a network error."""
        if (given_up := _given_up.get()) is None:
            return
        is_retry = self._sent.headers.get("x-stainless-retry-count", "0") != "0"
        if is_retry and given_up[0] == hash(self._sent.content):
            raise given_up[1]
        _given_up.set(None)

    async def _live(self, order: Post | Over) -> httpx2.Response:
        progress: Progress | Over = "retry"
        while progress == "retry":
            assert isinstance(order, Post)
            progress = await self._post(order)
            while progress == "hold":
                progress = await self._read()
            if progress == "retry":
                await self._upstream.close()
                order = await self._wait(self._exchange.next_order())
        if self._error:
            raise self._giving_up(self._error)
        assert self._response
        headers = wire.headers_of(self._response)
        if not self._response.is_success:
            headers = [*(pair for pair in headers if pair[0].lower() != _NO_RETRY[0]), _NO_RETRY]
        kept = {k: v for k, v in self._response.extensions.items() if isinstance(v, bytes)}
        return httpx2.Response(
            self._response.status_code,
            headers=headers,
            stream=self,
            request=self._sent,
            extensions=kept,
        )

    async def _post(self, order: Post) -> Progress | Over:
        self._start_attempt(order.attempt)
        try:
            request, secrets = await self._request_for(order)
        except LinkClosed as refused:  # a fallback's key could not be had
            return await self._report(Closed(order.attempt, refused.close))
        options = {"auth": None} if order.target else {}
        try:
            self._response = response = await self._upstream.post(request, **options)
        except httpx2.RequestError as error:
            return await self._lost(error)
        self._scrubber = wire.scrubber_for(request, secrets)  # now that any `auth` has signed it
        if response.is_success:
            return "hold"
        with suppress(httpx2.RequestError):  # the status matters most
            while (chunk := await self._upstream.read()) is not None:
                self._held.append(chunk)
        self._is_drained = True
        return await self._report(self._refusal("the request was refused"))

    async def _request_for(self, order: Post) -> tuple[httpx2.Request, tuple[Secret, ...]]:
        """Returns the request to post, and the secrets in its fields."""
        if order.text is None:
            return self._sent, self._secrets
        if not order.target:
            return wire.with_body(self._sent, restore(order.text, self._secrets)), self._secrets
        endpoint = self._fallbacks.endpoints[order.target - 1]
        secrets = (*self._secrets, *self._fallbacks.secrets[order.target - 1])
        headers, _ = await self._wait(sign_in(endpoint))
        return wire.elsewhere(self._sent, endpoint, headers, restore(order.text, secrets)), secrets

    async def _read(self) -> Progress | Over:
        """Reads until there is something to tell the engine, and returns what it makes of that."""
        facts: list[Event] = []
        while not facts:
            try:
                chunk = await self._upstream.read()
            except httpx2.RequestError as error:
                return await self._lost(error)
            facts = self._take(chunk)
            if chunk is None and self._splitter.is_foreign:
                facts.append(self._refusal("the answer is neither an event stream nor JSON"))
            elif chunk is None:
                facts.append(Closed(self._attempt, Close(1000)))
        return await self._report(*facts)

    def _take(self, chunk: bytes | None) -> list[Event]:
        """Holds the whole events of a chunk, and returns the facts about them."""
        whole, frames = self._splitter.feed(chunk)
        self._held.append(whole)
        self._is_drained = chunk is None
        if not frames:
            return []
        received = Received(self._attempt, tuple(self._scrubber.frames(frames)))
        if self._has_head:
            return [received]
        assert self._response and self._splitter.form
        self._has_head, form = True, self._splitter.form
        return [wire.head_of(self._response, self._attempt, form, self._scrubber), received]

    async def _lost(self, error: httpx2.RequestError) -> Progress | Over:
        self._is_drained = True
        progress = await self._report(self._closed(wire.loss(error)))
        if self._error:
            self._error = error
        return progress

    def _refusal(self, reason: str) -> Closed:
        assert self._response
        return self._closed(wire.refusal(reason, self._response, b"".join(self._held)))

    def _closed(self, close: Close) -> Closed:
        return Closed(self._attempt, self._scrubber.close(close))

    async def _report(self, *facts: Event) -> Progress | Over:
        progress = await self._wait(self._exchange.report(self._attempt, *facts))
        if isinstance(progress, Over):
            self._over = progress
            self._end.detach()
            if progress.failure and progress.failure.close and not progress.failure.status:
                self._error = httpx2.RemoteProtocolError(str(progress.failure), request=self._sent)
        return progress

    def _giving_up(self, error: httpx2.RequestError) -> httpx2.RequestError:
        _given_up.set((hash(self._sent.content), error))
        return error

    def _from_log(self, answer: Answer) -> httpx2.Response:
        failure, head = answer.failure, answer.head
        if failure and failure.close and failure.close.status:
            status, body = failure.close.status, failure.close.body.encode()
            headers = [(b"content-type", b"application/json"), _NO_RETRY]
        elif head and not (failure and failure.close):
            status, body = head.status, wire.joined(answer.frames, head.form)
            headers = [(name.encode(), value.encode()) for name, value in head.headers.items()]
        else:
            raise self._giving_up(httpx2.ReadError(str(failure), request=self._sent))
        self._held, self._is_drained, self._over = [body], True, Over(failure)
        return httpx2.Response(status, headers=headers, stream=self, request=self._sent)

    async def _next_bytes(self) -> bytes | None:
        """Returns more of the body, or `None` at its end."""
        while not (ready := b"".join(self._held)):
            if self._error:
                raise self._error
            if self._is_drained or (self._over and self._over.failure):
                return None
            await (self._read_on() if self._over else self._read())
        self._held.clear()
        return ready

    async def _read_on(self) -> None:
        """Reads what follows a whole response. A fault there takes nothing from the host."""
        chunk = None
        with suppress(httpx2.RequestError):
            chunk = await self._upstream.read()
        for fact in self._take(chunk):
            self._exchange.loop.post(partial(self._exchange.note, fact))

    def __iter__(self) -> Iterator[bytes]:
        while (ready := background.finish(self._next_bytes())) is not None:
            yield ready

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (ready := await self._next_bytes()) is not None:
            yield ready

    def close(self) -> None:
        """Drops the provider's response, and frees the session."""
        background.finish(self.aclose())

    async def aclose(self) -> None:
        """Does as `close`."""
        self._end()
        await self._upstream.close()

"""The event loop on which embedded sessions are driven, and the two ways to wait for it.

It has a thread of its own, because a host may block its own loop while it waits for the log, as
when it calls a plain tool from a coroutine.

Code on the host's side is written once, as coroutines that are given a `Wait`. With `blocking`
such a coroutine never suspends, so `finish` can run it with no event loop.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from typing import Any, Protocol, TypeVar

import anyio

from turnfold.driver.backends import current_backend

T = TypeVar("T")


class Wait(Protocol):
    """Runs a job on the background loop, and returns its result. Giving up cancels the job."""

    def __call__(self, job: Coroutine[Any, Any, T], /) -> Awaitable[T]: ...


class _Thread:
    def __init__(self) -> None:
        self._forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._starting = threading.RLock()  # a finalizer may post while this is held
        self._loop: asyncio.AbstractEventLoop | None = None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = loop = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name="turnfold", daemon=True).start()
            return self._loop


_thread = _Thread()


def start(job: Coroutine[Any, Any, T]) -> Future[T]:
    """Starts a job on the loop. It sees none of the caller's context, such as its event loop."""
    return Context().run(asyncio.run_coroutine_threadsafe, job, _thread.loop())


async def blocking(job: Coroutine[Any, Any, T]) -> T:
    """Waits for a job by blocking the thread."""
    future = start(job)
    try:
        return future.result()
    finally:
        future.cancel()


async def awaiting(job: Coroutine[Any, Any, T]) -> T:
    """Waits for a job under asyncio or trio."""
    done, call_soon = anyio.Event(), current_backend().threadsafe_caller()
    future = start(job)
    future.add_done_callback(lambda _: call_soon(done.set))
    try:
        await done.wait()
        return future.result()
    finally:
        future.cancel()


async def insist(wait: Wait, job: Coroutine[Any, Any, T]) -> T:
    """Waits for a job that must be done even if the host is cancelled or interrupted."""
    future = start(job)

    async def outcome() -> T:
        return await asyncio.shield(asyncio.wrap_future(future))

    if wait is blocking:
        return future.result()
    with anyio.CancelScope(shield=True):
        await wait(outcome())
    return future.result()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Returns the result of a coroutine that waits only by blocking."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking coroutine was suspended")


def post(callback: Callable[[], object]) -> None:
    """Has the loop call `callback`, after all that was started before it."""
    _thread.loop().call_soon_threadsafe(callback, context=Context())

"""The event loops on which embedded sessions are driven, and the two ways to wait for them.

Each has a thread of its own, because a host may block its own loop while it waits for the log, as
when it calls a plain tool from a coroutine. That thread calls the store too, which halves the
switches between threads. So runs are spread over several loops, and a slow sync holds up few.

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


class Loop:
    """An event loop in a thread that starts when it is first needed."""

    def __init__(self) -> None:
        self._forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def start(self, job: Coroutine[Any, Any, T]) -> Future[T]:
        """Starts a job. It sees none of the caller's context, such as its event loop."""
        return Context().run(asyncio.run_coroutine_threadsafe, job, self._running())

    def post(self, callback: Callable[[], object]) -> None:
        """Has the loop call `callback`, after all that was started before it."""
        self._running().call_soon_threadsafe(callback, context=Context())

    def _forget(self) -> None:
        self.users: set[object] = set()
        self._starting = threading.RLock()  # a finalizer may post while this is held
        self._loop: asyncio.AbstractEventLoop | None = None

    def _running(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = loop = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name="turnfold", daemon=True).start()
            return self._loop


OUTSIDE_RUNS = Loop()
"""The loop of the requests that no store can hold up."""

_FOR_RUNS = [Loop() for _ in range(32)]


def least_busy() -> Loop:
    """Returns the loop with the fewest `users`."""
    return min(_FOR_RUNS, key=lambda loop: len(loop.users))


class Wait(Protocol):
    """Returns a job's result. Giving up cancels the job, unless the caller will `insist`."""

    def __call__(self, job: Future[T], /, *, insist: bool = False) -> Awaitable[T]: ...


async def blocking(job: Future[T], /, *, insist: bool = False) -> T:
    """Waits for a job by blocking the thread."""
    try:
        return job.result()
    finally:
        if not insist:
            job.cancel()


async def awaiting(job: Future[T], /, *, insist: bool = False) -> T:
    """Waits for a job under asyncio or trio."""
    done, call_soon = anyio.Event(), current_backend().threadsafe_caller()
    job.add_done_callback(lambda _: call_soon(done.set))
    if insist:
        with anyio.CancelScope(shield=True):
            await done.wait()
        return job.result()
    try:
        await done.wait()
        return job.result()
    finally:
        job.cancel()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Returns the result of a coroutine that waits only by blocking."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking coroutine was suspended")

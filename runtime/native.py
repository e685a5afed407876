"""The waits and tasks that every delta and append meets, on the event loop's own primitives.

Everything else uses anyio. Its events and clock look the event loop up at each use, which makes
them three times as dear as these, and under trio it wraps each task in a scope and an event.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVarTuple

import anyio.lowlevel
import sniffio
import trio

Ts = TypeVarTuple("Ts")

notice_cancellation = anyio.lowlevel.checkpoint_if_cancelled
"""Comes before each wait under asyncio, where anyio cannot cancel a task that is always ready."""


class Bell(Protocol):
    """Wakes the tasks that wait on it. It remembers no ring, so they look before they wait."""

    def ring(self) -> None:
        """Wake every task that is waiting."""

    async def wait(self, deadline: float = math.inf) -> None:
        """Wait for a ring, or until the event loop's clock reaches `deadline`."""


class Scope(Protocol):
    """A cancel scope."""

    def cancel(self) -> None:
        """Cancel what runs inside it."""


class Tasks(Protocol):
    """An open task group."""

    @property
    def cancel_scope(self) -> Scope:
        """The scope around the group's block and its tasks."""

    def start_soon(self, job: Callable[[*Ts], Coroutine[Any, Any, None]], /, *args: *Ts) -> object:
        """Begin a task, in a copy of the caller's context."""


def under_trio() -> bool:
    """Whether the calling task is trio's, and not asyncio's."""
    return sniffio.current_async_library() == "trio"


def new_bell() -> Bell:
    """A bell for the running event loop."""
    return _TrioBell() if under_trio() else _AsyncioBell()


def task_group() -> AbstractAsyncContextManager[Tasks]:
    """A task group that is cheap to start tasks in.

    Use it inside a shield: unlike anyio's, trio's lets a cancellation out as an exception group.
    """
    if under_trio():
        return trio.open_nursery(strict_exception_groups=True)
    return anyio.create_task_group()


def loop_clock() -> Callable[[], float]:
    """The running event loop's clock."""
    if under_trio():
        return trio.lowlevel.current_clock().current_time
    return asyncio.get_running_loop().time


class _TrioBell:
    def __init__(self) -> None:
        self._rung: trio.Event | None = None

    def ring(self) -> None:
        if self._rung is not None:
            self._rung.set()
            self._rung = None

    async def wait(self, deadline: float = math.inf) -> None:
        if self._rung is None:
            self._rung = trio.Event()
        if deadline == math.inf:
            await self._rung.wait()
        else:
            with trio.CancelScope(deadline=deadline):
                await self._rung.wait()


class _AsyncioBell:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiters: list[asyncio.Future[None]] = []

    def ring(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait(self, deadline: float = math.inf) -> None:
        self._waiters.append(waiter := self._loop.create_future())
        alarm = None
        if deadline != math.inf:  # rounded up, as uvloop would ring early between its ticks
            alarm = self._loop.call_at(math.ceil(deadline * 1000) / 1000, self.ring)
        try:
            await notice_cancellation()
            await waiter
        finally:
            self._waiters.remove(waiter)
            if alarm:
                alarm.cancel()

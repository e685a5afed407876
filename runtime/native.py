"""The waits that every delta and append meets, on the event loop's own primitives.

anyio's events and clock look the event loop up at each use, which makes them three times as dear.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Protocol

import anyio.lowlevel
import sniffio
import trio

notice_cancellation = anyio.lowlevel.checkpoint_if_cancelled
"""Comes before each wait under asyncio, where anyio cannot cancel a task that is always ready."""


class Bell(Protocol):
    """Wakes the tasks that wait on it. It remembers no ring, so they look before they wait."""

    def ring(self) -> None:
        """Wake every task that is waiting."""

    async def wait(self) -> None:
        """Wait for a ring."""

    async def wait_until(self, deadline: float) -> None:
        """Wait for a ring, or for the event loop's clock. Only for a task inside a shield."""


def under_trio() -> bool:
    """Whether the calling task is trio's, and not asyncio's."""
    return sniffio.current_async_library() == "trio"


def new_bell() -> Bell:
    """A bell for the running event loop."""
    return _TrioBell() if under_trio() else _AsyncioBell()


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

    async def wait(self) -> None:
        if self._rung is None:
            self._rung = trio.Event()
        await self._rung.wait()

    async def wait_until(self, deadline: float) -> None:
        if deadline == math.inf:
            await self.wait()
        else:
            with trio.CancelScope(deadline=deadline):
                await self.wait()


class _AsyncioBell:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiters: list[asyncio.Future[None]] = []

    def ring(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait(self) -> None:
        await notice_cancellation()
        await self.wait_until(math.inf)

    async def wait_until(self, deadline: float) -> None:
        self._waiters.append(waiter := self._loop.create_future())
        alarm = None
        if deadline != math.inf:  # rounded up, as uvloop would ring early between its ticks
            alarm = self._loop.call_at(math.ceil(deadline * 1000) / 1000, self.ring)
        try:
            await waiter
        finally:
            self._waiters.remove(waiter)
            if alarm:
                alarm.cancel()

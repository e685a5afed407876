"""Lets tasks sleep until something changes.

Every delta wakes two tasks. With anyio's events, single deltas take a tenth more CPU.
"""

import asyncio
import math
from typing import Protocol

import anyio.lowlevel
import sniffio
import trio

_CANCELLATION_CHECK_EVERY = 16


class Wakeup(Protocol):
    """Wakes those who are waiting now, and remembers nothing. Check a condition before waiting."""

    def notify(self) -> None:
        """Wakes every waiting task."""

    async def wait(self, deadline: float = math.inf) -> None:
        """Waits for `notify`, or for the event loop's clock to reach `deadline`."""


def new_wakeup() -> Wakeup:
    """Returns a wakeup for the running event loop."""
    return _TrioWakeup() if sniffio.current_async_library() == "trio" else AsyncioWakeup()


class _TrioWakeup:
    def __init__(self) -> None:
        self._lot = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        if self._lot:
            self._lot.unpark_all()

    async def wait(self, deadline: float = math.inf) -> None:
        if deadline == math.inf:
            await self._lot.park()
        else:
            with trio.move_on_at(deadline):
                await self._lot.park()


class AsyncioWakeup:
    """The `Wakeup` used under asyncio."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []
        self._waits = 0

    @property
    def is_awaited(self) -> bool:
        """Whether `notify` would wake a task."""
        return bool(self._waiters) and not self._waiters[-1].done()

    def notify(self) -> None:
        """Wakes every waiting task."""
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait(self, deadline: float = math.inf) -> None:
        """Waits for `notify`, or for the event loop's clock to reach `deadline`."""
        # anyio cannot cancel a task that a busy stream always wakes first, so the task asks.
        if not self._waits % _CANCELLATION_CHECK_EVERY:
            await anyio.lowlevel.checkpoint_if_cancelled()
        self._waits += 1
        loop = asyncio.get_running_loop()
        self._waiters.append(waiter := loop.create_future())
        timer = None if deadline == math.inf else loop.call_at(deadline, self.notify)
        try:
            await waiter
        finally:
            self._waiters.remove(waiter)
            if timer:
                timer.cancel()

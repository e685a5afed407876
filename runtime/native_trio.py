"""trio's half of `native`, apart so that asyncio programs never import trio."""

import math
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import TypeVar

import trio

T = TypeVar("T")


class TrioBell:
    """The `Bell` used under trio."""

    def __init__(self) -> None:
        self._rung: trio.Event | None = None

    def ring(self) -> None:
        """Wake every task that is waiting."""
        if self._rung is not None:
            self._rung.set()
            self._rung = None

    async def wait(self, deadline: float = math.inf) -> None:
        """Wait for a ring, or until the event loop's clock reaches `deadline`."""
        if self._rung is None:
            self._rung = trio.Event()
        if deadline == math.inf:
            await self._rung.wait()
        else:
            with trio.CancelScope(deadline=deadline):
                await self._rung.wait()


class TrioThreads:
    """trio's thread cache, without the means to call back that make `to_thread` twice as dear."""

    def __init__(self, most: int) -> None:
        self._slots = trio.Semaphore(most)

    @trio.lowlevel.enable_ki_protection  # once the thread has started, this task must wait for it
    async def __call__(self, work: Callable[[], T], /) -> T:
        """Wait for what `work` returns."""
        task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
        try:
            self._slots.acquire_nowait()
        except trio.WouldBlock:
            await self._slots.acquire()
        try:
            resume = partial(token.run_sync_soon, trio.lowlevel.reschedule, task)
            trio.lowlevel.start_thread_soon(partial(copy_context().run, work), resume)
            result: T = await trio.lowlevel.wait_task_rescheduled(_refuse_to_abort)
        finally:
            self._slots.release()
        return result


def _refuse_to_abort(_: object) -> trio.lowlevel.Abort:
    return trio.lowlevel.Abort.FAILED

"""The threads in which stores work. With anyio's, a tool loop would take 12% more CPU."""

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import TypeVar

import anyio
import sniffio
import trio

from turnfold.driver.backends import current_backend

T = TypeVar("T")


class Threads:
    """Runs work in at most `limit` threads at once."""

    def __init__(self, limit: int) -> None:
        self._slots = anyio.Semaphore(limit, fast_acquire=True)
        self._backend = current_backend()

    @trio.lowlevel.enable_ki_protection  # once the thread has started, this task must wait for it
    async def run(self, work: Callable[[], T]) -> T:
        """Returns the result of `work`. A cancellation waits until it has ended."""
        context = copy_context()
        context.run(sniffio.current_async_library_cvar.set, None)
        async with self._slots:
            return await self._backend.run_in_thread(partial(context.run, work))

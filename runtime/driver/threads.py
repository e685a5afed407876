"""The hop to a thread that each append makes.

Both event loops use trio's thread cache, which needs no trio loop. The hops of anyio and of
`trio.to_thread` are slower, and asyncio's own threads take no work once the main one has ended.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

import anyio
import sniffio
import trio

from turnfold.native import under_trio

T = TypeVar("T")


class Threads:
    """Runs work in at most `most` threads at once. Cancellation waits for the work to end."""

    def __init__(self, most: int) -> None:
        self._slots = anyio.Semaphore(most)
        self._hop = _from_trio if under_trio() else _from_asyncio

    @trio.lowlevel.enable_ki_protection  # once the thread has started, this task must wait for it
    async def run(self, work: Callable[[], T]) -> T:
        """Wait for what `work` returns."""
        context = copy_context()
        context.run(sniffio.current_async_library_cvar.set, None)
        try:
            self._slots.acquire_nowait()
        except anyio.WouldBlock:
            await self._slots.acquire()
        try:
            result: T = await self._hop(partial(context.run, work))
        finally:
            self._slots.release()
        return result


async def _from_trio(work: Callable[[], object]) -> Any:
    task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
    resume = partial(token.run_sync_soon, trio.lowlevel.reschedule, task)
    trio.lowlevel.start_thread_soon(work, resume)
    return await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)


async def _from_asyncio(work: Callable[[], object]) -> Any:
    ended = _Uncancellable()

    def resume(outcome: object) -> None:
        with suppress(RuntimeError):  # the loop was closed under us, so nobody waits
            ended.get_loop().call_soon_threadsafe(ended.set_result, outcome)

    trio.lowlevel.start_thread_soon(work, resume)
    return (await ended).unwrap()


class _Uncancellable(asyncio.Future[Any]):
    """A task that is cancelled while it awaits this hears so once the result is set."""

    def cancel(self, msg: object = None) -> bool:
        return False

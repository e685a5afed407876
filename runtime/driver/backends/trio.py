"""The backend for trio."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import trio

from turnfold.driver.backends import ToolScope, ToolTasks

current_time = trio.current_time


def threadsafe_caller() -> Callable[[Callable[[], None]], None]:
    token = trio.lowlevel.current_trio_token()

    def call_soon(callback: Callable[[], None]) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(callback)

    return call_soon


async def run_in_thread(work: Callable[[], object]) -> Any:
    task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
    resume = partial(token.run_sync_soon, trio.lowlevel.reschedule, task)
    trio.lowlevel.start_thread_soon(work, resume)
    return await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)


@asynccontextmanager
async def open_tool_tasks() -> AsyncIterator[ToolTasks]:
    async with trio.open_nursery() as nursery:
        yield _ToolTasks(nursery)
        nursery.cancel_scope.cancel()


class _ToolTasks:
    def __init__(self, nursery: trio.Nursery) -> None:
        self.start_soon: Callable[..., None] = nursery.start_soon

    def new_scope(self) -> ToolScope:
        return trio.CancelScope()

    def cancelled_from_outside(self) -> bool:
        return False  # trio cancels with an exception of its own

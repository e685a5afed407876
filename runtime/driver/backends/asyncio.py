"""The backend for asyncio.

Code written for asyncio expects to be cancelled once, and then to await its clean-up. anyio would
cancel that too, so tools run in plain asyncio tasks.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
from trio.lowlevel import start_thread_soon

from turnfold.driver.backends import ToolScope, ToolTasks


def current_time() -> float:
    return asyncio.get_running_loop().time()


def threadsafe_caller() -> Callable[..., None]:
    return partial(_call_soon, asyncio.get_running_loop())


def _call_soon(loop: asyncio.AbstractEventLoop, *call: Any) -> None:
    with suppress(RuntimeError):  # the loop has been closed, so nobody is waiting
        loop.call_soon_threadsafe(*call)


async def run_in_thread(work: Callable[[], object]) -> Any:
    ended = _UncancellableFuture()
    # trio's thread cache needs no trio loop. asyncio's own refuses work once the main thread ends.
    start_thread_soon(work, partial(_call_soon, ended.get_loop(), ended.set_result))
    return (await ended).unwrap()


class _UncancellableFuture(asyncio.Future[Any]):
    """A task that is cancelled while it awaits this future finds out once the result is set."""

    def cancel(self, msg: object = None) -> bool:
        return False


@asynccontextmanager
async def open_tool_tasks() -> AsyncIterator[ToolTasks]:
    async with asyncio.TaskGroup() as group:
        tasks = _ToolTasks(group)
        try:
            yield tasks
        finally:
            await tasks.aclose()  # the group itself would cancel a tool's clean-up


class _ToolTasks:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._owner = _current_task()
        self._was_cancelled: dict[asyncio.Task[None], bool] = {}  # for each running task

    def start_soon(self, job: Callable[..., Coroutine[Any, Any, None]], /, *args: object) -> None:
        task = self._group.create_task(job(*args))
        self._was_cancelled.setdefault(task, False)  # an eager task has already begun
        task.add_done_callback(self._was_cancelled.pop)

    def new_scope(self) -> ToolScope:
        return _ToolScope(self)

    def cancelled_from_outside(self) -> bool:
        # When `asyncio.run` ends it cancels every task at once, this group's owner too.
        return self._was_cancelled.get(_current_task(), False) or self._owner.cancelling() > 0

    def cancel_once(self, task: asyncio.Task[None]) -> None:
        if not self._was_cancelled.get(task):
            self._was_cancelled[task] = True
            task.get_loop().call_soon(task.cancel)  # by then it has begun, as it would under trio

    async def aclose(self) -> None:
        for task in self._was_cancelled:
            if task.cancelling():  # `asyncio.run` came first, and the tool is cleaning up
                self._was_cancelled[task] = True
            self.cancel_once(task)
        if self._was_cancelled:
            with anyio.CancelScope(shield=True):
                await asyncio.wait(list(self._was_cancelled))


class _ToolScope:
    def __init__(self, tasks: _ToolTasks) -> None:
        self._tasks = tasks
        self._task: asyncio.Task[None] | None = None
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        if self._task:
            self._tasks.cancel_once(self._task)

    def __enter__(self) -> None:
        self._task = _current_task()
        if self._cancelled:
            self.cancel()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, asyncio.CancelledError) and self._tasks.cancelled_from_outside()


def _current_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task is not None
    return task

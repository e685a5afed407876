"""The task group for tools, which are cancelled as their event loop's own code expects.

Under asyncio that means once, after which a tool may await its clean-up. anyio's cancellation
would persist.
"""

import asyncio
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, Protocol, TypeVarTuple

import trio

from turnfold.native import under_trio
from turnfold.tasks import AsyncioTasks, Job, Tasks, TrioTasks

Ts = TypeVarTuple("Ts")


class Scope(Protocol):
    """The last block of a task. It can be cancelled even before it is entered."""

    def cancel(self) -> None:
        """Cancel what runs inside it."""

    def __enter__(self) -> object: ...
    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> bool: ...


class ToolTasks(Tasks, Protocol):
    """An open task group, whose tasks can be cancelled one by one."""

    def new_scope(self) -> Scope:
        """A scope for one of these tasks."""

    def is_cancelling_caller(self) -> bool:
        """Whether an `asyncio.CancelledError` came from outside, not from the task's own code."""


def open_tool_tasks() -> AbstractAsyncContextManager[ToolTasks]:
    """Like `open_tasks`."""
    return _TrioTools() if under_trio() else _AsyncioTools()


class _TrioTools(TrioTasks):
    def new_scope(self) -> Scope:
        return trio.CancelScope()

    def is_cancelling_caller(self) -> bool:
        return False


class _AsyncioTools(AsyncioTasks):
    def __init__(self) -> None:
        self._owner = _current_task()
        self._cancelled: set[asyncio.Task[None]] = set()

    def start_soon(self, job: Job[*Ts], /, *args: *Ts) -> None:
        task = self._group.create_task(job(*args))
        self._keep(task, partial(self._dismiss, task))

    def new_scope(self) -> Scope:
        return _AsyncioScope(self)

    def is_cancelling_caller(self) -> bool:
        # When `asyncio.run` ends, it cancels every task at once, this group's owner too.
        return _current_task() in self._cancelled or self._owner.cancelling() > 0

    def cancel(self, task: asyncio.Task[None]) -> None:
        if task not in self._cancelled:
            self._cancelled.add(task)
            task.add_done_callback(self._cancelled.discard)
            task.get_loop().call_soon(task.cancel)  # by then it has begun, as it would under trio

    def _dismiss(self, task: asyncio.Task[None]) -> None:
        if task.cancelling():  # `asyncio.run` came first, and the tool is cleaning up
            self._cancelled.add(task)
        self.cancel(task)


class _AsyncioScope:
    def __init__(self, tasks: _AsyncioTools) -> None:
        self._tasks = tasks
        self._task: asyncio.Task[None] | None = None
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        if self._task:
            self._tasks.cancel(self._task)

    def __enter__(self) -> None:
        self._task = _current_task()
        if self._cancelled:
            self.cancel()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, asyncio.CancelledError) and self._tasks.is_cancelling_caller()


def _current_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task is not None
    return task

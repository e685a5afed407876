"""The event loop's own task groups, for the tasks that each step starts.

They are cheaper than anyio's, and cancel as the loop's own code expects. Under asyncio that means
once, after which a task may await its clean-up, where anyio's cancellation would persist.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, NoReturn, Protocol, TypeVarTuple
from weakref import WeakSet

import trio

from turnfold.native import under_trio

Ts = TypeVarTuple("Ts")


class Scope(Protocol):
    """The last block of a task. It can be cancelled even before it is entered."""

    def cancel(self) -> None:
        """Cancel what runs inside it."""

    def __enter__(self) -> object: ...
    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> bool: ...


class Tasks(Protocol):
    """An open task group."""

    def start_soon(self, job: Callable[[*Ts], Coroutine[Any, Any, None]], /, *args: *Ts) -> None:
        """Begin a task, in a copy of the caller's context."""

    def new_scope(self) -> Scope:
        """A scope for one of these tasks."""

    def is_cancelling_caller(self) -> bool:
        """Whether an `asyncio.CancelledError` is our doing, and not that of the task's own code."""


@asynccontextmanager
async def open_tasks() -> AsyncIterator[Tasks]:
    """Tasks that are cancelled when the block ends. An exception comes out bare, not in a group."""
    try:
        if under_trio():
            async with trio.open_nursery(strict_exception_groups=True) as nursery:
                yield _TrioTasks(nursery)
                nursery.cancel_scope.cancel()
        else:
            async with asyncio.TaskGroup() as group:
                yield (tasks := _AsyncioTasks(group))
                tasks.cancel_all()
        return
    except BaseExceptionGroup as grouped:
        error = min(grouped.exceptions, key=lambda each: isinstance(each, trio.Cancelled))
    reraise(error)


def reraise(error: BaseException) -> NoReturn:
    """Raise an error that was taken out of a group, and leave its context as it was."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context


class _TrioTasks:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery

    def start_soon(self, job: Callable[[*Ts], Coroutine[Any, Any, None]], /, *args: *Ts) -> None:
        self._nursery.start_soon(job, *args)

    def new_scope(self) -> Scope:
        return trio.CancelScope()

    def is_cancelling_caller(self) -> bool:
        return False


class _AsyncioTasks:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._owner = _current_task()
        self._running: set[asyncio.Task[None]] = set()
        self._cancelled: WeakSet[asyncio.Task[None]] = WeakSet()

    def start_soon(self, job: Callable[[*Ts], Coroutine[Any, Any, None]], /, *args: *Ts) -> None:
        self._running.add(task := self._group.create_task(job(*args)))
        task.add_done_callback(self._running.discard)

    def new_scope(self) -> Scope:
        return _AsyncioScope(self)

    def is_cancelling_caller(self) -> bool:
        # When `asyncio.run` ends, it cancels every task at once, this group's owner too.
        return _current_task() in self._cancelled or self._owner.cancelling() > 0

    def cancel(self, task: asyncio.Task[None]) -> None:
        if task not in self._cancelled:
            self._cancelled.add(task)
            task.get_loop().call_soon(task.cancel)  # by then it has begun, as it would under trio

    def cancel_all(self) -> None:
        for task in self._running:
            self.cancel(task)


class _AsyncioScope:
    def __init__(self, tasks: _AsyncioTasks) -> None:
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

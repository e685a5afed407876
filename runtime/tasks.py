"""The event loop's own task groups, which cancel as anyio's do but start tasks more cheaply."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, NoReturn, Protocol, TypeAlias, TypeVar, TypeVarTuple

import anyio
import trio

from turnfold.native import under_trio

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
Job: TypeAlias = Callable[[*Ts], Coroutine[Any, Any, None]]


class Tasks(Protocol):
    """An open task group."""

    def start_soon(self, job: Job[*Ts], /, *args: *Ts) -> None:
        """Begin a task, in a copy of the caller's context."""


def open_tasks() -> AbstractAsyncContextManager[Tasks]:
    """Tasks that are cancelled when the block ends. An exception comes out bare, not in a group."""
    return on_trio(lambda nursery: nursery) if under_trio() else on_asyncio(AsyncioTasks)


@asynccontextmanager
async def on_trio(wrap: Callable[[trio.Nursery], T]) -> AsyncIterator[T]:
    """`open_tasks` under trio."""
    try:
        async with trio.open_nursery(strict_exception_groups=True) as nursery:
            yield wrap(nursery)
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as errors:
        reraise(min(errors.exceptions, key=lambda error: isinstance(error, trio.Cancelled)))


class AsyncioTasks:
    """Plain asyncio tasks, each inside a cancel scope of anyio's."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._cancellers: dict[asyncio.Task[None], Callable[[], object]] = {}

    def start_soon(self, job: Job[*Ts], /, *args: *Ts) -> None:
        """Begin a task, in a copy of the caller's context."""
        scope = anyio.CancelScope()
        self._keep(self._group.create_task(_within(scope, job, *args)), scope.cancel)

    async def end(self) -> None:
        """Cancel the tasks and wait for them. Left to itself, the group would ignore shields."""
        if self._cancellers:
            for cancel in self._cancellers.values():
                cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait(self._cancellers)

    def _keep(self, task: asyncio.Task[None], cancel: Callable[[], object]) -> None:
        self._cancellers[task] = cancel
        task.add_done_callback(self._cancellers.pop)


A = TypeVar("A", bound=AsyncioTasks)


@asynccontextmanager
async def on_asyncio(wrap: Callable[[asyncio.TaskGroup], A]) -> AsyncIterator[A]:
    """`open_tasks` under asyncio."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = wrap(group)
            try:
                yield tasks
            finally:
                await tasks.end()
    except BaseExceptionGroup as errors:
        reraise(errors.exceptions[0])


def reraise(error: BaseException) -> NoReturn:
    """Raise an error that was taken out of a group, and leave its context as it was."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context


async def _within(scope: anyio.CancelScope, job: Job[*Ts], *args: *Ts) -> None:
    with scope:
        await job(*args)

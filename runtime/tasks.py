"""The event loop's own task groups, which cancel as anyio's do but start tasks more cheaply.

A session keeps four of them open. They are classes because a generator would weigh 1 kB more.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, NoReturn, Protocol, Self, TypeAlias, TypeVarTuple

import anyio
import trio

from turnfold.native import under_trio

Ts = TypeVarTuple("Ts")
Job: TypeAlias = Callable[[*Ts], Coroutine[Any, Any, None]]


class Tasks(Protocol):
    """An open task group."""

    def start_soon(self, job: Job[*Ts], /, *args: *Ts) -> None:
        """Begin a task, in a copy of the caller's context."""


def open_tasks() -> AbstractAsyncContextManager[Tasks]:
    """Tasks that are cancelled when the block ends. An exception comes out bare, not in a group."""
    return TrioTasks() if under_trio() else AsyncioTasks()


class TrioTasks:
    """A nursery."""

    async def __aenter__(self) -> Self:
        self._manager = trio.open_nursery(strict_exception_groups=True)
        self._nursery = await self._manager.__aenter__()
        return self

    async def __aexit__(self, *raised: Any) -> None:
        self._nursery.cancel_scope.cancel()
        await _leave(self._manager, *raised)

    def start_soon(self, job: Job[*Ts], /, *args: *Ts) -> None:
        """Begin a task, in a copy of the caller's context."""
        self._nursery.start_soon(job, *args)


class AsyncioTasks:
    """Plain asyncio tasks, each inside a cancel scope of anyio's."""

    async def __aenter__(self) -> Self:
        self._cancellers: dict[asyncio.Task[None], Callable[[], object]] = {}
        self._group = await asyncio.TaskGroup().__aenter__()
        return self

    async def __aexit__(self, *raised: Any) -> None:
        try:
            if self._cancellers:  # left to itself, the group would cancel through their shields
                for cancel in self._cancellers.values():
                    cancel()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait(self._cancellers)
        finally:
            await _leave(self._group, *raised)

    def start_soon(self, job: Job[*Ts], /, *args: *Ts) -> None:
        """Begin a task, in a copy of the caller's context."""
        scope = anyio.CancelScope()
        self._keep(self._group.create_task(_within(scope, job, *args)), scope.cancel)

    def _keep(self, task: asyncio.Task[None], cancel: Callable[[], object]) -> None:
        self._cancellers[task] = cancel
        task.add_done_callback(self._cancellers.pop)


def reraise(error: BaseException) -> NoReturn:
    """Raise an error that was taken out of a group, and leave its context as it was."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context


async def _leave(group: AbstractAsyncContextManager[object], *raised: Any) -> None:
    try:
        await group.__aexit__(*raised)
    except BaseExceptionGroup as errors:
        reraise(min(errors.exceptions, key=lambda error: isinstance(error, trio.Cancelled)))


async def _within(scope: anyio.CancelScope, job: Job[*Ts], *args: *Ts) -> None:
    with scope:
        await job(*args)

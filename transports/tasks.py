"""Runs a job in the background, and calls a function that may or may not be async."""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import anyio
import anyio.to_thread


@asynccontextmanager
async def in_background(job: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    """Runs `job` until the block ends. An exception is raised as it is, not in a group."""
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(job)
            yield
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = (group.split(anyio.get_cancelled_exc_class())[1] or group).exceptions[0]
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context  # raising it here made the group its context


async def call_maybe_async(
    function: Callable[[], Any], limiter: anyio.CapacityLimiter | None = None
) -> Any:
    """Calls an async function directly, or a plain one in a thread that cancellation abandons.

    The result is not awaited, so that the caller can choose how that wait is cancelled.
    """
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        return function()
    # In a list, because trio refuses a coroutine as a thread's result.
    [result] = await anyio.to_thread.run_sync(
        lambda: [function()], abandon_on_cancel=True, limiter=limiter
    )
    return result

"""The few things that must differ between asyncio and trio. Everything else uses anyio."""

from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import Any, Protocol, TypeVar

import sniffio

T = TypeVar("T")


class ToolScope(Protocol):
    """A cancel scope for the last block of a task. It can be cancelled before it is entered."""

    def cancel(self) -> None: ...
    def __enter__(self) -> object: ...
    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> bool: ...


class ToolTasks(Protocol):
    """A task group whose tasks are cancelled in the way that their event loop's code expects."""

    def start_soon(self, job: Callable[..., Coroutine[Any, Any, None]], /, *args: object) -> None:
        """Starts a task, in a copy of the caller's context."""

    def new_scope(self) -> ToolScope:
        """Returns a scope with which to cancel one of these tasks."""

    def cancelled_from_outside(self) -> bool:
        """Says whether an `asyncio.CancelledError` in this task is not the tool's own doing."""


class Backend(Protocol):
    """The functions that each module in this folder has."""

    def current_time(self) -> float:
        """Reads the event loop's clock. Unlike anyio's, this works in a callback with no task."""

    def threadsafe_caller(self) -> Callable[[Callable[[], None]], None]:
        """Returns a function with which any thread or signal handler has this loop call another."""

    async def run_in_thread(self, work: Callable[[], T], /) -> T:
        """Runs `work` in a thread. A cancellation waits until it has ended."""

    def open_tool_tasks(self) -> AbstractAsyncContextManager[ToolTasks]:
        """Opens a group of tasks, which are cancelled and awaited when the block ends."""


def current_backend() -> Backend:
    """Returns the backend for the running event loop."""
    return import_module(f"{__name__}.{sniffio.current_async_library()}")

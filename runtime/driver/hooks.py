"""Runs the host's `before_step` hook."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar

import anyio
from anyio.abc import TaskGroup

from turnfold.engine.events import Consulted, Event
from turnfold.transports.tasks import call_maybe_async

_enclosing: ContextVar[tuple["HookRunner", ...]] = ContextVar("turnfold_hooks", default=())


class HookRunner:
    """Runs one hook at a time. `report` gets its `Consulted`, and `abort` what it raises."""

    def __init__(
        self, tasks: TaskGroup, report: Callable[[Event], None], abort: Callable[[Exception], None]
    ) -> None:
        self._tasks, self._report, self._abort = tasks, report, abort
        self._scope: anyio.CancelScope | None = None

    @property
    def is_caller(self) -> bool:
        """Whether the current task is the running hook, or was started by it."""
        return self._scope is not None and self in _enclosing.get()

    def start(self, hook: Callable[[], object], question: int) -> None:
        """Starts the hook, in answer to the question that was logged as this event."""
        self.cancel()
        self._scope = anyio.CancelScope()
        self._tasks.start_soon(self._run, hook, question, self._scope)

    def cancel(self) -> None:
        """Cancels the hook, if one is running."""
        if self._scope:
            self._scope.cancel()
            self._scope = None

    async def _run(
        self, hook: Callable[[], object], question: int, scope: anyio.CancelScope
    ) -> None:
        _enclosing.set((*_enclosing.get(), self))
        with scope:
            try:
                if inspect.isawaitable(result := await call_maybe_async(hook)):
                    await result
            except Exception as error:
                self._abort(error)
            else:
                self._report(Consulted(question))

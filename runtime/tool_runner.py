"""Runs tools, and reports how they ended as events."""

import inspect
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from turnfold.engine.errors import UsageError
from turnfold.engine.events import Event, ToolFinished, ToolStopped
from turnfold.engine.results import Result
from turnfold.engine.state import Call
from turnfold.listeners import logger
from turnfold.rendering import to_result
from turnfold.tools import Prepared

running_call: ContextVar[Call | None] = ContextVar("turnfold_call", default=None)


def current_call() -> Call:
    """The call that the calling tool is running for. Its `key` suits an idempotency header."""
    call = running_call.get()
    if call is None:
        raise UsageError("current_call() works only inside a tool that a session is running")
    return call


class ToolRunner:
    """Performs `RunTool` and `StopTool`. Each call has a task, and a plain function a thread."""

    def __init__(self, tasks: TaskGroup, report: Callable[[Event], object]) -> None:
        self._tasks = tasks
        self._report = report
        self._scopes: dict[str, anyio.CancelScope] = {}
        self._threads = anyio.CapacityLimiter(math.inf)

    def start(self, tool: Prepared, call: Call) -> None:
        """Begin to run the call's tool."""
        self._scopes[call.key] = scope = anyio.CancelScope()
        self._tasks.start_soon(self._run, tool, call, scope)

    def stop(self, key: str) -> None:
        """Cancel an async tool. A thread cannot be cancelled, so its result still comes."""
        if scope := self._scopes.get(key):
            scope.cancel()

    async def _run(self, tool: Prepared, call: Call, scope: anyio.CancelScope) -> None:
        running_call.set(call)
        result = None
        try:
            result = await self._result(tool, call, scope)
        except anyio.get_cancelled_exc_class():
            if self._tasks.cancel_scope.cancel_called:
                raise
            # Under asyncio the tool awaited something that was cancelled. We were not.
            result = _error("the tool was cancelled from within; its outcome is unknown")
        finally:
            del self._scopes[call.key]
            self._report(ToolFinished(call.key, result) if result else ToolStopped(call.key))

    async def _result(self, tool: Prepared, call: Call, scope: anyio.CancelScope) -> Result | None:
        try:
            invoke = tool.bind(call.arguments)
        except Exception as error:  # a validator of the host's own may raise anything
            return _error(f"the tool was not run, because its arguments are invalid: {error}")
        try:
            if inspect.iscoroutinefunction(invoke) or inspect.isasyncgenfunction(invoke):
                value = invoke()
            else:
                # In a list, because trio refuses a coroutine as a thread's result.
                [value] = await anyio.to_thread.run_sync(
                    lambda: [_drained(invoke())], abandon_on_cancel=True, limiter=self._threads
                )
            with scope:
                if inspect.isasyncgen(value):
                    value = [piece async for piece in value]
                return to_result(await value if inspect.isawaitable(value) else value)
        except (Exception, SystemExit) as error:
            logger.debug("tool %s raised %s", call.name, type(error).__name__)
            return _error(f"{type(error).__name__}: {error}")
        return None


def _drained(value: Any) -> Any:
    """A generator's work is still to do, and belongs in the thread."""
    return list(value) if inspect.isgenerator(value) else value


def _error(message: str) -> Result:
    return Result(f"Error: {message}", is_error=True)

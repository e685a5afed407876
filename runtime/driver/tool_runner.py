"""Runs tools, and reports how they ended as events."""

import asyncio
import inspect
import math
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

import anyio
import anyio.to_thread

from turnfold.driver.listeners import logger
from turnfold.driver.loop import Driver
from turnfold.driver.tool_tasks import Scope, ToolTasks
from turnfold.engine.errors import UsageError
from turnfold.engine.events import ToolFinished, ToolStopped
from turnfold.engine.results import Result
from turnfold.engine.state import Call, State
from turnfold.engine.transitions import calls
from turnfold.tools.definitions import Prepared
from turnfold.tools.results import to_result

running_call: ContextVar[Call | None] = ContextVar("turnfold_call", default=None)


def current_call() -> Call:
    """The call that the calling tool is running for. Its `key` suits an idempotency header."""
    call = running_call.get()
    if call is None:
        raise UsageError("current_call() works only inside a tool that a session is running")
    return call


class ToolRunner:
    """Performs `RunTool` and `StopTool`. Each call has a task, and a plain function a thread."""

    def __init__(self, tasks: ToolTasks, driver: Driver[State]) -> None:
        self._tasks = tasks
        self._driver = driver
        self._scopes: dict[str, Scope] = {}
        self._threads = anyio.CapacityLimiter(math.inf)

    def start(self, tool: Prepared, call: Call) -> None:
        """Begin to run the call's tool."""
        self._scopes[call.key] = scope = self._tasks.new_scope()
        self._tasks.start_soon(self._run, tool, call, scope)

    def stop(self, key: str) -> None:
        """Cancel an async tool. A thread cannot be cancelled, so its result still comes."""
        if scope := self._scopes.get(key):
            scope.cancel()

    async def _run(self, tool: Prepared, call: Call, scope: Scope) -> None:
        if not calls.is_running(self._driver.state, call.key):
            # The turn was cancelled while this start was on its way to the disk.
            del self._scopes[call.key]
            return self._driver.submit(ToolStopped(call.key, began=False))
        running_call.set(call)
        result = None
        try:
            result = await self._result(tool, call, scope)
        finally:
            del self._scopes[call.key]
            if not result and calls.is_running(self._driver.state, call.key):
                self._driver.stop()  # nobody asked for this, so the program is ending, as by Ctrl-C
            self._driver.submit(ToolFinished(call.key, result) if result else ToolStopped(call.key))

    async def _result(self, tool: Prepared, call: Call, scope: Scope) -> Result | None:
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
                    value = _gathered(value)
                if inspect.isawaitable(value):
                    value = await value
                return to_result(value)
        except asyncio.CancelledError:
            if self._tasks.is_cancelling_caller():
                raise
            return _error("the tool was cancelled from within; its outcome is unknown")
        except (Exception, SystemExit) as error:
            logger.debug("tool %s raised %s", call.name, type(error).__name__)
            return _error(f"{type(error).__name__}: {error}")
        return None


async def _gathered(pieces: AsyncIterator[Any]) -> list[Any]:
    return [piece async for piece in pieces]


def _drained(value: Any) -> Any:
    """A generator's work is still to do, and belongs in the thread."""
    return list(value) if inspect.isgenerator(value) else value


def _error(message: str) -> Result:
    return Result(f"Error: {message}", is_error=True)

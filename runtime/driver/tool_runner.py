"""Runs tools, and reports how they ended as events."""

import asyncio
import inspect
import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial

import anyio

from turnfold.driver.backends import ToolScope, ToolTasks
from turnfold.driver.logs import logger
from turnfold.engine.errors import UsageError
from turnfold.engine.events import Event, ToolFinished, ToolStopped
from turnfold.engine.results import Result
from turnfold.engine.state import Call
from turnfold.tools.definitions import PreparedTool
from turnfold.tools.results import to_result
from turnfold.transports.tasks import call_maybe_async

running_call: ContextVar[Call | None] = ContextVar("turnfold_call", default=None)


def current_call() -> Call:
    """Returns the call that the current tool is running for. Its `key` is an idempotency key."""
    call = running_call.get()
    if call is None:
        raise UsageError("current_call() works only inside a tool that a session is running")
    return call


class ToolRunner:
    """Performs `RunTool` and `StopTool`. Each call has a task, and a plain function a thread.

    `report` gets each call's last event. `is_running` says whether the engine still wants the call
    with a given key. `shut_down` is called if a tool is interrupted because the program is ending.
    """

    def __init__(
        self,
        tasks: ToolTasks,
        report: Callable[[Event], None],
        is_running: Callable[[str], bool],
        shut_down: Callable[[], None],
    ) -> None:
        self._tasks = tasks
        self._report, self._is_running, self._shut_down = report, is_running, shut_down
        self._scopes: dict[str, ToolScope] = {}
        self._threads = anyio.CapacityLimiter(math.inf)

    def start(self, tool: PreparedTool, call: Call) -> None:
        """Starts the call's tool."""
        self._scopes[call.key] = scope = self._tasks.new_scope()
        self._tasks.start_soon(self._run, tool, call, scope)

    def stop(self, key: str) -> None:
        """Cancels an async tool. A thread cannot be cancelled, so its result still comes."""
        if scope := self._scopes.get(key):
            scope.cancel()

    async def _run(self, tool: PreparedTool, call: Call, scope: ToolScope) -> None:
        if not self._is_running(call.key):
            # The turn was cancelled while this start was on its way to the disk.
            del self._scopes[call.key]
            return self._report(ToolStopped(call.key, began=False))
        running_call.set(call)
        result = None
        try:
            result = await self._result(tool, call, scope)
        finally:
            del self._scopes[call.key]
            if not result and self._is_running(call.key):
                self._shut_down()  # nobody asked for this, so the program is ending, as by Ctrl-C
            self._report(ToolFinished(call.key, result) if result else ToolStopped(call.key))

    async def _result(self, tool: PreparedTool, call: Call, scope: ToolScope) -> Result | None:
        try:
            invoke = tool.bind(call.arguments)
        except Exception as error:  # a validator of the host's own may raise anything
            return _error(f"the tool was not run, because its arguments are invalid: {error}")
        try:
            value = await call_maybe_async(invoke, self._threads)
            if inspect.isgenerator(value):  # its work is still to do, and belongs in a thread too
                value = await call_maybe_async(partial(list, value), self._threads)
            with scope:
                if inspect.isasyncgen(value):
                    value = [piece async for piece in value]
                elif inspect.isawaitable(value):
                    value = await value
                return to_result(value)
        except asyncio.CancelledError:
            if self._tasks.cancelled_from_outside():
                raise
            return _error("the tool was cancelled from within; its outcome is unknown")
        except (Exception, SystemExit) as error:
            logger.debug("tool %s raised %s", call.name, type(error).__name__)
            return _error(f"{type(error).__name__}: {error}")
        return None


def _error(message: str) -> Result:
    return Result(f"Error: {message}", is_error=True)

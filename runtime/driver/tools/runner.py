"""Runs tools, and reports how they ended as events."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import anyio
import trio
from anyio.abc import TaskGroup
from attrs import asdict, field, frozen

from turnfold.driver.backends import ToolScope, ToolTasks, current_backend
from turnfold.driver.logs import logger
from turnfold.driver.tools import checks, interrupts
from turnfold.driver.tools.progress import Job, Progress
from turnfold.driver.tools.thread import ToolThread
from turnfold.engine.errors import UsageError
from turnfold.engine.events import Event, ToolBegan, ToolFinished, ToolProgressed, ToolStopped
from turnfold.engine.results import Result
from turnfold.engine.state import Call
from turnfold.tools.definitions import PreparedTool
from turnfold.tools.results import error_result, invalid_arguments, leaves, raised, to_result


@frozen(kw_only=True)
class RunningCall(Call):
    """A call, as its tool sees it."""

    session_id: str
    parent: "RunningCall | None" = field(repr=False)
    """The call whose tool is waiting for this session, if it is a sub-agent."""
    report_progress: Callable[[str], None] = field(repr=False, eq=False)
    """Tells streams and the log how the tool is getting on. It never waits, in any thread."""


running_call: ContextVar[RunningCall | None] = ContextVar("turnfold_call", default=None)


def current_call() -> RunningCall:
    """Returns the call that the current tool is running for. Its `key` is an idempotency key."""
    call = running_call.get()
    if call is None:
        raise UsageError("current_call() works only inside a tool that a session is running")
    return call


def enclosing_keys() -> set[str]:
    """Returns the keys of the calls that wait for the current code, through any sub-agents."""
    keys, call = set(), running_call.get()
    while call:
        keys.add(call.key)
        call = call.parent
    return keys


class ToolRunner:
    """Checks, runs and stops calls. Each has a task, and a plain function a thread.

    `report` gets their events. `shut_down` is called if a tool is interrupted because the program
    is ending. Checks run in `check_tasks`, which closing cancels.
    """

    def __init__(
        self,
        session_id: str,
        tasks: ToolTasks,
        check_tasks: TaskGroup,
        report: Callable[[Event], None],
        shut_down: Callable[[], None],
    ) -> None:
        self._session_id, self._tasks, self._check_tasks = session_id, tasks, check_tasks
        self._report, self._shut_down = report, shut_down
        self._backend = current_backend()
        self._call_soon = self._backend.threadsafe_caller()
        self._wanted: set[str] = set()
        self._scopes: dict[str, ToolScope] = {}
        self._threads: dict[str, ToolThread[object]] = {}
        self._check_scope = anyio.CancelScope()
        self._closing = self._hears_ctrl_c = False

    @property
    def is_running(self) -> bool:
        """Whether any tool is at work."""
        return bool(self._scopes)

    @property
    def has_threads(self) -> bool:
        """Whether any plain function is at work, and has not been abandoned."""
        return bool(self._threads)

    def expect(self, key: str) -> None:
        """Notes that the engine wants this call. `start` follows once that is stored."""
        self._wanted.add(key)

    def withdraw(self, key: str) -> None:
        """Notes that this call is no longer wanted, so that it does not begin if it has not yet."""
        self._wanted.discard(key)

    def check(self, tool: PreparedTool | None, call: Call) -> None:
        """Starts the call's check, in place of any earlier one that is still going."""
        self.cancel_check()
        self._check_scope = anyio.CancelScope()
        self._check_tasks.start_soon(self._check, tool, call, self._check_scope)

    def cancel_check(self) -> None:
        """Cancels the check that is going on, if one is."""
        self._check_scope.cancel()

    def start(self, tool: PreparedTool, call: Call) -> None:
        """Starts the call's tool."""
        self._scopes[call.key] = scope = self._tasks.new_scope()
        self._tasks.start_soon(self._run, tool, call, scope)

    def stop(self, key: str) -> None:
        """Cancels an async tool. A thread cannot be cancelled, so its result still comes."""
        if scope := self._scopes.get(key):
            scope.cancel()

    def close(self) -> None:
        """Lets no more tools begin, and starts the limits on the wait for plain functions."""
        self._closing = True
        for thread in self._threads.values():
            thread.close()

    def release(self) -> None:
        """Stops listening for Ctrl-C, once all the tasks have ended."""
        interrupts.unsubscribe(self._on_ctrl_c)

    async def _check(self, tool: PreparedTool | None, call: Call, scope: anyio.CancelScope) -> None:
        with scope:
            self._enter(call, lambda text: None)
            self._report(await checks.check(tool, call))

    def _enter(self, call: Call, report_progress: Callable[[str], None]) -> None:
        """Makes `call` this task's current call."""
        running = RunningCall(
            **asdict(call, recurse=False),
            session_id=self._session_id,
            parent=running_call.get(),
            report_progress=report_progress,
        )
        running_call.set(running)

    def _start_soon(self, job: Job) -> None:
        """Starts a task from any thread or signal handler, unless the session is over."""

        def start() -> None:
            if self._scopes:  # while a tool runs, its group is open
                with suppress(RuntimeError):  # unless `asyncio.run` is cancelling everything
                    self._tasks.start_soon(job)

        self._call_soon(start)

    async def _run(self, tool: PreparedTool, call: Call, scope: ToolScope) -> None:
        key, result = call.key, None
        # The turn may have been cancelled while this start was on its way to the disk.
        begins = key in self._wanted and not self._closing
        progress = Progress(lambda text: self._report(ToolProgressed(key, text)), self._start_soon)
        try:
            if begins:
                self._enter(call, progress.report)
                result = await self._result(tool, call, scope)
        finally:
            del self._scopes[key]
            progress.close()
            if not result and key in self._wanted:
                self._shut_down()  # nobody asked for this, so the program is ending, as by Ctrl-C
            self.withdraw(key)
            self._report(ToolFinished(key, result) if result else ToolStopped(key, began=begins))

    async def _result(self, tool: PreparedTool, call: Call, scope: ToolScope) -> Result | None:
        """Returns the call's result, or `None` if it was cancelled or abandoned."""
        invoke = None
        try:
            invoke = tool.bind(call.arguments)
            if inspect.iscoroutinefunction(invoke) or inspect.isasyncgenfunction(invoke):
                if tool.spec.reports_beginning:
                    self._report(ToolBegan(call.key))
                value = invoke()
            else:
                value = await self._in_thread(tool, call, invoke)
                if value is None or type(value) is Result:
                    return value
                if self._closing:  # the cancellation that should end its async part is used up
                    return _discard(value)
            with scope:
                if inspect.isasyncgen(value):
                    return to_result([piece async for piece in value])
                return to_result(await value)
        except BaseException as error:
            causes = leaves(error)
            if interrupts.in_main_thread() and KeyboardInterrupt in map(type, causes):
                raise
            if all(map(self._is_cancellation, causes)):
                return None
            if invoke is None:  # a validator of the host's own may raise anything
                return invalid_arguments(error)
            return _failure(call, error)
        return None

    async def _in_thread(self, tool: PreparedTool, call: Call, invoke: Callable[[], Any]) -> Any:
        timeout = tool.spec.timeout

        def start_timeout(seconds: float) -> None:
            self._report(ToolBegan(call.key))
            thread.deadline = self._backend.current_time() + seconds
            thread.limit_wait()

        def work() -> object:
            if timeout is not None:
                self._call_soon(partial(start_timeout, timeout))
            return _call_plain(call, invoke)

        if not self._hears_ctrl_c:
            self._hears_ctrl_c = True
            interrupts.subscribe(self._on_ctrl_c)
        self._threads[call.key] = thread = ToolThread(call.name, work)
        try:
            return await thread.run()
        finally:
            del self._threads[call.key]

    def _is_cancellation(self, error: BaseException) -> bool:
        if isinstance(error, asyncio.CancelledError):
            return self._tasks.cancelled_from_outside()
        return isinstance(error, trio.Cancelled)

    def _on_ctrl_c(self) -> None:
        for thread in self._threads.copy().values():
            self._call_soon(thread.interrupt)
        self._start_soon(self._stay_awake)

    async def _stay_awake(self) -> None:
        """Keeps the loop's thread from sleeping through the next Ctrl-C."""
        while self._threads:
            await anyio.sleep(interrupts.LONGEST_SLEEP)


def _call_plain(call: Call, invoke: Callable[[], Any]) -> object:
    """Returns a plain function's `Result`, or what it has left for the event loop to await."""
    try:
        value = invoke()
        if inspect.isawaitable(value) or inspect.isasyncgen(value):
            return value
        return to_result(list(value) if inspect.isgenerator(value) else value)
    except BaseException as error:  # no signal or cancellation reaches this thread
        return _failure(call, error)


def _discard(awaitable: object) -> Result | None:
    if inspect.iscoroutine(awaitable):
        awaitable.close()
    return None


def _failure(call: Call, error: BaseException) -> Result:
    logger.debug("tool %s raised %s", call.name, type(error).__name__)
    if isinstance(error, asyncio.CancelledError):
        return error_result("the tool was cancelled from within; its outcome is unknown")
    return raised(error)

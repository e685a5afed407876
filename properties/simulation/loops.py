"""Runs each of a user's tools on the event loop that it was written for.

The simulation runs under trio. Beside it, in the same thread and on the same mock clock, is an
asyncio loop. A coroutine begins there, and moves to trio if the first thing that it waits for is
trio's. Code that can use either, as anyio's can, therefore gets asyncio.
"""

import asyncio
import inspect
import math
import selectors
import threading
import types
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial, wraps
from operator import call
from typing import Any

import sniffio
import trio
from attrs import evolve

from turnfold.tools.definitions import Function, Tool

# The real seconds for which the mock clock stands still, so that real work can end.
_PATIENCE = 10.0
_GRACE = 0.25


class ToolLoops:
    """Makes tools of any kind fit for one simulation. Close it afterwards."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=_MockLoop)
        self._running: set[asyncio.Task[Any]] = set()
        self._has_work: trio.Event | None = None

    def adapt(self, tool: Tool) -> Tool:
        """Returns the tool with a function, and an approval rule, that trio can await."""
        function, rule = tool.function, tool.needs_approval
        return evolve(
            tool,
            function=function and self._adapted(function),
            needs_approval=rule and self._adapted(rule),
        )

    def close(self) -> None:
        """Cancels any asyncio tasks that tools have left behind."""
        self._runner.close()

    def _adapted(self, function: Function) -> Function:
        @wraps(function)
        async def adapted(*arguments: Any, **keywords: Any) -> Any:
            with _library(None):  # a plain function may start an event loop of its own
                value = function(*arguments, **keywords)
            is_async = inspect.isawaitable(value) or inspect.isasyncgen(value)
            return await self._run(_value_of(value)) if is_async else value

        return adapted

    async def _run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        context, loop, ended = copy_context(), self._loop(), trio.Event()
        for_trio: list[object] = []

        async def begin() -> Any:
            try:
                first = coroutine.send(None)
            except StopIteration as end:
                return end.value
            if first is None or asyncio.isfuture(first):
                return await _continue(coroutine, first, call)
            return for_trio.append(first)

        task = loop.create_task(begin(), context=context)
        loop.call_soon(loop.stop)
        loop.run_until_idle()
        if for_trio:
            return await _continue(coroutine, for_trio[0], context.run)
        if task.done():
            return task.result()
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: ended.set())
        self._wake()
        try:
            await ended.wait()
        except trio.Cancelled:
            task.cancel()  # once, as a session under asyncio does, and then it may clean up
            self._wake()
            with trio.CancelScope(shield=True):
                await ended.wait()
            if task.cancelled():
                raise
        return task.result()

    def _loop(self) -> "_MockLoop":
        loop = self._runner.get_loop()
        assert isinstance(loop, _MockLoop)
        return loop

    def _wake(self) -> None:
        if self._has_work is None:
            self._has_work = trio.Event()
            trio.lowlevel.spawn_system_task(self._drive)
        self._has_work.set()

    async def _drive(self) -> None:
        """Runs the asyncio loop whenever it has something to do for a tool."""
        while True:
            self._has_work = trio.Event()
            seconds = self._loop().run_until_idle(wanted=lambda: bool(self._running))
            with trio.move_on_after(seconds if self._running else math.inf):
                await self._has_work.wait()


class _MockLoop(asyncio.SelectorEventLoop):
    """An asyncio loop that takes its time from trio, and stops where another would sleep."""

    def __init__(self) -> None:
        self._now, self._idle_for = 0.0, math.inf
        self._wanted: Callable[[], bool] | None = None
        self._threads = threading.active_count()
        self._sockets = _Selector(self._wait)
        super().__init__(self._sockets)

    def time(self) -> float:
        return self._now

    def run_until_idle(self, wanted: Callable[[], bool] = lambda: False) -> float:
        """Runs what is due, and returns the seconds until more will be.

        While its work is `wanted`, it also waits for sockets and threads.
        """
        self._now, self._wanted = trio.current_time(), wanted
        try:
            with _library("asyncio"):
                self.run_forever()
        finally:
            self._wanted = None
        return self._idle_for

    def _wait(self, select: Callable[[float], list[Any]], seconds: float) -> list[Any]:
        if self._wanted and not self._wanted():
            patience = 0.0
        elif len(self._sockets.get_map()) > 1 or threading.active_count() > self._threads:
            patience = min(seconds, _PATIENCE)  # one socket is the loop's own
        else:  # with no timer to wait for, it may be waiting for an older thread
            patience = _GRACE if seconds == math.inf else 0.0
        if not (ready := select(patience)) and seconds:
            if self._wanted:
                self._idle_for = seconds
                self.stop()
            elif seconds < math.inf:  # it is closing, and trio's clock is gone
                self._now += seconds
        return ready


class _Selector(selectors.DefaultSelector):
    def __init__(self, wait: Callable[[Callable[[float], list[Any]], float], list[Any]]) -> None:
        super().__init__()
        self._wait = wait

    def select(self, timeout: float | None = None) -> list[Any]:
        return self._wait(super().select, math.inf if timeout is None else timeout)


async def _value_of(value: Any) -> Any:
    return [piece async for piece in value] if inspect.isasyncgen(value) else await value


@types.coroutine
def _continue(
    coroutine: Coroutine[Any, Any, Any], awaited: object, run: Callable[[Callable[[], Any]], Any]
) -> Generator[Any, Any, Any]:
    """Awaits the rest of a coroutine that has just yielded `awaited`. `run` takes each step."""
    while True:
        try:
            step = partial(coroutine.send, (yield awaited))
        except BaseException as error:
            step = partial(coroutine.throw, error)
        try:
            awaited = run(step)
        except StopIteration as end:
            return end.value


@contextmanager
def _library(name: str | None) -> Iterator[None]:
    """Tells anyio, and all else that asks sniffio, which event loop is running."""
    was, sniffio.thread_local.name = sniffio.thread_local.name, name
    try:
        yield
    finally:
        sniffio.thread_local.name = was

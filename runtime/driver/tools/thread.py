"""The thread of one call to a plain function."""

import asyncio
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

import anyio
import anyio.to_thread
import trio

from turnfold.driver.logs import logger

T = TypeVar("T")


class ToolThread(Generic[T]):
    """Runs `work` and waits for it, through any cancellation, since a thread cannot be stopped.

    Once the session is closing, the wait ends early at `deadline` or at a second Ctrl-C.
    """

    def __init__(self, name: str, work: Callable[[], T]) -> None:
        self.deadline = math.inf
        self._name = name
        self._work = work
        self._lock = threading.Lock()
        self._outcome: T | None = None
        self._scope = anyio.CancelScope()
        self._interrupts = 0
        self._closing = False

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> T | None:
        """Returns the result of `work`, or `None` if it was abandoned."""
        # A limiter of its own: tools that wait for other tools must not use up a shared one.
        limiter = anyio.CapacityLimiter(1)
        while self._outcome is None and not self._scope.cancel_called:
            self._scope = anyio.CancelScope(shield=True)
            self.limit_wait()
            # No shield holds against asyncio's own cancellation, so after one we wait again.
            with suppress(asyncio.CancelledError), self._scope:
                await anyio.to_thread.run_sync(self._once, abandon_on_cancel=True, limiter=limiter)
        return self._outcome

    def close(self) -> None:
        """Notes that the session is closing."""
        if not self._closing:
            self._closing = True
            self._react()

    def interrupt(self) -> None:
        """Notes a Ctrl-C."""
        self._interrupts += 1
        self._react()

    def limit_wait(self) -> None:
        """Applies `deadline` and the count of Ctrl-Cs, if the session is closing."""
        if self._closing:
            self._scope.deadline = self.deadline if self._interrupts < 2 else -math.inf

    def _react(self) -> None:
        self.limit_wait()
        if self._closing and self._interrupts == 1:
            logger.warning("waiting for tool %r to end; Ctrl-C again abandons it", self._name)

    def _once(self) -> None:
        """Does the work, or waits for the thread that is doing it."""
        with self._lock:
            if self._outcome is None:
                self._outcome = self._work()

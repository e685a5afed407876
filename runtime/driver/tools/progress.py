"""Carries what a tool says of its progress to the event loop, at a bounded size and rate."""

import threading
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

import anyio

Job: TypeAlias = Callable[[], Coroutine[Any, Any, None]]

MAX_LENGTH = 1000
"""Characters in one report."""

_MAX_WAITING = 10
_SHORTEST_PAUSE = 0.1
_PAUSE_PER_REPORT = 0.001


class Progress:
    """One call's reports. Between pauses the latest few are delivered, and any others dropped.

    The pauses grow with the count, so that even a tool that talks for days adds little to the log.
    `start_task` must run a job on the event loop, and be safe to call from any thread.
    """

    def __init__(self, deliver: Callable[[str], None], start_task: Callable[[Job], None]) -> None:
        self._deliver, self._start_task = deliver, start_task
        self._lock = threading.Lock()
        self._waiting: deque[str] = deque(maxlen=_MAX_WAITING)
        self._delivered = 0
        self._pumping = self._closed = False

    def report(self, text: object) -> None:
        """Queues a report, and returns at once. Any thread may call."""
        said = str(text)
        with self._lock:
            if self._closed:
                return
            self._waiting.append(said if len(said) <= MAX_LENGTH else said[: MAX_LENGTH - 1] + "…")
            was_pumping, self._pumping = self._pumping, True
        if not was_pumping:
            self._start_task(self._pump)

    async def _pump(self) -> None:
        """Delivers reports until a pause passes with none."""
        while self._flush():
            await anyio.sleep(max(_SHORTEST_PAUSE, self._delivered * _PAUSE_PER_REPORT))

    def close(self) -> None:
        """Delivers the last reports, and ignores any later ones."""
        self._closed = True
        self._flush()

    def _flush(self) -> bool:
        with self._lock:
            texts = list(self._waiting)
            self._waiting.clear()
            self._pumping = bool(texts)
        self._delivered += len(texts)
        for text in texts:
            self._deliver(text)
        return bool(texts)

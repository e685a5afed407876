"""The clock that stamps a log's events."""

import time
from collections.abc import Callable


class Clock:
    """Gives the time of day, at the pace of an event loop's clock.

    The engine counts a tool's timeout from the event that starts it, but the tool begins only once
    that event is stored and it has a thread. So this clock stands still in between, and catches up
    when no such timeout is being counted.
    """

    def __init__(self, loop_time: Callable[[], float], *, reproducible: bool) -> None:
        self._loop_time = loop_time
        self._offset = 0.0 if reproducible else time.time() - loop_time()
        self._lag = self._paused_at = 0.0
        self._timed: set[str] = set()  # the keys of calls that have a timeout
        self._waiting: set[str] = set()  # those of them that have yet to begin

    def now(self) -> float:
        """Returns the time. It never runs backwards."""
        return (self._paused_at if self._waiting else self._loop_time()) + self._offset - self._lag

    def to_loop_time(self, at: float) -> float:
        """Returns what the event loop's clock will read when this one reads `at`."""
        return at - self._offset + self._lag

    def advance_to(self, at: float) -> None:
        """Puts the clock forward, if it is behind `at`."""
        self._offset += max(at - self.now(), 0)

    def pause_for(self, key: str) -> None:
        """Stops the clock until the call with this key begins."""
        if not self._waiting:
            self._paused_at = self._loop_time()
        self._waiting.add(key)
        self._timed.add(key)

    def resume_for(self, key: str) -> None:
        """Notes that the call has begun. The clock goes on if it waits for no other."""
        if key in self._waiting:
            self._waiting.remove(key)
            if not self._waiting:
                self._lag += self._loop_time() - self._paused_at

    def forget(self, key: str) -> None:
        """Notes that the call's timeout is no longer being counted."""
        self.resume_for(key)
        self._timed.discard(key)
        if not self._timed:
            self._lag = 0.0

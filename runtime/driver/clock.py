"""The clock that stamps a log's events."""

import time
from collections.abc import Callable


class Clock:
    """Gives the time of day, at the pace of an event loop's clock."""

    def __init__(self, loop_time: Callable[[], float], *, reproducible: bool) -> None:
        self._loop_time = loop_time
        self._offset = 0.0 if reproducible else time.time() - loop_time()

    def now(self) -> float:
        """Returns the time. It never runs backwards."""
        return self._loop_time() + self._offset

    def to_loop_time(self, at: float) -> float:
        """Returns what the event loop's clock will read when this one reads `at`."""
        return at - self._offset

    def advance_to(self, at: float) -> None:
        """Puts the clock forward, if it is behind `at`."""
        self._offset += max(at - self.now(), 0)

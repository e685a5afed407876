"""What a contender is handed for one round: a place to work, a stopwatch and the checks."""

import gc
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.script import Script, result_of

Sample = dict[str, float]


class WrongResult(Exception):
    """A contender did not do the work, so it gets no figure."""


def expect(what: str, found: object, wanted: object) -> None:
    """Fail the round unless `found` is what was wanted."""
    if found != wanted:
        raise WrongResult(f"{what}: wanted {wanted!r:.80}, found {found!r:.80}")


class Round:
    """One run of one contender."""

    def __init__(self, port: int, folder: Path, shared: Path) -> None:
        self.port = port
        self.folder = folder
        """Empty, and on disk."""
        self.shared = shared
        """Kept for the whole run, for inputs that are slow to make."""
        self.sample: Sample = {}
        self.steps: list[int] = []
        self._on_step: Callable[[int], None] = lambda n: None

    def start(self) -> None:
        """Start the stopwatch."""
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def stop(self, per: int = 1) -> None:
        """Record the wall time, and the CPU time of all threads, for each of `per` units."""
        self.sample.setdefault("wall", (time.perf_counter() - self._wall) / per)
        self.sample.setdefault("cpu", (time.process_time() - self._cpu) / per)

    @contextmanager
    def timed(self, per: int = 1) -> Iterator[None]:
        """Time a block. The collector stays on, but garbage from the setting up is gone."""
        gc.collect()
        self.start()
        yield
        self.stop(per)

    def time_between_steps(self, calls: int) -> None:
        """Measure from the first tool call to the last, which leaves out the first full send.

        The first figure stands, so this overrides a `timed` block around the whole turn.
        """

        def on_step(n: int) -> None:
            if n == 1:
                self.sample["stored"] = self._on_disk()
                self.start()
            elif n == calls:
                self.stop(calls - 1)
                self.sample["stored"] = (self._on_disk() - self.sample["stored"]) / (calls - 1)

        self._on_step = on_step

    def _on_disk(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    def tool(self) -> Callable[[int], Awaitable[str]]:
        """Returns the one tool that the model calls."""

        async def step(n: int) -> str:
            """Do step n."""
            self.steps.append(n)
            self._on_step(n)
            return result_of(n)

        return step

    def check(self, script: Script, text: object) -> None:
        """Every step ran once, in order, and all the text came."""
        expect("steps", self.steps, list(range(1, script.calls + 1)))
        expect("text", text, script.text())

"""Runs a row: a process for each contender, a warm-up, then interleaved rounds."""

import json
import os
import select
import subprocess
import sys
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile

from attrs import frozen

from benchmarks.rounds import Sample
from benchmarks.rows import Contender, Outcome, Row

_PATIENCE = 400
# A slow contender stops early, once it has had both of these.
_FEWEST_ROUNDS, _ENOUGH_SECONDS = 3, 2
_ROOT = Path(__file__).parent.parent

# Keys, proxies and tracing settings of the user's must not reach a contender.
_INHERITED = ("PATH", "HOME", "LANG", "PYTHONPATH", "TURNFOLD_TEST_POSTGRES")
_ENVIRONMENT = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
}


class Failed(Exception):
    """A process ended or hung where it should have answered."""


class Child:
    """A Python module in a process of its own, which answers in lines."""

    def __init__(self, *arguments: str) -> None:
        self._errors = TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
            cwd=_ROOT,
            env=_ENVIRONMENT,
        )

    def ask(self) -> bytes:
        """Send an empty line, and wait for a line back."""
        process = self._process
        assert process.stdin and process.stdout
        process.stdin.write(b"\n")
        if not select.select([process.stdout], [], [], _PATIENCE)[0]:
            raise Failed(f"no answer in {_PATIENCE} s")
        if line := process.stdout.readline():
            return line
        self._errors.seek(0)
        raise Failed(self._errors.read()[-3000:].strip() or f"exit status {process.wait()}")

    def close(self) -> None:
        """End the process."""
        with self._process, self._errors:
            self._process.kill()


@frozen
class Bench:
    """The server's port, and the folder on disk that contenders work in."""

    port: int
    folder: Path

    def run(self, row: Row) -> Outcome:
        """Time every contender. Only one works at a time, and the order turns with each round."""
        samples: dict[str, list[Sample]] = {contender.name: [] for contender in row.contenders}
        errors: dict[str, str] = {}
        with ExitStack() as stack:
            turns = deque(
                (contender.name, stack.enter_context(closing(self._rounds(row, contender))))
                for contender in row.contenders
            )
            for _ in range(row.rounds):
                for name, rounds in turns:
                    try:
                        samples[name] += islice(rounds, 1)
                    except Failed as error:
                        print(f"{name} failed:\n{error}", file=sys.stderr)
                        errors[name] = str(error).splitlines()[-1]
                turns.rotate()
        medians = {name: _medians(found) for name, found in samples.items() if name not in errors}
        return Outcome(row, medians, errors)

    def _rounds(self, row: Row, contender: Contender) -> Generator[Sample, None, None]:
        options = json.dumps(row.options | contender.options)
        arguments = contender.target, contender.runtime, options, str(self.port), str(self.folder)
        while row.fresh:
            with closing(Child("benchmarks.worker", *arguments)) as worker:
                sample = json.loads(worker.ask())
            yield sample
        with closing(Child("benchmarks.worker", *arguments)) as worker:
            worker.ask()
            taken: list[float] = []
            while len(taken) < _FEWEST_ROUNDS or sum(taken) < _ENOUGH_SECONDS:
                start = time.monotonic()
                sample = json.loads(worker.ask())
                taken.append(time.monotonic() - start)
                yield sample


def _medians(samples: list[Sample]) -> Sample:
    walls = [sample["wall"] for sample in samples]
    medians = {metric: median(sample[metric] for sample in samples) for metric in samples[0]}
    return medians | {"fastest": min(walls), "slowest": max(walls)}


@contextmanager
def open_bench(folder: Path) -> Iterator[Bench]:
    """Start the server, for as long as the block lasts."""
    server = Child("benchmarks.server")
    try:
        yield Bench(int(server.ask()), folder)
    finally:
        server.close()

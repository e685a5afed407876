"""Mutation testing of engine/: `python -m benchmarks.mutate`.

mutmut makes the mutants, switches them on, and records which tests reach each function. `mutmut
run` would start pytest again for each of thousands of mutants, so here the tests are collected
once and a fork runs them. mutmut leaves alone all that is outside functions, such as tables and
field defaults, and decorated functions, such as properties.
"""

import gc
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import chdir
from difflib import unified_diff
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from zlib import crc32

import click
import pytest
from _pytest.runner import runtestprotocol
from mutmut.mutation.file_mutation import mutate_file_contents
from mutmut.mutation.trampoline import set_mutant_under_test
from mutmut.state import state as mutmut_state

_ROOT = Path(__file__).resolve().parent.parent
_GOAL = 0.9
_TESTS = (
    "tests/engine",
    "tests/runtime/replay/test_timeline.py",
    "tests/runtime/replay/test_transport.py",
    "tests/runtime/replay/test_verification.py",
)
# The replay tests run whole sessions. They are too slow to try on any but their own modules.
_OF_REPLAY = {"exchanges", "invariants", "moments", "reasons", "timeline", "verification"}

Record = dict[str, Any]
"""A file's `source`, and under `alive` the change that each mutant not yet killed makes."""


def _stage(folder: Path) -> None:
    """Lay the package out as it is installed. The engine's files follow, mutated."""
    skipped = shutil.ignore_patterns("__pycache__")
    places = {name: f"turnfold/{name}" for name in ("properties", "stores", "transports")}
    for name, place in {
        "runtime": "turnfold",
        "tests": "tests",
        "engine": "original",
        **places,
    }.items():
        shutil.copytree(_ROOT / name, folder / place, ignore=skipped, dirs_exist_ok=True)
    (folder / "setup.cfg").write_text("[mutmut]\nsource_paths = turnfold\n")


def _mutated(path: Path, earlier: Record | None, every: int) -> Record:
    source = Path("original", *path.parts[1:]).read_text()
    if earlier and (earlier["source"], earlier["every"]) == (source, every):
        return earlier
    made = mutate_file_contents(str(path), source)
    target = "turnfold" / path
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(made.code)
    lines = made.code.splitlines()

    def body(name: str) -> list[str]:
        span = made.line_span_by_function_name[name]
        return [line.replace(name, "f") for line in lines[span.start - 1 : span.end] if line]

    def change(name: str) -> str:
        diff = list(unified_diff(body(name.rpartition("_")[0] + "_orig"), body(name), n=0))
        return "\n".join(line for line in diff[2:] if not line.startswith("@@"))

    sample = (name for name in made.mutant_names if not crc32(f"{path} {name}".encode()) % every)
    alive = {name: change(name) for name in sample}
    return {"source": source, "every": every, "total": len(alive), "alive": alive}


def _is_property(test: pytest.Item) -> bool:
    return isinstance(test, pytest.Function) and hasattr(test.obj, "hypothesis")


def _passes(test: pytest.Item) -> bool:
    return all(report.passed for report in runtestprotocol(test, log=False))


class _Trial:
    """A pytest plugin that takes the collected tests and tries them on each mutant."""

    def __init__(self, records: dict[str, Record]) -> None:
        self._records = records
        self._seconds: dict[pytest.Item, float] = {}
        self._reaching: defaultdict[str, list[pytest.Item]] = defaultdict(list)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Failed("some tests cannot be collected")
        for test in session.items:
            if not any(map(test.get_closest_marker, ("skip", "skipif"))) and not _is_property(test):
                self._survey(test)
        gc.freeze()
        if unsteady := self._killer("", list(self._seconds)):
            raise session.Failed(f"{unsteady.nodeid} fails in a fork even without a mutant")
        for path, record in self._records.items():
            for name in list(self._killed(Path(path), record)):
                del record["alive"][name]
            click.echo(_row(path, record["total"] - len(record["alive"]), record["total"]))
        return True

    def _survey(self, test: pytest.Item) -> None:
        set_mutant_under_test("stats")
        mutmut_state()._stats.clear()
        began = time.process_time()
        if not _passes(test):
            click.echo(f"left out, as it does not pass without a mutant: {test.nodeid}")
            return
        self._seconds[test] = time.process_time() - began
        for function in mutmut_state()._stats:
            self._reaching[function].append(test)

    def _killed(self, path: Path, record: Record) -> Iterator[str]:
        module = ".".join(("turnfold", *path.with_suffix("").parts)).removesuffix(".__init__")
        kills: Counter[pytest.Item] = Counter()
        for name in record["alive"]:
            tests = self._reaching[f"{module}.{name.partition('__mutmut_')[0]}"]
            if path.stem not in _OF_REPLAY:
                tests = [test for test in tests if test.path.parent.name != "replay"]
            tests.sort(key=lambda t: (-kills[t], path.stem not in t.path.stem, self._seconds[t]))
            if killer := self._killer(f"{module}.{name}", tests):
                kills[killer] += 1
                yield name

    def _killer(self, mutant: str, tests: list[pytest.Item]) -> pytest.Item | None:
        """The first test that fails or never ends. The child writes a byte for each that passes."""
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                set_mutant_under_test(mutant)
                for test in tests:
                    signal.setitimer(signal.ITIMER_PROF, 2 + 10 * self._seconds[test])
                    if not _passes(test):
                        break
                    os.write(writing, b".")
            finally:
                os._exit(0)
        os.close(writing)
        with os.fdopen(reading, "rb") as progress:
            passed = len(progress.read())
        os.waitpid(child, 0)
        return tests[passed] if passed < len(tests) else None


def _row(name: str, killed: int, total: int) -> str:
    return f"{name:48}{killed:5} /{total:5}" + (f"{killed / total:8.1%}" if total else "")


@click.command()
@click.argument("patterns", nargs=-1)
@click.option("--every", default=1, type=click.IntRange(1), help="Try one mutant in so many.")
@click.option("--show", is_flag=True, help="Print the change that each survivor makes.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Work in this folder. A later run there tries only survivors and changed files.",
)
def main(patterns: tuple[str, ...], every: int, show: bool, keep: Path | None) -> None:
    """Count the mutants that the tests kill, in all of engine/ or in the files that match.

    A mutant that no test reaches survives. The exit status is 1 if under 90% are killed.
    """
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as temporary:
        folder = keep or Path(temporary)
        _stage(folder)
        with chdir(folder):
            records = _run(patterns or ("*",), every)
    for path, record in records.items() if show else ():
        for name, change in record["alive"].items():
            click.echo(f"\n{path} {name}\n{change}")
    total = sum(record["total"] for record in records.values())
    killed = total - sum(len(record["alive"]) for record in records.values())
    click.echo(f"{_row('killed', killed, total)} in {time.monotonic() - began:.0f} s")
    sys.exit(killed < _GOAL * total)


def _run(patterns: tuple[str, ...], every: int) -> dict[str, Record]:
    saved = Path("mutants.json")
    earlier = json.loads(saved.read_text()) if saved.exists() else {}
    paths = sorted(Path("engine", *path.parts[1:]) for path in Path("original").rglob("*.py"))
    records = {str(path): _mutated(path, earlier.get(str(path)), every) for path in paths}
    saved.write_text(json.dumps(records))
    chosen = {
        path: record
        for path, record in records.items()
        if record["total"] and any(fnmatch(path, pattern) for pattern in patterns)
    }
    if not chosen:
        raise click.UsageError("no file with mutants matches: try a pattern such as 'engine/t*'")
    sys.path[:0] = [str(Path.cwd()), str(Path("tests").resolve())]
    options = "-qq -s --import-mode=importlib --assert=plain --noconftest --disable-plugin-autoload"
    options += " -p no:logging -p no:unraisableexception -p no:threadexception --disable-warnings"
    options += " -p pytest_trio.plugin --tb=no"
    if pytest.main([*options.split(), *_TESTS], plugins=[_Trial(chosen)]):
        raise click.ClickException("pytest could not run the tests")
    saved.write_text(json.dumps(records))
    return chosen


if __name__ == "__main__":
    main()

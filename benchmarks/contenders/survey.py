"""turnfold alone, at a usual size and at ten times that. Times are totals, not per unit."""

import json
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from shutil import copytree

import anyio

from benchmarks import format1, histories
from benchmarks.contenders import our_logs, ours, repairs
from benchmarks.databases import new_database
from benchmarks.rounds import Round, expect
from benchmarks.script import Script
from turnfold import TextDelta, blocking
from turnfold.engine.settings import DialectName

DELTAS, CALLS, TURNS, MESSAGES = 2_000, 20, 25, 1_000


def both_sizes(this: Round) -> Iterator[tuple[int, Round]]:
    """A round for each scale. `this` gets their figures once both have run."""
    usual, large = (Round(this.port, this.folder / name, this.shared) for name in "ab")
    for scale, part in ((1, usual), (10, large)):
        part.folder.mkdir()
        yield scale, part
    this.sample = usual.sample | {
        "tenfold": large.sample["wall"],
        "tenfold_cpu": large.sample["cpu"],
    }


def _totals(part: Round, units: int) -> None:
    part.sample = {metric: value * units for metric, value in part.sample.items()}


async def session(this: Round, work: str, store: str = "JSONL", **route: str) -> None:
    """A burst, a tool loop or a reopening, with this store and over this route."""
    for scale, part in both_sizes(this):
        with ExitStack() as stack:
            places = {"memory": None, "JSONL": part.folder, "SQLite": part.folder / "log.db"}
            place = (
                places[store] if store in places else stack.enter_context(new_database(part, store))
            )
            if work == "burst":
                await ours.burst(part, DELTAS * scale, store=place, **route)
                _totals(part, DELTAS * scale)
            elif work == "loop":
                await ours.loop(part, CALLS * scale, items=0, store=place, **route)
                _totals(part, CALLS * scale)
            else:
                await our_logs.converse(part, TURNS * scale, store=place)
                await our_logs.reopen(part, TURNS * scale, as_dicts=True, store=place)


def blocking_session(this: Round, work: str) -> None:
    """A burst or a tool loop through `turnfold.blocking`."""
    for scale, part in both_sizes(this):
        script = Script(deltas=DELTAS * scale) if work == "burst" else Script(CALLS * scale)
        options = ours.settings(part, script)
        with part.timed(), blocking.open_session("bench", **options) as opened:
            if work == "loop":
                text = opened.send(script.prompt()).text
            else:
                with opened.stream(script.prompt()) as updates:
                    text = "".join(u.text for u in updates if isinstance(u, TextDelta))
        part.check(script, text)


def repair(this: Round, dialect: DialectName) -> None:
    """Repair a broken history in memory."""
    for scale, part in both_sizes(this):
        repairs.ours(part, dialect, MESSAGES * scale, broken=True)


async def command(this: Round, line: str, prints: str, status: int = 0) -> None:
    """Run the command line in a new interpreter. What it prints must hold `prints`."""
    for scale, part in both_sizes(this):
        file = part.folder / "transcript.json"
        file.write_text(json.dumps(histories.build("chat", MESSAGES * scale, broken=True)))
        store = part.folder / "store"
        if "STORE" in line:
            copytree(await our_logs.written(part, TURNS * scale), store)
        elif "OLD" in line:
            format1.write(store, TURNS * scale)
        names = {"OLD": store, "FILE": file, "STORE": store, "NEW": part.folder / "new"}
        arguments = [str(names.get(word, word)) for word in line.split()]
        wall, cpu = time.perf_counter(), _cpu_of_children()
        done = await anyio.run_process([sys.executable, "-m", "turnfold", *arguments], check=False)
        part.sample = {"wall": time.perf_counter() - wall, "cpu": _cpu_of_children() - cpu}
        expect(f"exit status, after {done.stderr[-200:]!r}", done.returncode, status)
        expect(f"{prints!r} printed", prints.encode() in done.stdout + done.stderr, True)


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime

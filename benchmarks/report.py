"""Outcomes as Markdown."""

import os
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.crowds import KEPT_UP
from benchmarks.rounds import Sample
from benchmarks.rows import Goal, Limit, Outcome

_PACKAGES = {
    *("turnfold", "openai", "openai-agents", "pydantic-ai-slim", "langgraph", "langchain-openai"),
    *("dbos", "dbos-openai-agents", "psycopg"),
    *("eventsourcing", "turnsafe", "anyio", "trio", "trio-websocket", "websockets"),
}
_METRICS = {
    "wall": "time",
    "cpu": "CPU",
    "database": "of the CPU, the database's",
    "stored": "bytes stored",
    "memory": "peak memory",
    "growth": "memory growth",
    "p99": "p99 delay",
    "steady": "CPU while streaming",
}
_SIZES = {"stored", "memory", "growth"}


def table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """A Markdown table."""
    rows = [heads, ["---"] * len(heads), *lines]
    return "\n".join(f"| {' | '.join(c.replace('|', '/') for c in row)} |" for row in rows)


def amount(value: float, metric: str = "wall") -> str:
    """A time or a size, to three figures."""
    sizes = ((1e6, "MB"), (1e3, "kB"), (1, "B"))
    units = sizes if metric in _SIZES else ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
    scale, unit = next((unit for unit in units if value >= unit[0]), units[-1])
    return f"{float(f'{value / scale:.3g}'):g} {unit}"


def goals(outcomes: Sequence[Outcome]) -> str:
    """Each goal with its ratio. A ratio above 1 is in turnfold's favour."""
    lines = [line for o in outcomes for goal in o.row.goals for line in _judged(o, goal)]
    heads = ["Work", "Measure", "Ours", "Against", "Ratio", "Goal", "Met", "By the clock"]
    return table(heads, lines) if lines else ""


def _judged(outcome: Outcome, goal: Goal | Limit) -> Iterator[list[str]]:
    names = {goal.ours, *goal.rivals} if isinstance(goal, Goal) else {goal.ours}
    if not names <= outcome.medians.keys() | outcome.errors.keys():
        return
    work = [outcome.row.title, _METRICS[goal.metric]]
    if failed := names & outcome.errors.keys():
        yield [*work, goal.ours, f"{', '.join(sorted(failed))} failed", "", "", "**unknown**", ""]
        return
    figures = {name: outcome.medians[name][goal.metric] for name in names}
    shown = {name: f"{name}: {amount(figures[name], goal.metric)}" for name in names}
    if isinstance(goal, Limit):
        aim, met = f"under {amount(goal.most, goal.metric)}", _met(figures[goal.ours] < goal.most)
        yield [*work, shown[goal.ours], "", "", aim, met, ""]
        return
    rival = min(goal.rivals, key=figures.__getitem__)
    ratio = figures[rival] / figures[goal.ours]
    verdict = [f"{goal.factor:.2g}x", _met(ratio >= goal.factor)] if goal.factor else ["", ""]
    by_clock = min(outcome.medians[name]["wall"] for name in goal.rivals)
    by_clock /= outcome.medians[goal.ours]["wall"]
    # The server sets a crowd's pace, so there the clock says nothing.
    timed = goal.metric == "cpu" and "pace" not in outcome.medians[goal.ours]
    clock = f"{by_clock:.2f}x" if timed else ""
    yield [*work, shown[goal.ours], shown[rival], f"{ratio:.2f}x", *verdict, clock]


def _met(met: bool) -> str:
    return "yes" if met else "**no**"


def figures(outcomes: Sequence[Outcome]) -> str:
    """Every contender's medians, and the range of its rounds."""
    lines = []
    for outcome in outcomes:
        for position, contender in enumerate(outcome.row.contenders):
            if (found := outcome.medians.get(contender.name)) is None:
                cells = ["", "", "", f"**failed**: {outcome.errors[contender.name]}"]
            else:
                spread = f"{amount(found['fastest'])} to {amount(found['slowest'])}"
                cells = [amount(found["wall"]), spread, amount(found["cpu"]), _notes(found)]
            lines.append(["" if position else outcome.row.title, contender.name, *cells])
    return table(["Work", "Contender", "Time", "Range", "CPU", "Notes"], lines) if lines else ""


def _notes(found: Sample) -> str:
    notes = [
        f"{label} {amount(found[metric], metric)}"
        for metric, label in _METRICS.items()
        if found.get(metric) and metric not in ("wall", "cpu")
    ]
    if tenfold := found.get("tenfold"):
        cpu = found["tenfold_cpu"]
        growth = f"CPU {amount(cpu)} ({cpu / found['cpu']:.1f}x), clock {amount(tenfold)}"
        notes.append(f"at ten times the size: {growth}")
    if found.get("p99", 0) > KEPT_UP:
        notes.append("**did not keep up**")
    if found.get("pace", 1) < 0.95:
        notes.append(f"**the server kept only {found['pace']:.0%} of its pace**")
    return ", ".join(notes)


def file_system(folder: Path) -> str:
    """The type of the file system that holds `folder`."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    holders = {Path(at): kind for _, at, kind, *_ in mounts if folder.is_relative_to(at)}
    return holders[max(holders, key=lambda at: len(at.parts))]


def machine(folder: Path) -> str:
    """The hardware, how busy it is, and the versions."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    versions = sorted({f"{d.name} {d.version}" for d in distributions() if d.name in _PACKAGES})
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory:.0f} GiB, {file_system(folder)}, Linux {platform.release().partition('-')[0]}, "
        f"load average {os.getloadavg()[0]:.1f} at the start.\n"
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )

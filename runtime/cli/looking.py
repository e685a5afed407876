"""What the commands for stored sessions share: arguments, progress, and the printed timeline."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from textwrap import indent
from typing import Any, TypeAlias

import click

from turnfold.cli.terminal import printable
from turnfold.engine.errors import UsageError
from turnfold.engine.inspection.timeline import Entry, Kind

Counter: TypeAlias = Callable[[Iterable[Any]], Iterable[Any]]

store_argument = click.argument("store")
session_argument = click.argument("session")
at_option = click.option(
    "--at", type=click.IntRange(min=1), metavar="EVENT", help="Stop after this event."
)
output_option = click.option(
    "-o", "--output", type=Path, metavar="FILE", help="Write to FILE, which must be new."
)

_COLOURS: dict[Kind, str] = {
    "user": "blue",
    "connection": "cyan",
    "request": "cyan",
    "assistant": "green",
    "tool": "magenta",
    "result": "magenta",
    "failure": "red",
    "discard": "red",
    "placeholder": "yellow",
    "repair": "yellow",
}
_MARGIN = " " * 27
_MOST_LINES, _MOST_CHARACTERS = 8, 600


@contextmanager
def progress(doing: str) -> Iterator[Counter]:
    """Show on a terminal that work goes on. What passes through the given function is counted."""
    if not sys.stderr.isatty():
        yield iter
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}")
    columns = SpinnerColumn(), label, TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(doing, total=None)

        def counted(things: Iterable[Any]) -> Iterator[Any]:
            for number, thing in enumerate(things, 1):
                if number < 100 or number % 100 == 0:
                    display.update(task, description=f"{doing}: {number:,}")
                yield thing

        yield counted


def one_line(text: str) -> str:
    """Recorded text that cannot pass for a line of ours."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def local_time(at: float) -> str:
    """A time from a log, to the second."""
    try:
        return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}"
    except (OverflowError, OSError, ValueError):
        return str(at)


def print_timeline(entries: Iterable[Entry], *, full: bool = False) -> None:
    """Print each entry as it comes, with its seconds since the session was last opened."""
    start, seq = 0.0, 0
    for entry in entries:
        summary = one_line(entry.summary)
        if entry.kind == "session" and summary in ("started", "reopened"):
            start, summary = entry.at, f"{summary} {local_time(entry.at)}"
        place = "" if entry.seq == seq else f"{entry.seq:>5} {entry.at - start:>7.2f}s"
        seq = entry.seq
        kind = click.style(f"{entry.kind:<11}", fg=_COLOURS.get(entry.kind), bold=True)
        reason = entry.reason and click.style(f" - {one_line(entry.reason)}", dim=True)
        click.echo(f"{click.style(f'{place:<14}', dim=True)} {kind} {summary}{reason}")
        if entry.text:
            text = printable(entry.text if full else _shortened(entry.text))
            click.echo(indent(text, f"{_MARGIN}| ", lambda _: True))


def write_out(text: str, output: Path | None) -> None:
    """Print `text`, or save it in a file that does not exist yet."""
    if output is None:
        return click.echo(text)
    try:
        with output.open("x", encoding="utf-8") as file:
            print(text, file=file)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}. Name another file") from None


def _shortened(text: str) -> str:
    start = "\n".join(text[:_MOST_CHARACTERS].split("\n")[:_MOST_LINES])
    rest = len(text) - len(start)
    return f"{start}... [{rest:,} more characters; see --full]" if rest else text

"""`turnfold show` prints the timeline of a stored session."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from textwrap import indent

import click
from attrs import asdict

from turnfold.cli import options
from turnfold.cli.terminal import local_time, one_line, printable, progress, write_out
from turnfold.engine.errors import UsageError
from turnfold.engine.history.jsontext import dump
from turnfold.engine.inspection.timeline import Entry, Kind, timeline
from turnfold.replay.reading import read_log
from turnfold.replay.report import html_pieces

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
    "compaction": "yellow",
    "provider": "yellow",
}
_MARGIN = " " * 27
_MAX_LINES, _MAX_CHARACTERS = 8, 600


@click.command("show")
@options.store
@options.session
@options.at
@click.option("-f", "--follow", is_flag=True, help="Wait for more, until Ctrl-C.")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line, with whole texts.")
@click.option("--html", is_flag=True, help="One self-contained web page.")
@options.output
def show_command(
    store: str,
    session: str,
    at: int | None,
    follow: bool,
    full: bool,
    as_json: bool,
    html: bool,
    output: Path | None,
) -> None:
    """Show a session's turns, tools, drops and retries, with the reason for each decision."""
    if html and (follow or as_json):
        raise UsageError("--html cannot be combined with --follow or --json")
    if output and not html:
        raise UsageError("--output is for --html: redirect other output with >")
    log = read_log(store, session, until=at, follow=follow)
    if html:
        with progress("reading events", log) as events:
            write_out(html_pieces(events, session, full=full), output)
        return
    with suppress(KeyboardInterrupt) if follow else nullcontext():
        if as_json:
            for entry in timeline(log):
                click.echo(dump(asdict(entry)))
        else:
            print_timeline(timeline(log), full=full)


def print_timeline(entries: Iterable[Entry], *, full: bool = False) -> None:
    """Prints each entry as it comes, with the seconds since the session was last opened."""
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


def _shortened(text: str) -> str:
    start = "\n".join(text[:_MAX_CHARACTERS].split("\n")[:_MAX_LINES])
    rest = len(text) - len(start)
    return f"{start}... [{rest:,} more characters; see --full]" if rest else text

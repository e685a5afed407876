"""`turnfold ls`, `fork`, `export` and `import` list and copy stored sessions."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import click
from attrs import asdict

from turnfold.cli import options
from turnfold.cli.terminal import local_time, one_line, progress, write_out
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.errors import UsageError
from turnfold.engine.history.jsontext import dump
from turnfold.engine.pairing import Change
from turnfold.engine.serving.summary import Summary
from turnfold.engine.settings import DialectName
from turnfold.replay.reading import read_log, summaries
from turnfold.replay.writing import export, fork, import_transcript


@click.command("ls")
@options.store
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
def ls_command(store: str, as_json: bool) -> None:
    """List the sessions of a STORE: a folder, a *.db file or a postgresql:// URL."""
    with progress("reading sessions", summaries(store)) as sessions:
        rows = list(sessions)
    for line in [dump(asdict(row)) for row in rows] if as_json else _table(rows):
        click.echo(line)
    for row in rows:
        if row.error and not as_json:
            click.echo(f"turnfold: {one_line(row.error)}", err=True)


def _table(rows: Sequence[Summary]) -> list[str]:
    cells = [["SESSION", "STATUS", "EVENTS", "UPDATED", "MODEL"]]
    for row in rows:
        known = [str(row.events), local_time(row.active_at), one_line(row.model)]
        details = [row.status, *known] if row.status else ["unreadable", "", "", ""]
        cells.append([one_line(row.session), *details])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


@click.command("fork")
@options.store
@options.session
@click.argument("new_session")
@options.at
@click.option("--into", metavar="STORE", help="Put the copy in another store.")
def fork_command(
    store: str, session: str, new_session: str, at: int | None, into: str | None
) -> None:
    """Copy SESSION, up to any event, as NEW_SESSION. The original is only read.

    With --at, this also saves the sound start of a damaged log.
    """
    with progress("copying"):
        last = fork(store, session, new_session, at=at, into=into)
    click.echo(one_line(f"forked {session} at event {last} as {new_session}"))


@click.command("export")
@options.store
@options.session
@options.at
@click.option("--jsonl", is_flag=True, help="One message a line, not a JSON array.")
@click.option("--dialect", type=click.Choice(tuple(DIALECTS)), help="Translate to this dialect.")
@options.output
def export_command(
    store: str,
    session: str,
    at: int | None,
    jsonl: bool,
    dialect: DialectName | None,
    output: Path | None,
) -> None:
    """Write a session as its provider's message list, or as another's.

    What a translation changes is reported on standard error.
    """
    changes: list[Change] = []
    with progress("reading events", read_log(store, session, until=at)) as events:
        messages = export(events, dialect, on_change=changes.append)
    text = "\n".join(map(dump, messages)) if jsonl else json.dumps(messages, indent=2)
    write_out(text, output)
    for change in changes:
        click.echo(one_line(str(change)), err=True)


@click.command("import")
@click.argument("file")
@options.store
@options.session
@options.dialect
@click.option("--model", help="Default: the one that FILE names, if any.")
@click.option("--session", "chosen", metavar="ID", help="Which one, if FILE holds several.")
def import_command(
    file: str,
    store: str,
    session: str,
    dialect: DialectName | None,
    model: str | None,
    chosen: str | None,
) -> None:
    """Make a new SESSION from a transcript or another product's session, repaired on the way.

    FILE is anything that `turnfold check` reads, or - for standard input. It is only read.
    """
    from turnfold.stores.transcripts.loading import load_transcript, read_stream

    with progress("importing"):
        if file == "-":
            transcript = read_stream(sys.stdin.buffer, "<stdin>", dialect)
        else:
            transcript = load_transcript(file, dialect=dialect, session=chosen)
        if transcript.ambiguous:
            raise UsageError(f"{transcript.name}: its dialect is ambiguous, so give --dialect")
        import_transcript(transcript, store, session, model=model)
    for change in transcript.changes:
        place = f"{transcript.name}:{transcript.lines[change.position]}"
        click.echo(one_line(f"{place}: {change.problem}; {change.remedy}"), err=True)
    size = f"{len(transcript.messages)} messages in the {transcript.dialect} dialect"
    click.echo(one_line(f"imported {size} as {session}"))

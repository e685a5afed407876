"""`turnfold check` finds the faults in transcript files, and `turnfold repair` fixes them."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from turnfold.cli import options
from turnfold.cli.terminal import one_line
from turnfold.engine.errors import TranscriptError, UsageError
from turnfold.engine.pairing import without_reasoning
from turnfold.engine.settings import DialectName
from turnfold.stores.transcripts import SeveralSessions, Transcript, openworker
from turnfold.stores.transcripts.loading import read_path, read_stream
from turnfold.stores.transcripts.writing import as_json_lines, back_up, rewrite, write_atomically

_SOUND, _FAULTY, _UNREADABLE = 0, 1, 2

_session = click.option(
    "--session", metavar="ID", help="One session of an OpenWorker folder or an agents database."
)
_json = click.option("--json", "as_json", is_flag=True, help="Report as one JSON object a file.")


@click.command("check")
@click.argument("files", nargs=-1, metavar="FILE...")
@options.dialect
@_session
@_json
def check_command(
    files: tuple[str, ...], dialect: DialectName | None, session: str | None, as_json: bool
) -> None:
    """List the faults that would get a transcript refused.

    FILE is JSONL, a JSON array, a request body or another product's session, and - is standard
    input. Exits with 0 if all are sound, 1 if any has faults, and 2 if any cannot be read.
    """
    status = _SOUND
    for file in files or [_piped()]:
        for outcome in _read_every_session(file, dialect, session):
            if isinstance(outcome, Transcript):
                _report(outcome, as_json=as_json, repaired=False)
                status = max(status, _FAULTY if outcome.changes else _SOUND)
                continue
            status = _UNREADABLE
            _say(f"turnfold: {outcome}", err=True)
            if as_json:
                click.echo(json.dumps({"file": file, "error": str(outcome)}))
    sys.exit(status)


@click.command("repair")
@click.argument("file", required=False)
@options.dialect
@_session
@click.option("-o", "--output", metavar="OUT", help="Write to OUT, not to standard output.")
@click.option("--in-place", is_flag=True, help="Replace FILE, and keep the original as FILE.bak.")
@click.option("--drop-reasoning", is_flag=True, help="Also remove all reasoning and thinking.")
@_json
def repair_command(
    file: str | None,
    dialect: DialectName | None,
    session: str | None,
    output: str | None,
    in_place: bool,
    drop_reasoning: bool,
    as_json: bool,
) -> None:
    """Write a repaired transcript, and report each change on standard error.

    JSONL, a JSON array or a request body comes out in the same form. Another product's session
    comes out as its provider's messages, one a line.
    """
    file = file or _piped()
    if in_place and (output or file == "-"):
        raise UsageError("--in-place needs a FILE, and cannot be combined with --output")
    transcript = _read(file, dialect, session)
    data = _render(transcript, drop_reasoning)
    backup = None
    try:
        if in_place:
            backup = _replace(Path(file), transcript, data)
        elif output and output != "-":
            _refuse_to_overwrite(Path(output), file, transcript.name)
            write_atomically(Path(output), data)
    except OSError as error:
        raise UsageError(f"cannot write {output or file}: {error.strerror or error}") from None
    if not in_place and output in (None, "", "-"):
        click.echo(data, nl=False)
    _report(transcript, as_json=as_json, repaired=True)
    if backup and not as_json:
        _say(f"{file}: the original is now {backup}", err=True)


def _piped() -> str:
    if sys.stdin.isatty():
        raise click.UsageError("name a FILE, or pipe a transcript in")
    return "-"


def _read(file: str, dialect: DialectName | None, session: str | None) -> Transcript:
    if file == "-":
        return read_stream(sys.stdin.buffer, "<stdin>", dialect)
    return read_path(Path(file), dialect, session)


def _read_every_session(
    file: str, dialect: DialectName | None, session: str | None
) -> Iterator[Transcript | TranscriptError]:
    try:
        yield _read(file, dialect, session)
    except SeveralSessions as several:
        for each in several.sessions:
            yield from _read_every_session(file, dialect, each)
    except TranscriptError as error:
        yield error


def _render(transcript: Transcript, drop_reasoning: bool) -> bytes:
    messages = transcript.messages
    if drop_reasoning:
        messages = without_reasoning(messages, transcript.dialect)
    if transcript.document:
        return rewrite(transcript.document, messages)
    if transcript.format == "openworker":
        messages = list(map(openworker.as_sent, messages))
    return as_json_lines(messages)


def _replace(path: Path, transcript: Transcript, data: bytes) -> Path | None:
    """Replaces the input file if `data` differs from it, and returns the path of the backup."""
    if transcript.document is None or not path.is_file():
        raise UsageError(f"{path} is not a file of messages, so it is only read; use --output")
    if data == transcript.document.data:
        return None
    if path.read_bytes() != transcript.document.data:
        raise UsageError(f"{path} changed while it was read; stop the program that writes it")
    backup = back_up(path, transcript.document.data)
    write_atomically(path, data)
    return backup


def _refuse_to_overwrite(output: Path, *inputs: str) -> None:
    if output.is_file() and any(Path(each).exists() and output.samefile(each) for each in inputs):
        raise UsageError(f"{output} is the input; use --in-place, which keeps a backup")


def _report(transcript: Transcript, *, as_json: bool, repaired: bool) -> None:
    """Prints the findings. After a repair they go to standard error, clear of the transcript."""
    name, changes = transcript.name, transcript.changes
    if as_json:
        click.echo(json.dumps(_as_data(transcript)), err=repaired)
        return
    if transcript.ambiguous:
        guess = "it fits several dialects that need different repairs, and was read as chat"
        _say(f"{name}: warning: the dialect is ambiguous: {guess}; pass --dialect", err=True)
    if not transcript.lines:
        _say(f"{name}: warning: it holds no messages", err=True)
    on_one_line = len(set(transcript.lines)) == 1 < len(transcript.lines)
    verb = "repair" if repaired else "repair would"
    lines = []
    for change in changes:
        where = f" message {change.position}:" if on_one_line else ""
        call = f" ({change.call_id})" if change.call_id else ""
        remedy = f"{verb}{':' * repaired} {change.remedy}"
        line = transcript.lines[change.position]
        lines.append(f"{name}:{line}:{where} {change.fault}: {change.problem}{call}; {remedy}")
    count = f"{len(changes)} fault{'s' * (len(changes) > 1)}{' repaired' * repaired}"
    _say(*lines, f"{name}: {count if changes else 'sound'} ({transcript.dialect})", err=repaired)


def _as_data(transcript: Transcript) -> dict[str, Any]:
    findings = [
        {
            "line": transcript.lines[change.position],
            "position": change.position,
            "fault": change.fault,
            "call_id": change.call_id,
            "problem": change.problem,
            "remedy": change.remedy,
            "removed": change.removed,
        }
        for change in transcript.changes
    ]
    return {
        "file": transcript.name,
        "format": transcript.format,
        "dialect": transcript.dialect,
        "ambiguous": transcript.ambiguous,
        "findings": findings,
    }


def _say(*lines: str, err: bool) -> None:
    click.echo("\n".join(one_line(line, keep_tabs=True) for line in lines), err=err)

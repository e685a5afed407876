"""Loads a transcript: recognises its format, reads it and repairs it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from attrs import evolve, field, frozen

from turnfold.engine.dialects import DIALECTS
from turnfold.engine.errors import TranscriptError
from turnfold.engine.history.items import Item
from turnfold.engine.pairing import Change, detect, repair
from turnfold.engine.pairing.validation import BadMessage
from turnfold.engine.settings import DialectName
from turnfold.stores.transcripts import (
    claude_code,
    codex,
    codex_forks,
    database,
    openai_agents,
    openworker,
    pi,
)
from turnfold.stores.transcripts.document import Document, history_field, parse_document
from turnfold.stores.transcripts.source import BadLine, Gap, Source, choose_session, text_or_none

MAX_BYTES = 1 << 30
_TOO_LARGE = "is larger than 1 GiB, which is the most that turnfold reads"


@frozen
class Transcript:
    """A conversation that was read from a file and repaired."""

    messages: list[Item]
    changes: tuple[Change, ...]
    dialect: DialectName
    model: str | None
    """The model in use at the end, if the source says."""
    format: str
    """One of messages, request, openworker, codex, claude-code, pi and openai-agents."""
    name: str
    """The file that was read, with the session if it holds several."""
    lines: tuple[int, ...] = field(repr=False)
    """For each `Change.position`, the line of that file, or the row of that database."""
    ambiguous: bool
    """Whether the dialect was a guess, and another would be repaired differently."""
    document: Document | None = field(repr=False, eq=False)
    """The parsed file, if it is a list of these messages and so can be written back."""


def load_transcript(
    path: str | os.PathLike[str], *, dialect: DialectName | None = None, session: str | None = None
) -> Transcript:
    """Reads and repairs a message list, a request body or another product's session.

    `session` picks one from an OpenWorker folder or an openai-agents database. The source is never
    written to. Raises `TranscriptError`, which names the file, the line and the cause.
    """
    transcript = read_path(Path(path), dialect, session)
    if transcript.format != "openworker":
        return transcript
    return evolve(transcript, messages=list(map(openworker.as_sent, transcript.messages)))


def read_path(path: Path, dialect: DialectName | None, session: str | None) -> Transcript:
    """Loads a transcript as `load_transcript` does, but keeps OpenWorker's private keys."""
    with _errors_naming(str(path)):
        if path.is_dir():
            return _read_openworker(path, dialect, session)
        with path.open("rb") as file:
            if file.peek(len(database.MAGIC)).startswith(database.MAGIC):
                return _read_database(path, dialect, session)
            if session is not None:
                raise TranscriptError(f"{path}: holds one conversation, so name no session")
            folder = path.absolute().parent
            indexed = (
                folder.name == openworker.CONVERSATIONS
                and folder.with_name(openworker.INDEX).exists()
            )
            document = _parse(file, str(path))
        if indexed:
            source = openworker.read(document.records, {})
        else:
            source = _interpret(document, dialect, path)
        return _repaired(str(path), source, document, dialect)


def read_stream(stream: IO[bytes], name: str, dialect: DialectName | None) -> Transcript:
    """Reads and repairs a transcript from a stream, such as standard input."""
    with _errors_naming(name):
        document = _parse(stream, name)
        return _repaired(name, _interpret(document, dialect, None), document, dialect)


@contextmanager
def _errors_naming(name: str) -> Iterator[None]:
    """Turns a bad line or an `OSError` into a `TranscriptError` that names the file."""
    try:
        yield
    except BadLine as error:
        raise TranscriptError(f"{name}:{error.line}: {error.cause}") from None
    except OSError as error:
        raise TranscriptError(f"{name}: {error.strerror or error}") from None


def _parse(stream: IO[bytes], name: str) -> Document:
    if stream.seekable():  # refuse without reading
        start = stream.tell()
        if stream.seek(0, os.SEEK_END) > MAX_BYTES:
            raise TranscriptError(f"{name}: {_TOO_LARGE}")
        stream.seek(start)
    data = bytearray()
    while chunk := stream.read(1 << 20):
        data += chunk
        if len(data) > MAX_BYTES:
            raise TranscriptError(f"{name}: {_TOO_LARGE}")
    return parse_document(bytes(data))


def _parse_file(path: Path) -> Document:
    with _errors_naming(str(path)), path.open("rb") as file:
        return _parse(file, str(path))


def _interpret(document: Document, dialect: DialectName | None, path: Path | None) -> Source:
    records, request = document.records, document.request
    if request is not None:
        implied = next((name for name, each in DIALECTS.items() if each.wrote(request)), None)
        chained = bool(request.get("previous_response_id") or request.get("conversation"))
        model = text_or_none(request.get("model"))
        return Source(
            "request", records, implied, model, chained, request.get("store") is not False
        )
    if not records:
        return Source("messages", records)
    if history_field(records[0][1]):
        raise BadLine(records[0][0], "this is one of several requests; give each a file of its own")
    if codex.recognises(records):
        earlier, gaps = codex_forks.inherited(records, path, _parse_file)
        return evolve(codex.read(earlier + records), gaps=tuple(gaps))
    if pi.recognises(records):
        return pi.read(records, dialect)
    if claude_code.recognises(records):
        return claude_code.read(records)
    if openworker.recognises(records):
        return openworker.read(records, {})
    return Source("messages", records)


def _read_database(path: Path, dialect: DialectName | None, session: str | None) -> Transcript:
    if path.name == openworker.INDEX:
        return _read_openworker(path.parent, dialect, session)
    with database.read_only(path) as connection:
        if not database.has_table(connection, openai_agents.TABLE):
            raise TranscriptError(
                f"{path}: has no table {openai_agents.TABLE}, so it is not an openai-agents session"
            )
        session = choose_session(str(path), openai_agents.sessions(connection), session)
        name = f"{path}[{session}]"
        with _errors_naming(name):
            return _repaired(name, openai_agents.read(connection, session), None, dialect)


def _read_openworker(folder: Path, dialect: DialectName | None, session: str | None) -> Transcript:
    if folder.name == openworker.CONVERSATIONS:
        folder = folder.parent
    if not ((folder / openworker.CONVERSATIONS).is_dir() or (folder / openworker.INDEX).exists()):
        raise TranscriptError(f"{folder}: is a folder, but not OpenWorker's; name a file in it")
    rows = openworker.index(folder)
    session = choose_session(str(folder), list(rows), session)
    file = openworker.file_of(folder, session)
    name = str(file or f"{folder / openworker.INDEX}[{session}]")
    with _errors_naming(name):
        document = _parse_file(file) if file else None
        records = document.records if document else openworker.inline_records(rows[session])
        transcript = _repaired(name, openworker.read(records, rows[session]), document, dialect)
    return evolve(transcript, document=None)


def _repaired(
    name: str, source: Source, document: Document | None, dialect: DialectName | None
) -> Transcript:
    lines = tuple(line for line, _ in source.messages)
    messages = [message for _, message in source.messages]
    try:
        known = dialect or source.dialect or detect(messages)
        repaired = repair(messages, known, chained=source.chained, stored=source.stored)
    except BadMessage as error:
        raise BadLine(lines[error.position], error.cause) from None
    ambiguous = known is None and any(
        repair(messages, other).messages != repaired.messages for other in tuple(DIALECTS)
    )
    torn = document.torn if document else ()
    gaps = [*source.gaps, *(Gap("torn_line", line, text) for line, text in torn)]
    unread = [Change(gap.fault, at, None, gap.remains) for at, gap in enumerate(gaps, len(lines))]
    is_a_list = source.format in ("messages", "request", "openworker")
    return Transcript(
        repaired.messages,
        (*repaired.changes, *unread),
        repaired.dialect,
        source.model,
        source.format,
        name,
        (*lines, *(gap.line for gap in gaps)),
        ambiguous,
        document if is_a_list else None,
    )

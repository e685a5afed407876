"""What the commands print with: escaping of untrusted text, progress, times and output files."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TypeVar

import click

from turnfold.engine.errors import UsageError

T = TypeVar("T")

# Control characters but for tab and line feed, direction overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes the characters that a terminal would obey or fail to encode."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, *, keep_tabs: bool = False) -> str:
    """Escapes like `printable`, and line feeds too, so that text cannot fake a line of ours."""
    line = printable(text).replace("\n", "\\n")
    return line if keep_tabs else line.replace("\t", "\\t")


@contextmanager
def progress(label: str, items: Iterable[T] = ()) -> Iterator[Iterator[T]]:
    """Shows `label` on a terminal while the block runs, and counts the `items` that it reads."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            click.echo(f"\r{text:<40}\r", nl=False, err=True)

    def counted() -> Iterator[T]:
        for number, item in enumerate(items, 1):
            if number < 100 or number % 100 == 0:
                show(f"{label}: {number:,}")
            yield item

    show(label)
    try:
        yield counted()
    finally:
        show("")


def local_time(at: float) -> str:
    """Formats a time from a log as local time, to the second."""
    try:
        return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}"
    except (OverflowError, OSError, ValueError):
        return str(at)


def write_out(text: str | Iterator[str], output: Path | None) -> None:
    """Prints a text or its pieces, or saves it in `output`, which must not exist yet.

    If the pieces end in an error, no file is left.
    """
    pieces = chain([text] if isinstance(text, str) else text, "\n")
    if output is None:
        for piece in pieces:
            click.echo(piece, nl=False)
        return
    try:
        file = output.open("x", encoding="utf-8")
        try:
            with file:
                file.writelines(pieces)
        except BaseException:
            output.unlink()
            raise
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}. Name another file") from None

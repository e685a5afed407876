"""Prints a running turn: the model's text on standard output, and the rest on standard error."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TextIO

import click

from turnfold.cli.terminal import one_line, printable
from turnfold.engine.state.connection import ConnectionState
from turnfold.engine.updates import (
    CallFinished,
    CallProgress,
    CallStarted,
    CompactionStarted,
    ConnectionChanged,
    Discard,
    ResponseFinished,
    TextDelta,
    Update,
)

_PREVIEW_LENGTH = 200


class LiveOutput:
    """Streams to a terminal, escaping what it would obey. A pipe gets finished responses, as is."""

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._streams = out.isatty()
        self._mid_line = False

    def show(self, update: Update) -> None:
        """Prints one update, if it is of interest to a person."""
        match update:
            case TextDelta(text) if self._streams:
                self._write(text)
            case ResponseFinished(response):
                self._write("" if self._streams else response.text)
                self._end_line()
            case Discard(text) if text and self._streams:
                self.note("[the answer above broke off, and is discarded]")
            case CallStarted(call):
                self.note(f"-> {call.name} {_preview(call.arguments)}")
            case CallProgress(call, text):
                self.note(f".. {call.name} {_preview(text)}")
            case CallFinished(call) if call.result:
                self.note(f"<- {call.name} {_preview(call.result.text)}")
            case CompactionStarted():
                self.note("[summarising the conversation, to fit the context window]")
            case ConnectionChanged(ConnectionState(status="reconnecting") as connection):
                count = f" {connection.retries}" if connection.retry_at else ""
                self.note(f"[retry{count}: {connection.last_failure}]")

    def note(self, text: str, *, dim: bool = True) -> None:
        """Prints one line on standard error, with any line feeds in it escaped."""
        self._end_line()
        click.secho(one_line(text, keep_tabs=True), err=True, dim=dim or None)

    def _write(self, text: str) -> None:
        if not text:
            return
        self._mid_line = not text.endswith("\n")
        if self._streams:
            encoding = self._out.encoding or "utf-8"
            self._out.write(printable(text).encode(encoding, "backslashreplace").decode(encoding))
        else:  # as bytes, so that neither the locale nor the platform's line ends alter it
            self._out.buffer.write(text.encode(errors="backslashreplace"))
        self._out.flush()

    def _end_line(self) -> None:
        if self._mid_line:
            self._write("\n")


@contextmanager
def live_output() -> Iterator[LiveOutput]:
    """Gives a `LiveOutput`. If standard output is piped, tools print to standard error."""
    out, encoding = sys.stdout, sys.stdout.encoding
    with ExitStack() as stack:
        if not out.isatty():
            stack.enter_context(redirect_stdout(sys.stderr))
            if out is sys.__stdout__:  # tools' subprocesses would inherit descriptor 1
                out = stack.enter_context(os.fdopen(os.dup(1), "w", encoding=encoding))
                stack.callback(os.dup2, out.fileno(), 1)
                os.dup2(2, 1)
        yield LiveOutput(out)


def _preview(text: str) -> str:
    return (
        text
        if len(text) <= _PREVIEW_LENGTH
        else f"{text[:_PREVIEW_LENGTH]}... ({len(text):,} characters)"
    )

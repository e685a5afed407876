"""Runs turns from the terminal: reads prompts, asks for approvals and handles Ctrl-C."""

import sys
from contextlib import suppress
from enum import IntEnum
from importlib import import_module

from turnfold.blocking import BlockingSession
from turnfold.cli.run.live_output import LiveOutput
from turnfold.cli.terminal import one_line
from turnfold.engine.errors import UsageError
from turnfold.engine.state import Call
from turnfold.engine.updates import Reply
from turnfold.errors import TurnFailed


class Exit(IntEnum):
    """The exit status of a run. Status 2 is every command's usage error."""

    COMPLETED = 0
    FAILED = 1
    PAUSED = 3
    INCOMPLETE = 4
    INTERRUPTED = 130


def converse(session: BlockingSession, output: LiveOutput) -> Exit:
    """Finishes any unfinished turn, then reads prompts until the user leaves."""
    with suppress(ImportError):
        import_module("readline")  # gives `input` editing and history
    output.note("Ctrl-C interrupts a turn, an empty line resumes it, and Ctrl-D leaves.")
    prompt = ""
    while True:
        try:
            if prompt or session.state.turn.unfinished:
                take_turn(session, prompt or None, output)
        except UsageError as error:
            output.note(f"turnfold: {error}", dim=False)
        try:
            prompt = input("> ").strip()
        except (EOFError, KeyboardInterrupt) as leaving:
            print(file=sys.stderr)
            return Exit.COMPLETED if isinstance(leaving, EOFError) else Exit.INTERRUPTED


def take_turn(session: BlockingSession, prompt: str | None, output: LiveOutput) -> Exit:
    """Runs one turn as far as it can go. With no prompt, resumes the unfinished one."""
    if prompt is None:
        output.note("[resuming the unfinished turn]")
    try:
        reply = _stream(session, prompt, output)
        while reply.status == "paused":
            if not all(_ask_about(session, call, output) for call in reply.pending):
                return Exit.PAUSED
            reply = _stream(session, None, output)
    except TurnFailed as error:
        output.note(f"turnfold: {error.failure}", dim=False)
        return Exit.FAILED
    except KeyboardInterrupt:
        output.note("[interrupted]")
        return Exit.INTERRUPTED
    if reply.status == "incomplete":
        output.note(f"[the model stopped early: {reply.reason}]", dim=False)
        return Exit.INCOMPLETE
    return Exit.COMPLETED


def _stream(session: BlockingSession, prompt: str | None, output: LiveOutput) -> Reply:
    with session.stream(prompt) as updates:
        for update in updates:
            output.show(update)
        return updates.reply()


def _ask_about(session: BlockingSession, call: Call, output: LiveOutput) -> bool:
    """Shows a waiting call in full, and asks about it. Returns False if nobody answers."""
    output.note(f"?  {call.name} {call.arguments}", dim=False)
    if not sys.stdin.isatty():
        output.note(f"[this call waits for its {call.gate}: continue on a terminal]", dim=False)
        return False
    try:
        if call.gate == "result":
            session.supply(call.key, input(f"Result of {one_line(call.name)}: "))
        elif input(f"Run {one_line(call.name)}? [y/N] ").strip().lower() in ("y", "yes"):
            session.approve(call.key)
        else:
            session.deny(call.key)
    except EOFError:
        print(file=sys.stderr)
        return False
    return True

"""The options of `turnfold run`, and the session that it opens from them."""

import os
import shlex
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import click

from turnfold.blocking import BlockingSession, open_session
from turnfold.cli.run.live_output import LiveOutput, live_output
from turnfold.cli.run.tool_file import load_tools
from turnfold.cli.run.turns import Exit, converse, take_turn
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.errors import UsageError
from turnfold.engine.history.jsontext import parse
from turnfold.engine.settings import RetryPolicy, Settings
from turnfold.stores import MemoryStore, open_store

MAX_PROMPT = 64 << 20
"""The largest prompt that is read from standard input, in bytes."""

_DEFAULTS = Settings()


@click.command("run")
@click.argument("prompt", required=False)
@click.option("-m", "--model", help="Needed for a new session.")
@click.option("--url", help="The endpoint's full URL. Default: the session's own, or OpenAI's.")
@click.option("--dialect", type=click.Choice(tuple(DIALECTS)), help="Default: by the URL.")
@click.option(
    "--api-key-env",
    metavar="NAME",
    help="The environment variable that holds the key. Default: the provider's usual one.",
)
@click.option("-i", "--instructions", help="The system prompt.")
@click.option(
    "-t",
    "--tools",
    "tool_files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A Python file whose public functions are tools. May be repeated.",
)
@click.option("-s", "--session", "session_id", metavar="ID", help="Continue or name a session.")
@click.option(
    "--store",
    "store_spec",
    metavar="STORE",
    help="A folder, a *.db file or a postgresql:// URL."
    " Default: $TURNFOLD_STORE, or ~/.local/share/turnfold/sessions.",
)
@click.option("--no-store", is_flag=True, help="Keep nothing.")
@click.option(
    "--field",
    "fields",
    multiple=True,
    metavar="NAME=JSON",
    help="A request field, such as temperature=0.2. May be repeated.",
)
@click.option("--max-steps", type=click.IntRange(1), default=_DEFAULTS.max_steps, show_default=True)
@click.option(
    "--max-retries", type=click.IntRange(0), default=_DEFAULTS.retry.max_retries, show_default=True
)
def run_command(
    prompt: str | None,
    model: str | None,
    api_key_env: str | None,
    tool_files: tuple[Path, ...],
    session_id: str | None,
    store_spec: str | None,
    no_store: bool,
    fields: tuple[str, ...],
    max_retries: int,
    **options: Any,
) -> None:
    """Talk to a model, with tools, in a session that is stored.

    PROMPT is sent as one turn. Without it the prompt is read from standard input, or asked for on
    a terminal. With no prompt at all, the session's unfinished turn is resumed.

    Exits with 0 after a reply, 1 if the turn failed, 2 if it could not start, 3 if a call waits
    for an answer, 4 if the model stopped early, and 130 after Ctrl-C.
    """
    if no_store and store_spec:
        raise UsageError("--no-store cannot be combined with --store")
    if not model and not session_id:
        raise UsageError("name a model with --model, or a session to continue with --session")
    options |= {
        "api_key": _key(api_key_env),
        "fields": dict(map(_field, fields)),
        "retry": RetryPolicy(max_retries),
    }
    interactive = prompt is None and sys.stdin.isatty()
    prompt = None if interactive else _prompt(prompt, required=not session_id)
    place = _default_store() if store_spec is None else store_spec

    status = Exit.INTERRUPTED
    with suppress(KeyboardInterrupt), ExitStack() as stack:  # as when closing waits for a tool
        output = stack.enter_context(live_output())
        tools = [tool for path in tool_files for tool in load_tools(path)]
        store = stack.enter_context(closing(MemoryStore() if no_store else open_store(place)))
        if not model and session_id:
            next(store.read(session_id), None)  # so that a mistyped id starts no new session
        session = stack.enter_context(
            open_session(session_id, model=model or None, store=store, tools=tools, **options)
        )
        if not no_store:
            flags = [word for path in tool_files for word in ("--tools", str(path))]
            flags += ["--api-key-env", api_key_env] if api_key_env else []
            flags += ["--store", _without_password(store_spec)] if store_spec else []
            # The log keeps neither a URL's query nor its login.
            flags += ["--url", "URL"] if {"?", "@"} & set(options["url"] or "") else []
            command = shlex.join(["turnfold", "run", "--session", session.id, *flags])
            output.note(f"Session {session.id} is stored in {_without_password(place)}")
            stack.callback(output.note, f"To continue: {command}")
        status = converse(session, output) if interactive else _once(session, prompt, output)
    sys.exit(status)


def _once(session: BlockingSession, prompt: str | None, output: LiveOutput) -> Exit:
    if prompt is None and not session.state.turn.unfinished:
        output.note("[there is no prompt, and no unfinished turn to resume]")
        return Exit.COMPLETED
    return take_turn(session, prompt, output)


def _prompt(argument: str | None, *, required: bool) -> str | None:
    text = (_standard_input() if argument in (None, "-") else argument or "").strip()
    if required and not text:
        raise UsageError("the prompt is empty: give it as an argument or on standard input")
    return text or None


def _standard_input() -> str:
    data = sys.stdin.buffer.read(MAX_PROMPT + 1)
    if len(data) > MAX_PROMPT:
        raise UsageError(f"the prompt is over {MAX_PROMPT >> 20} MiB: send less")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise UsageError(f"the prompt is not UTF-8 at byte {error.start}: convert it") from None


def _key(variable: str | None) -> str | None:
    if variable is None:
        return None
    if key := os.environ.get(variable, "").strip():
        return key
    # The name is not repeated, in case it is the key itself.
    raise UsageError("--api-key-env takes the name of a variable, and that one is unset or empty")


def _field(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, parse(value)
    except ValueError:
        example = """temperature=0.2 or 'service_tier="flex"'"""
        raise UsageError(f"--field {name} needs a JSON value, as in {example}") from None


def _default_store() -> str:
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return os.environ.get("TURNFOLD_STORE") or str(Path(data, "turnfold", "sessions"))


def _without_password(store: str) -> str:
    """Returns the store's name for display, hiding a database URL, which may hold a password."""
    return "postgresql://..." if "://" in store else store

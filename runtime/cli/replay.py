"""`turnfold replay` plays a stored session again, and `turnfold verify` checks its log."""

import json
import sys
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import click
from attrs import asdict, evolve

from turnfold.cli import options
from turnfold.cli.terminal import one_line, printable, progress
from turnfold.engine.errors import LogDamaged, UsageError
from turnfold.engine.events import Event
from turnfold.engine.history.jsontext import dump
from turnfold.engine.inspection.moments import Moment
from turnfold.engine.inspection.timeline import entries
from turnfold.engine.inspection.verification import verify
from turnfold.engine.log.codec import converter
from turnfold.engine.settings import RetryPolicy
from turnfold.engine.updates import ReasoningDelta, TextDelta
from turnfold.replay.reading import paced, read_log, request_at, state_at

_KINDS_SHOWN = (
    "user",
    "tool",
    "result",
    "placeholder",
    "discard",
    "failure",
    "repair",
    "compaction",
    "provider",
    "turn",
)


@click.command("replay")
@options.store
@options.session
@click.option("--speed", type=float, default=1, help="Times the recorded pace; inf never waits.")
@click.option("--state", is_flag=True, help="Print the state, as JSON.")
@click.option("--request", is_flag=True, help="Print the last request, exactly as it was sent.")
@click.option("--at", type=click.IntRange(min=1), metavar="EVENT", help="Default: the last.")
@click.option("--json", "as_json", is_flag=True, help="Play the stream as one JSON object a line.")
def replay_command(
    store: str,
    session: str,
    speed: float,
    state: bool,
    request: bool,
    at: int | None,
    as_json: bool,
) -> None:
    """Play a session's stream again, or print its state or request at any event.

    Nothing is sent, and no tool runs. --at without --request prints the state.
    """
    if state and request:
        raise UsageError("give --state or --request, not both")
    log = read_log(store, session, until=at)
    if state or request or at:
        with progress("reading events", log) as events:
            text = (request_at if request else _state_text)(events)
        click.echo(printable(text) if sys.stdout.isatty() else text)
    elif as_json:
        for moment in paced(log, speed):
            for update in moment.updates:
                place = {"event": moment.event.seq, "type": type(update).__name__}
                click.echo(dump(place | converter.unstructure(update)))
    else:
        _print_stream(paced(log, speed))


def _state_text(log: Iterable[Event]) -> str:
    return json.dumps(converter.unstructure(state_at(log)), indent=2)


def _print_stream(moments: Iterable[Moment]) -> None:
    open_line_kind: type | None = None
    for moment in moments:
        deltas = (u for u in moment.updates if isinstance(u, (TextDelta, ReasoningDelta)))
        for kind, run in groupby(deltas, type):
            text = printable("".join(delta.text for delta in run))
            gap = "" if open_line_kind in (None, kind) else "\n"
            click.secho(gap + text, nl=False, dim=kind is ReasoningDelta)
            open_line_kind = kind
        for entry in entries(moment):
            if entry.kind in _KINDS_SHOWN:
                said = "" if entry.kind == "discard" else entry.text
                note = one_line(f"[{entry.kind}: {entry.summary}] {said}".rstrip())
                click.secho(f"\n{note}" if open_line_kind else note, fg="cyan")
                open_line_kind = None
    if open_line_kind:
        click.echo()


def _seconds(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("give seconds with commas between, such as 1,2,4") from None


@click.command("verify")
@options.store
@options.session
@click.option("--max-retries", type=int, help="Try a retry policy with this limit.")
@click.option("--delays", callback=_seconds, metavar="1,2,4", help="Try one with these delays.")
@click.option("--jitter", type=float, help="Try one with this jitter.")
@click.option("--max-wait", type=float, help="Try one with this longest wait.")
@click.option(
    "--today", is_flag=True, help="Decide again also where another release wrote the log."
)
@click.option("--json", "as_json", is_flag=True, help="Report as a JSON object.")
def verify_command(store: str, session: str, today: bool, as_json: bool, **policy: Any) -> None:
    """Decide again at each event, and name the first place where the log differs.

    Exits with 0 if there is none, 1 for a divergence or a damaged record, and 2 if the session
    cannot be found or read. The policy options change the session's last retry policy, and the
    first thing that it would then have done differently counts as a divergence.
    """
    changes = {name: value for name, value in policy.items() if value is not None}
    with progress("verifying events", read_log(store, session)) as events:
        retry = evolve(_recorded_policy(store, session), **changes) if changes else None
        divergence = verify(events, retry=retry, today=today)
    if as_json:
        click.echo(dump({"session": session, "divergence": divergence and asdict(divergence)}))
    else:
        click.echo(one_line(f"{session}: {divergence or 'verified, with no divergence'}"))
    sys.exit(1 if divergence else 0)


def _recorded_policy(store: str, session: str) -> RetryPolicy:
    try:
        return state_at(read_log(store, session)).settings.retry
    except LogDamaged:  # `verify` will report the damage
        return RetryPolicy()

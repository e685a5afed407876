"""`turnfold prune` shrinks stored sessions."""

import re
import sys
from datetime import timedelta

import click

from turnfold.cli import options
from turnfold.cli.terminal import one_line, progress
from turnfold.engine.errors import SessionBusy
from turnfold.replay.pruning import prune

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _age(_: click.Context, __: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?)([smhdw])", text)):
        raise click.BadParameter("give a number and one of s, m, h, d or w, such as 30d")
    return timedelta(**{_UNITS[match[2]]: float(match[1])})


@click.command("prune")
@options.store
@click.argument("session", required=False)
@click.option("--older-than", callback=_age, metavar="AGE", help="Such as 90m, 12h or 30d.")
def prune_command(store: str, session: str | None, older_than: timedelta | None) -> None:
    """Drop the frames of finished responses from SESSION, or from all that nobody owns.

    The conversation, the timeline and the event numbers stay. A pruned session can go on, but can
    no longer stand in for its provider in a test. Exits with 1 if a session was unreadable.
    """
    with progress("pruning"):
        results = prune(store, session, older_than=older_than)
    for result in results:
        sizes = f"{result.size_before:,} bytes, now {result.size_after:,}"
        said = (
            "skipped, because it is open" if isinstance(result.error, SessionBusy) else result.error
        )
        click.echo(one_line(f"{result.session}: {said or sizes}"))
    if not results:
        click.echo("no session is that old" if older_than else "there are no sessions")
    sys.exit(any(result.error and not isinstance(result.error, SessionBusy) for result in results))

"""`turnfold demo` runs a tool loop through a dropped socket, and checks its log."""

import shlex
import sys
from collections import Counter
from contextlib import ExitStack
from itertools import count
from tempfile import TemporaryDirectory

import click
import trio

from turnfold.cli.show import print_timeline
from turnfold.cli.terminal import one_line
from turnfold.engine.errors import SessionNotFound
from turnfold.engine.inspection.timeline import timeline
from turnfold.engine.inspection.verification import verify
from turnfold.engine.settings import RetryPolicy
from turnfold.engine.state import State
from turnfold.opening import open_session
from turnfold.replay.reading import opened, read_log, state_at
from turnfold.testing import Answer, Call, Drop, Say, SimulatedProvider
from turnfold.tools.definitions import tool

_TEMPERATURES = {"Oslo": 4, "Lisbon": 17}
_SCRIPT = (
    Answer(*(Call("temperature", {"city": city}) for city in _TEMPERATURES)),
    Drop(at="text"),
    Say("Lisbon is warmer: 17 degrees, against 4 in Oslo."),
)


@click.command("demo")
@click.option("--store", metavar="STORE", help="Keep the log in this folder or database.")
def demo_command(store: str | None) -> None:
    """Run a tool loop through a dropped socket, then replay its log. It needs no key."""
    click.echo("A simulated model calls two tools, and its socket drops in mid-answer.\n")
    with ExitStack() as stack:
        place = store or stack.enter_context(TemporaryDirectory(prefix="turnfold-demo-"))
        session, runs = _free_id(place), Counter[str]()
        with SimulatedProvider(_SCRIPT) as provider:
            live = trio.run(_converse, provider.url, place, session, runs)
        log = list(read_log(place, session))

    print_timeline(timeline(log))
    same = state_at(log) == live
    checks = {
        "each tool call ran exactly once": runs == Counter(_TEMPERATURES.keys()),
        f"folding the {len(log)} stored events gives the same state as the live session": same,
        "deciding again at each event gives the same decisions": verify(log) is None,
    }
    click.echo()
    for claim, holds in checks.items():
        verdict = click.style("ok    ", fg="green") if holds else click.style("FAILED", fg="red")
        click.echo(f"{verdict} {claim}")
    click.echo(f"\n{_next_step(store, session)}")
    sys.exit(0 if all(checks.values()) else 1)


async def _converse(url: str, store: str, session_id: str, runs: Counter[str]) -> State:
    @tool(concurrent=True)
    async def temperature(city: str) -> str:
        """Look up a city's temperature."""
        runs[city] += 1
        return f"{_TEMPERATURES[city]} degrees"

    async with open_session(
        session_id,
        model="simulated",
        tools=[temperature],
        store=store,
        url=url,
        proxy=False,
        retry=RetryPolicy(delays=(0.2,)),
    ) as session:
        await session.send("Which is warmer today, Oslo or Lisbon?")
    return session.state


def _free_id(store: str) -> str:
    with opened(store) as place:
        try:
            taken = set(place.sessions())
        except SessionNotFound:
            taken = set()
    ids = ("demo" if number == 1 else f"demo-{number}" for number in count(1))
    return next(name for name in ids if name not in taken)


def _next_step(store: str | None, session: str) -> str:
    if not store:
        return "To keep the log and explore it: turnfold demo --store sessions"
    place = "STORE" if "://" in store else one_line(shlex.quote(store))  # a URL may hold a password
    commands = ("show {} --html -o demo.html", "replay {}", "replay {} --request", "verify {}")
    lines = (f"  turnfold {command.format(f'{place} {session}')}" for command in commands)
    return "\n".join(["The log is kept. Try:", *lines])

"""What each step of one very long turn costs: `python -m benchmarks.long_turn --steps 10000`.

The model calls a tool at each step. Each result has 300 characters, but for one of 5 MB halfway.
The log goes to JSONL files. The provider reads nothing and its own time is left out, so the figures
are turnfold's alone. Each row is a process of its own, and each column a fifth of the turn.
"""

import json
import time
from collections.abc import AsyncIterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from itertools import pairwise
from tempfile import TemporaryDirectory

import anyio
import click

from benchmarks.crowds import memory
from turnfold import open_session
from turnfold.engine import Close
from turnfold.engine.settings import DialectName
from turnfold.testing import Call, Request, Say
from turnfold.testing.dialects import APIS
from turnfold.testing.dialects.common import Draft
from turnfold.testing.request import LinkedHistory
from turnfold.transports import LinkClosed


class Model:
    """A transport that answers at once, and counts four characters of a request as a token."""

    def __init__(self, dialect: DialectName, steps: int) -> None:
        self.dialect, self.route = dialect, APIS[dialect].ROUTES[0]
        self.steps, self.done, self.summaries, self.cpu, self.characters = steps, 0, 0, 0.0, 0

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["Model"]:
        """Opens a link. Over HTTP, each serves one request."""
        self._answer, self._answered = anyio.create_memory_object_stream[list[str]](1)
        with self._answer, self._answered:
            yield self

    async def aclose(self) -> None:
        """Nothing outlives a link."""

    async def send(self, text: str) -> None:
        """Writes the frames of the next response."""
        start, ends = time.thread_time(), text[:2000] + text[-2000:]
        self.characters = len(text) + self.characters * ("previous_response_id" in ends)
        if "replaced by your summary" in ends:
            step, self.summaries = Say("So far, so good. " * 50), self.summaries + 1
        else:
            step = Call("read", {"n": self.done + 1}) if self.done < self.steps else Say("Done.")
        body = {"model": "m", "stream_options": {"include_usage": True}}
        # The simulated provider bills ten tokens an item.
        seen = LinkedHistory(
            items=({"role": "user", "content": "."},), length=self.characters // 40
        )
        request = Request(1, 1, self.route, self.dialect, "", {}, body, seen)
        name = f"{self.done}_{self.summaries}"
        pieces = APIS[self.dialect].stream(Draft(request, step, (), name, f"resp_{name}"))
        frames = [json.dumps(piece) for piece in pieces if isinstance(piece, dict)]
        self._answer.send_nowait(frames)
        if self.route == "http":
            self._answer.close()
        self.cpu += time.thread_time() - start

    async def receive(self) -> list[str]:
        """Returns those frames, and then the end of an HTTP body."""
        try:
            return await self._answered.receive()
        except anyio.EndOfStream:
            raise LinkClosed(Close(1000)) from None


async def _turn(dialect: DialectName, steps: int, window: int) -> str:
    model, marks = Model(dialect, steps), []

    async def read(n: int) -> str:
        """Read part n."""
        model.done = n
        if n == 1 or n % (steps // 5) == 0:
            marks.append((n, time.process_time() - model.cpu, memory("VmRSS")))
        return "x" * 5_000_000 if n == steps // 2 else f"{n:>9}\n" * 30

    with TemporaryDirectory() as store:
        options = {"context_window": window, "max_steps": None, "store": store}
        async with open_session(model="m", transport=model, tools=[read], **options) as session:
            reply = await session.send("Read every part.")
    if (reply.text, model.done) != ("Done.", steps):
        raise click.ClickException(f"the turn ended after {model.done} steps")
    cpu = (f"{(b[1] - a[1]) / (b[0] - a[0]) * 1e3:.2f}" for a, b in pairwise(marks))
    resident = (f"{mark[2] / 1e6:.0f}" for mark in marks[1:])
    return f"| {dialect} | {model.summaries} | {', '.join(cpu)} | {', '.join(resident)} |"


@click.command(help=__doc__)
@click.option("--steps", default=1000, type=click.IntRange(10))
@click.option("--window", default=16_000, type=click.IntRange(4000), help="In tokens.")
@click.argument("dialects", nargs=-1, type=click.Choice(list(APIS)))
def main(steps: int, window: int, dialects: tuple[DialectName, ...]) -> None:
    """Prints a row for each dialect."""
    click.echo(
        "| Dialect | Summaries | CPU for a step, ms | Resident memory, MB |\n|---|---|---|---|"
    )
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for dialect in dialects or APIS:
            click.echo(pool.submit(anyio.run, _turn, dialect, steps, window).result())


if __name__ == "__main__":
    main()

"""What the typed view and translation cost: `python -m benchmarks.translation [SIZES]`."""

import time
from collections.abc import Callable
from functools import partial

import click

from benchmarks.histories import build
from turnfold import translate
from turnfold.engine.dialects import DIALECTS


def _report(name: str, work: Callable[[], object], size: int) -> None:
    """Prints the least CPU time of some runs, fewer as the history grows."""
    times = []
    for _ in range(max(1, 5_000 // size)):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    least = min(times)
    click.echo(f"  {name:26}{least * 1e3:10.1f} ms CPU{least / size * 1e6:8.1f} µs an item")


@click.command()
@click.argument("sizes", nargs=-1, type=click.IntRange(min=4))
def main(sizes: tuple[int, ...]) -> None:
    """Times each direction for histories of these sizes, by default 1,000 and 100,000 items."""
    for size in sizes or (1_000, 100_000):
        click.echo(f"{size:,} items")
        for name, dialect in DIALECTS.items():
            history = build(name, size)
            _report(f"{name} as messages", partial(dialect.to_messages, history), size)
            for to in DIALECTS:
                if to != name:
                    _report(f"{name} to {to}", partial(translate, history, to, name), size)


if __name__ == "__main__":
    main()

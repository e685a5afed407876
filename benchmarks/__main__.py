"""The command: `python -m benchmarks`."""

import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from attrs import evolve

from benchmarks import report
from benchmarks.rows import Row
from benchmarks.running import open_bench
from benchmarks.workloads import WORKLOADS


@click.command(epilog="\b\n" + "\n".join(f"{n:8} {w.__doc__}" for n, w in WORKLOADS.items()))
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)), metavar="[WORKLOAD]...")
@click.option("--quick", is_flag=True, help="A third of the rounds, on work of the same size.")
@click.option(
    "--only", multiple=True, metavar="TEXT", help="Only contenders with TEXT in their names."
)
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default="/var/tmp",
    show_default=True,
    help="Where the stores go. It must be on a real disk.",
)
def main(names: tuple[str, ...], quick: bool, only: tuple[str, ...], folder: Path) -> None:
    """Time turnfold and its peers on the same work, and print Markdown tables.

    The exit status is 1 if a contender failed or gave a wrong result.
    """
    if report.file_system(folder) in ("tmpfs", "ramfs"):
        raise click.UsageError(f"{folder} is in memory, where syncs are free: choose a --folder")
    rows = [_narrowed(row, quick, only) for name in names or WORKLOADS for row in WORKLOADS[name]()]
    if not (rows := [row for row in rows if row.contenders]):
        raise click.UsageError("no contender's name matches --only: try `--only turnfold`")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    machine, outcomes, start = report.machine(folder), [], time.monotonic()
    with (
        TemporaryDirectory(prefix="benchmarks-", dir=folder) as own,
        open_bench(Path(own)) as bench,
    ):
        for number, row in enumerate(rows, 1):
            passed = time.monotonic() - start
            click.echo(f"[{number}/{len(rows)}, {passed:.0f} s] {row.title}", err=True)
            outcomes.append(bench.run(row))
    parts = [report.goals(outcomes), report.figures(outcomes), machine]
    click.echo("\n\n".join(filter(None, parts)))
    sys.exit(any(outcome.errors for outcome in outcomes))


def _narrowed(row: Row, quick: bool, only: tuple[str, ...]) -> Row:
    chosen = [c for c in row.contenders if not only or any(text in c.name for text in only)]
    return evolve(row, contenders=chosen, rounds=max(1, row.rounds // 3) if quick else row.rounds)


if __name__ == "__main__":
    main()

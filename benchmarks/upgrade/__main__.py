"""Has an earlier release write logs, and opens them: `python -m benchmarks.upgrade 2000`."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.upgrade.checks import check
from turnfold.stores import open_store

_HERE = Path(__file__).parent


def _install(release: str, folder: Path) -> Path:
    archive = folder / "release.tar"
    subprocess.run(["git", "archive", "-o", archive, release], cwd=_HERE.parent.parent, check=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    python = folder / "venv/bin/python"
    subprocess.run([python, "-m", "pip", "install", "-q", f"{archive}[all]"], check=True)
    return python


def _run(python: Path, *arguments: object) -> list[str]:
    command = [python, _HERE / "release.py", *map(str, arguments)]
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.splitlines()


@click.command()
@click.argument("count", type=click.IntRange(1))
@click.option("--release", default="4d5c3be", help="The commit that writes the logs.")
@click.option("--python", type=Path, help="An interpreter that has that release already.")
@click.option("--postgres", metavar="URL", help="An empty PostgreSQL store, to use as well.")
@click.option("--seed", default=0, help="Another seed gives other logs.")
def main(count: int, release: str, python: Path | None, postgres: str | None, seed: int) -> None:
    """Check COUNT logs of all dialects, cut at random events, with and without snapshots."""
    seen: Counter[str] = Counter()
    with TemporaryDirectory() as folder:
        python = python or _install(release, Path(folder))
        places = [f"{folder}/logs", f"{folder}/logs.db", *filter(None, [postgres])]
        for number, place in enumerate(places):
            written = _run(python, "write", place, -(-count // len(places)), seed + number)
            with closing(open_store(place)) as store, click.progressbar(written) as lines:
                for session, expected in map(json.loads, lines):
                    check(store, session, expected)
                    seen.update(logs=1, events=len(expected["each"]))
            refusals = set(_run(python, "open", place))
            if refusals != {"FormatTooNew"}:
                raise click.ClickException(f"the release answered new logs with {refusals}")
    click.echo(f"{seen['logs']:,} logs are the same after each of their {seen['events']:,} events.")


if __name__ == "__main__":
    main()

"""What the durable stores cost: `python -m benchmarks.stores [POSTGRES_URL]`."""

import time
import tracemalloc
from collections import deque
from collections.abc import Callable
from contextlib import closing
from tempfile import TemporaryDirectory
from uuid import uuid4

import click

from turnfold.engine.checksum import seal
from turnfold.stores import ReplacingWriter, Snapshot, Store, open_store

_APPENDS = 1000
_LARGE_RECORDS = 1000


def _record(size: int) -> str:
    return seal(f'{{"text":"{"x" * size}"}}')


def _report(name: str, work: Callable[[], object], times: int = 1) -> None:
    """Prints the mean time of `work`, and the peak memory of one more, traced, run."""
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(times):
        work()
    wall, cpu = (time.perf_counter() - wall) / times, (time.process_time() - cpu) / times
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    click.echo(f"  {name:30}{wall * 1e3:10.3f} ms{cpu * 1e3:10.3f} ms CPU{peak / 1e6:7.1f} MB")


def _measure(store: Store, session: str) -> None:
    small, large = _record(300), _record(100_000)
    with closing(store.open(session)) as writer:
        assert isinstance(writer, ReplacingWriter)
        last = 0

        def append(record: str, *, sync: bool) -> None:
            nonlocal last
            last += 1
            writer.append(last, [record], sync=sync)

        _report("append", lambda: append(small, sync=False), _APPENDS)
        _report("append and sync", lambda: append(small, sync=True), _APPENDS)
        for _ in range(_LARGE_RECORDS):
            append(large, sync=False)
        append(small, sync=False)
        writer.save_snapshot(Snapshot(covered := last, "state"))
        append(small, sync=True)
        _report("read after a snapshot", lambda: list(writer.read(covered)), 100)
        _report("read from its last record", lambda: list(writer.read(covered - 1)), 100)
        _report("read 100 MB", lambda: deque(store.read(session), 0))
        _report("replace 100 MB", lambda: writer.replace(writer.read()))
    store.delete(session)


@click.command()
@click.argument("postgres_url", required=False)
def main(postgres_url: str | None) -> None:
    """Times appends, reads and replacements, in a session of its own that it deletes."""
    with TemporaryDirectory() as folder:
        for place in filter(None, [f"{folder}/logs", f"{folder}/sessions.db", postgres_url]):
            with closing(open_store(place)) as store:
                click.echo(type(store).__name__)
                _measure(store, f"benchmark-{uuid4()}")


if __name__ == "__main__":
    main()

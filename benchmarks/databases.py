"""Databases for a round, and the timing of durable sessions in them."""

import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

from benchmarks.rounds import Round
from benchmarks.script import Script

POSTGRES = os.environ.get("TURNFOLD_TEST_POSTGRES", "")
DATABASES = ["SQLite", "PostgreSQL"] if POSTGRES else ["SQLite"]

_SESSIONS = 10  # enough to fill SQLite's write-ahead log, so that its checkpoints count


@contextmanager
def new_database(this: Round, kind: str) -> Iterator[str]:
    """Yields the path of a SQLite file, or the URL of an empty PostgreSQL database."""
    if kind == "SQLite":
        yield str(this.folder / "sessions.db")
        return
    import psycopg

    name = f"bench_{uuid4().hex}"
    with psycopg.connect(POSTGRES, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(POSTGRES)._replace(path=f"/{name}").geturl()
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


async def time_sessions(
    this: Round, script: Script, kind: str, turn: Callable[[str], Awaitable[object]]
) -> None:
    """Times a step, as the mean over new sessions. `turn` runs one and returns its answer.

    A first session warms the store up. The CPU time of a PostgreSQL server is added.
    """

    async def checked() -> None:
        this.steps.clear()
        this.check(script, await turn(uuid4().hex))

    await checked()
    steps = _SESSIONS * script.calls
    server = _postmaster() if kind == "PostgreSQL" else None
    before = _cpu_of_family(server) if server else 0
    with this.timed(steps):
        for _ in range(_SESSIONS):
            await checked()
    if server:
        this.sample["database"] = (_cpu_of_family(server) - before) / steps
        this.sample["cpu"] += this.sample["database"]


def _postmaster() -> str:
    """Returns the id of the process that starts all the server's others."""
    import psycopg

    with psycopg.connect(POSTGRES) as connection:
        backend = Path(f"/proc/{connection.info.backend_pid}")
        if not backend.exists() or (backend / "comm").read_text() != "postgres\n":
            raise RuntimeError("PostgreSQL must run on this machine, so that its CPU time counts")
        return _status(backend.name)[1]


def _cpu_of_family(parent: str) -> float:
    """Returns the CPU seconds of a process and its children, those that have ended included."""
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    living = 0
    for pid in (parent, *children):
        with suppress(FileNotFoundError, ProcessLookupError):
            living += int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
    ended = sum(map(int, _status(parent)[13:15]))
    return living / 1e9 + ended / os.sysconf("SC_CLK_TCK")


def _status(pid: str) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()

"""What a page, a worker's start and an idle worker cost, as stored sessions pile up."""

import sqlite3
import time
from contextlib import closing
from statistics import median

import anyio

from benchmarks.script import Script
from benchmarks.service.worker import options
from turnfold.service import open_service

_NUMBERS = "WITH RECURSIVE n (n) AS (SELECT {0} UNION ALL SELECT n + 1 FROM n WHERE n < {1}) "
_COPIES = (
    """INSERT INTO {p}sessions (key, name) SELECT 'copy' || n, 'copy' || n FROM n""",
    """INSERT INTO {p}records SELECT {numbers}, record
        FROM n CROSS JOIN {p}sessions s CROSS JOIN {p}records r
        WHERE s.key = 'copy' || n AND {of_first}""",
    """UPDATE turnfold_index SET stale = 0, labelled = 1, turn = 'idle',
        active_at = CAST(substr(key, 5) AS integer),
        summary = replace(
            (SELECT summary FROM turnfold_index WHERE key = 'first'), '"first"', '"' || key || '"')
        WHERE stale = 1""",
    """INSERT INTO turnfold_metadata SELECT 'copy' || n, name, digest, pair, n
        FROM n CROSS JOIN turnfold_metadata WHERE key = 'first' AND n % 10 = 0""",
)


async def begin(place: str, port: int) -> None:
    """Stores the session of which all the others are copies."""
    script = Script()
    async with open_service(place, options(script.url("ws", port, "/responses"))) as service:
        await service.reply(await service.submit("first", script.prompt(), metadata={"team": 1}))


def copy(place: str, first: int, last: int) -> None:
    """Adds copies, with their logs. Every tenth has the metadata too."""
    if place.startswith("postgres"):
        import psycopg

        connection = psycopg.connect(place)
        words = {"p": "turnfold_", "numbers": "s.id, r.seq", "of_first": "r.session = 1"}
    else:
        connection = sqlite3.connect(place)
        numbers = "(s.id << 32) + (r.id & 0xFFFFFFFF)"
        words = {"p": "", "numbers": numbers, "of_first": "r.id < 2 << 32"}
    with closing(connection):
        for statement in _COPIES:
            connection.execute(_NUMBERS.format(first, last) + statement.format(**words))
        connection.commit()
        if words["p"]:  # Autovacuum would soon do this.
            connection.autocommit = True
            connection.execute("VACUUM ANALYZE")


async def costs(place: str, idle_seconds: float) -> dict[str, float]:
    """Returns milliseconds: for each kind of page, for a start, and of CPU in an idle second."""
    starts, found = [], {}
    for _ in range(5):
        began = time.perf_counter()
        async with open_service(place, {}):
            pass  # Before it returns, the worker has looked for work.
        starts.append(time.perf_counter() - began)
    async with open_service(place, {}) as service:
        pages = {"page": {}, "by metadata": {"where": {"team": 1}}, "by status": {"status": "idle"}}
        for name, filters in pages.items():
            times = []
            for _ in range(31):
                began = time.perf_counter()
                assert len(await service.sessions(**filters)) == 50
                times.append(time.perf_counter() - began)
            found[name] = median(times)
        began = time.process_time()
        await anyio.sleep(idle_seconds)
        found["idle CPU a second"] = (time.process_time() - began) / idle_seconds
    found["start and stop"] = median(starts)
    return {name: round(seconds * 1000, 2) for name, seconds in found.items()}

"""Measures the service, each part on a new database.

python -m benchmarks.service postgres [takeover delay scale turns dbos] [--small]
"""

import argparse
import asyncio
from statistics import median, quantiles

from benchmarks.service import latency, scale, throughput
from benchmarks.service.processes import Child, database

PARTS = ["takeover", "delay", "scale", "turns", "dbos"]


async def measure(part: str, place: str, port: int, *, small: bool) -> None:
    """Prints the figures of one part."""
    if part == "takeover":
        times = await latency.takeovers(place, port, 2 if small else 20)
        print(f"takeover: median {median(times):.2f} s, longest {max(times):.2f} s")
    elif part == "delay":
        for sessions, seconds, rate in [(10, 2, 20)] if small else [(100, 20, 20), (100, 20, 50)]:
            cuts = quantiles(await latency.delays(place, port, sessions, seconds, rate), n=100)
            figures = f"p50 {cuts[49] * 1000:.0f} ms, p99 {cuts[98] * 1000:.0f} ms"
            print(f"delay, {sessions} sessions at {rate} deltas a second: {figures}")
    elif part == "scale":
        await scale.begin(place, port)
        stored = 1
        for size in (1000, 5000) if small else (1000, 100_000):
            scale.copy(place, stored + 1, stored := size)
            print(f"{size} sessions, in ms: {await scale.costs(place, 1 if small else 10)}")
    else:
        contender = throughput.ours if part == "turns" else throughput.dbos
        print(f"turns a second: {await contender(place, port, 100 if small else 2000)}")


def main() -> None:
    """Measures the parts that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=["postgres", "sqlite"])
    parser.add_argument("parts", nargs="*", help=f"any of: {' '.join(PARTS)}")
    parser.add_argument("--small", action="store_true", help="only show that it runs")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    with Child("server") as server:
        for part in given.parts or PARTS[: None if given.database == "postgres" else -1]:
            with database(given.database) as (place, _):
                asyncio.run(measure(part, place, int(server.line), small=given.small))


if __name__ == "__main__":
    main()

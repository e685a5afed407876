"""The long run of the deterministic simulation: `python -m benchmarks.simulate 100000`."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import click
from hypothesis import HealthCheck, Phase, given, seed, settings

from turnfold.properties import Schedule, fault_schedules, simulate

_BATCH = 500


def _run_batch(number: int) -> Counter[str]:
    seen: Counter[str] = Counter()

    @seed(number)
    @settings(
        max_examples=_BATCH,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(fault_schedules())
    def survives(schedule: Schedule) -> None:
        seen.update(["schedules", *(type(event).__name__ for event in simulate(schedule))])

    try:
        survives()
    except Exception as error:
        # Notes, which hold the shrunk schedule, do not survive the way to the parent process.
        report = [repr(error), *getattr(error, "__notes__", ())]
        raise click.ClickException("\n".join([f"batch {number}", *report])) from None
    return seen


@click.command()
@click.argument("schedules", type=click.IntRange(1))
@click.option("--first-seed", default=0, help="Another range of seeds gives other schedules.")
@click.option("--processes", type=click.IntRange(1), help="By default, one for each core.")
def main(schedules: int, first_seed: int, processes: int | None) -> None:
    """Simulate SCHEDULES fault schedules. A failure prints its shrunk schedule."""
    batches = range(first_seed, first_seed - (-schedules // _BATCH))
    total: Counter[str] = Counter()
    with ProcessPoolExecutor(processes) as pool:
        results = pool.map(_run_batch, batches)
        with click.progressbar(results, length=len(batches), label="Simulating") as progress:
            for seen in progress:
                total += seen
    click.echo(f"{total.pop('schedules'):,} schedules, all clean. Their logs hold:")
    for name, count in total.most_common():
        click.echo(f"{count:>12,} {name}")


if __name__ == "__main__":
    main()

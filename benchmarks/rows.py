"""The terms in which a workload is described."""

from collections.abc import Sequence
from typing import Any

from attrs import Factory, frozen

from benchmarks.rounds import Sample


@frozen
class Contender:
    """A function in `benchmarks.contenders`, and how to call it."""

    name: str
    target: str
    options: dict[str, Any] = Factory(dict)
    runtime: str = "asyncio"

    @property
    def is_ours(self) -> bool:
        """Whether this times turnfold."""
        return self.name.startswith("turnfold")


@frozen
class Goal:
    """The best of `rivals` must take at least `factor` times as much as `ours` does."""

    ours: str
    rivals: tuple[str, ...]
    factor: float | None
    """`None` gives the ratio for information."""
    metric: str = "cpu"


@frozen
class Limit:
    """A figure of `ours` must stay under `most`."""

    ours: str
    metric: str
    most: float


@frozen
class Row:
    """One piece of work, those who do it, and what we aim for."""

    title: str
    contenders: list[Contender]
    goals: Sequence[Goal | Limit] = Factory(list)
    options: dict[str, Any] = Factory(dict)
    rounds: int = 9
    fresh: bool = False
    """Each round has a new process, which warms itself up. Peak memory needs that."""


@frozen
class Outcome:
    """A row's medians by contender. One that failed has only its error."""

    row: Row
    medians: dict[str, Sample]
    errors: dict[str, str]

"""What the index and the mailbox need of a database."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from turnfold.stores.serving import Signals

Statement: TypeAlias = tuple[str, Mapping[str, object]]
"""SQL with parameters such as `:key`, and their values."""


class Database(Protocol):
    """Runs statements, and has the pieces of SQL that differ between databases."""

    now: str
    """The database's time, in seconds since the epoch."""
    skip_locked: str
    """Makes a query pass over the rows that another transaction is changing."""
    among: str
    """Compares a key with the keys of the query `{}`, by looking each of them up."""
    look_up: str
    """Joins the index's row for the key `{}` as `i`, by that key, whatever the statistics say."""
    concatenate: str
    """The function that joins a column's texts."""
    tails: str
    """Selects the place, number and text of `:count` records for each [key, first] of `:wanted`."""
    wanted: str
    """Selects the place and key of each [key, first] in the JSON array `:wanted`."""

    def has_index(self) -> bool:
        """Says whether the index's tables exist, and does not create them."""

    def read(self, statement: str, **parameters: object) -> list[Any]:
        """Returns the rows of a query."""

    def write(
        self, statements: Sequence[Statement], *, sync: bool = False, repeatable: bool = True
    ) -> list[Any]:
        """Runs statements as one transaction, and returns the rows of the last.

        A `repeatable` transaction is run again if the connection is lost.
        """

    def connect(self, process: int) -> Signals:
        """Creates any missing tables, and makes a process present."""

    def send(self, signals: Collection[str]) -> None:
        """Sends signals to every process that is present."""

    def absent(self, processes: Sequence[int]) -> list[int]:
        """Returns those of the processes that are not present."""


def packed(signals: Collection[str], size: int) -> list[str]:
    """Returns the signals as lines, in texts of at most `size` characters."""
    texts = [""]
    for signal in signals:
        if len(texts[-1]) + len(signal) >= size:
            texts.append("")
        texts[-1] += f"{signal}\n"
    return texts

"""The interface of a store that keeps an index of its sessions, and a mailbox for each.

It is a protocol of its own: `open_session` needs none of it, and `open_service` needs all of it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from attrs import Factory, frozen

from turnfold.engine.serving.summary import Summary
from turnfold.engine.state import State
from turnfold.stores.protocol import Snapshot, Store, Writer

MAIL = "!"
"""The signal that a worker may have something to do. Any other signal is a session's key."""


@frozen
class Entry:
    """A session as the index lists it."""

    summary: Summary
    status: str
    active_at: float
    metadata: dict[str, Any]
    reason: str | None


@frozen
class Filter:
    """Which sessions to list, newest activity first."""

    session: str | None = None
    metadata: Mapping[str, Any] = Factory(dict)
    status: str | None = None
    active_after: float | None = None
    below: tuple[float, str] | None = None
    """The activity and key that every listed session comes after."""
    min_tokens: int | None = None
    min_cost: float | None = None


@frozen
class Assignment:
    """A session that a worker has claimed, and what it has to know of it."""

    session: str
    due: bool
    """Whether it has a turn that must go on."""
    attempts: int
    """How many workers, this one included, have taken it and neither progressed nor let go."""
    watched: bool
    applied: int
    """The number of the last mail that its log holds."""
    mail: list[tuple[int, str]]


@frozen
class Release:
    """A session that a worker lets go of."""

    session: str
    delay: float = 0.0
    """The seconds before it may be claimed again."""
    error: str | None = None
    """Why it could not be run. That counts as a crash does."""


@frozen
class Tail:
    """The end of a session's log, and its mailbox at the same instant."""

    records: list[str]
    more: bool = False
    exists: bool = False
    posted: int = 0
    applied: int = 0
    due: bool = False
    watched: bool = False
    reason: str | None = None
    """Why the session was set aside, if it was."""


class Signals(Protocol):
    """One process's presence, and its line to the others. Signals are hints, and may be lost."""

    def fileno(self) -> int:
        """Returns a descriptor that is readable when there are signals."""

    def receive(self) -> set[str]:
        """Returns the signals that have come, without blocking."""

    def close(self) -> None:
        """Ends the presence."""


class Index(Protocol):
    """The list of a store's sessions."""

    def page(self, wanted: Filter, limit: int) -> list[Entry]:
        """Returns the first sessions that match."""

    def summaries(self) -> Iterator[Summary]:
        """Yields the row of each session that has records, by id. This needs no write access."""

    def refresh(self, session: str | None = None) -> None:
        """Brings up to date the rows of logs that were written without the index, or one row."""

    def label(self, session: str, metadata: Mapping[str, Any]) -> bool:
        """Sets these names of a session's metadata. Says whether there is such a session."""


class Mailbox(Protocol):
    """The mail of a store's sessions, and the queue of those that need a worker."""

    def connect(self, process: int) -> Signals:
        """Makes a process present, until it closes the signals or dies."""

    def send(self, signals: Collection[str]) -> None:
        """Sends signals to every process that is present."""

    def post(
        self, session: str, mail: str, *, key: str | None, metadata: Mapping[str, Any], revive: bool
    ) -> str | None:
        """Adds mail durably. If the session is set aside, returns why instead, unless `revive`.

        Only mail with a `key` may create its session, or be added twice.
        """

    def refuse(self, session: str, number: int, why: str) -> None:
        """Notes that this mail cannot be applied."""

    def refusal(self, session: str, key: str) -> str | None:
        """Returns why the mail with this key was refused, if it was."""

    def assignment(self, session: str) -> Assignment:
        """Returns what the owner of a session has to do now."""

    def exchange(
        self, worker: int, limit: int, released: Sequence[Release], progressed: Sequence[str]
    ) -> list[Assignment]:
        """Lets go of sessions, claims others up to `limit`, and returns the worker's busy ones."""

    def recover(self, worker: int, limit: int) -> bool:
        """Queues the sessions of dead workers. Says whether it found any."""

    def is_claimed(self, session: str) -> bool:
        """Says whether a worker has claimed the session."""

    def watch(self, session: str) -> None:
        """Asks the session's worker to store its deltas promptly, until the session goes cold."""

    def tails(self, wanted: Sequence[tuple[str, int]]) -> list[Tail]:
        """Returns for each session some of its records, from the one with the given number on."""


@runtime_checkable
class IndexedWriter(Writer, Protocol):
    """A writer that keeps its session's row in the index, in the transactions of its appends."""

    def describe(self, state: State) -> None:
        """Gives the state that the next append leads to."""


class ServedWriter(IndexedWriter, Protocol):
    """A writer for a worker."""

    def serve(self) -> None:
        """Says that a turn is running for the service, so that any worker must finish it."""

    def settle(self, seq: int, number: int) -> None:
        """Has the append of event `seq` take the mail up to `number` out of the mailbox."""

    def delete(self) -> bool:
        """Removes all of the session. Says whether there was any."""


@runtime_checkable
class ServingStore(Store, Protocol):
    """A store that many workers can serve."""

    @property
    def index(self) -> Index:
        """Its list of sessions."""

    @property
    def mailbox(self) -> Mailbox:
        """Its mail and queue."""

    def open(self, session: str) -> ServedWriter:
        """Takes ownership of a new or existing session."""

    def snapshot(self, session: str) -> Snapshot | None:
        """Returns the last snapshot of a session, without disturbing a writer."""

    def append_early(self, batches: Sequence[tuple[ServedWriter, int, Sequence[str]]]) -> None:
        """Makes many writers' unsynced appends at once. A later append may repeat their records."""

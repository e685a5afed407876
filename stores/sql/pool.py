"""Database connections, shared by all the stores of a process that name one database.

A thousand sessions may each make their own store from the same text. They still cost only the
connections of one pool, which are made when needed and closed when the last user leaves.
"""

# Fork hooks run last to first, and ours waits for threads that may need logging's lock.
import logging  # noqa: F401
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from threading import Lock, RLock
from typing import Any, Generic, TypeVar
from weakref import WeakSet, WeakValueDictionary

PAGE_SIZE = 2000


class Link(ABC):
    """Room for one connection, which whoever holds `lock` may use."""

    def __init__(self) -> None:
        self.lock = Lock()

    @abstractmethod
    def disconnect(self) -> None:
        """Close the connection, if there is one."""

    def before_fork(self) -> None:  # noqa: B027
        """Make the connection safe to copy."""

    def after_fork_in_child(self) -> None:  # noqa: B027
        """Let go of the copy without disturbing the parent."""


L = TypeVar("L", bound=Link)


class Pool(Generic[L]):
    """The links to one database. Readers have their own, so that they never hold up a writer."""

    def __init__(self, reader: L, writers: Sequence[L]) -> None:
        self.reader = reader
        self.writers = writers
        self.links = (reader, *writers)
        self._users: WeakSet[object] = WeakSet()

    def join(self, user: object) -> None:
        """Keep the connections open for `user`."""
        with registry_lock:
            self._users.add(user)

    def leave(self, user: object) -> None:
        """Close the connections, unless someone else is using them."""
        with registry_lock:
            self._users.discard(user)
        for link in self.links:
            if not self._users:
                with link.lock:
                    if not self._users:
                        link.disconnect()


_registry: WeakValueDictionary[object, Pool[Any]] = WeakValueDictionary()
registry_lock = RLock()
_held_for_fork: list[Link] = []


def shared_pool(database: object, make: Callable[[], Pool[L]]) -> Pool[L]:
    """This process's pool for `database`."""
    with registry_lock:
        if (pool := _registry.get(database)) is None:
            pool = _registry[database] = make()
        return pool


def pages(fetch: Callable[[int], list[tuple[int, str]]], after: int) -> Iterator[list[str]]:
    """The records that follow `after`, a query at a time, so that a slow reader holds nothing."""
    while True:
        rows = fetch(after)
        yield [record for _, record in rows]
        if len(rows) < PAGE_SIZE:
            return
        after = rows[-1][0]


def _before_fork() -> None:
    registry_lock.acquire()
    for link in [link for pool in _registry.values() for link in pool.links]:
        link.lock.acquire()
        _held_for_fork.append(link)
        link.before_fork()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    registry_lock.release()


def _after_fork_in_child() -> None:
    for link in _held_for_fork:
        link.after_fork_in_child()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )

"""Database connections, shared by all the stores of a process that name one database.

A thousand sessions may each make their own store from the same URL. They still use only the
connections of one pool, which are made when needed and closed when the last user leaves.
"""

# Fork hooks run last to first, and ours waits for threads that may need logging's lock.
import logging  # noqa: F401
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from threading import Lock, RLock
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakSet, WeakValueDictionary


class _Closable(Protocol):
    def close(self) -> None: ...


_ConnectionT = TypeVar("_ConnectionT", bound=_Closable)


class Slot(ABC, Generic[_ConnectionT]):
    """Holds at most one connection, made on demand. Only the thread that holds `lock` uses it."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.has_tables = False
        self._connection: _ConnectionT | None = None

    @abstractmethod
    def query(self, statement: str, parameters: Mapping[str, object]) -> list[Any]:
        """Runs a read-only query. Returns no rows if the store's tables do not exist yet."""

    def disconnect(self) -> None:
        """Closes the connection, if there is one."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def before_fork(self) -> None:
        """Prepares the connection for being copied into a child process."""

    def after_fork_in_child(self) -> None:
        """Drops the child's copy of the connection without disturbing the parent's."""


SlotT = TypeVar("SlotT", bound=Slot[Any])


class Pool(Generic[SlotT]):
    """The connections to one database. Readers have their own, so they never delay a writer."""

    def __init__(self, make_slot: Callable[[], SlotT], writers: int) -> None:
        self.reader = make_slot()
        self.writers = [make_slot() for _ in range(writers)]
        self.slots = (self.reader, *self.writers)
        self._users: WeakSet[object] = WeakSet()

    @staticmethod
    def of(slot: SlotT) -> "Pool[SlotT]":
        """Returns a pool of one slot, which is looked after at a fork for as long as it is kept."""
        return shared_pool(slot, lambda: slot, writers=0)

    def join(self, user: object) -> None:
        """Keeps the connections open until `user` leaves."""
        with registry_lock:
            self._users.add(user)

    def leave(self, user: object) -> None:
        """Removes `user`, and closes the connections if it was the last."""
        with registry_lock:
            self._users.discard(user)
        for slot in self.slots:
            if not self._users:
                with slot.lock:
                    if not self._users:
                        slot.disconnect()


_registry: WeakValueDictionary[object, Pool[Any]] = WeakValueDictionary()
registry_lock = RLock()
_held_for_fork: list[Slot[Any]] = []


def shared_pool(database: object, make_slot: Callable[[], SlotT], *, writers: int) -> Pool[SlotT]:
    """Returns this process's pool for `database`, and creates it if there is none."""
    with registry_lock:
        if (pool := _registry.get(database)) is None:
            pool = _registry[database] = Pool(make_slot, writers)
        return pool


@contextmanager
def closed_on_error(connection: _ConnectionT) -> Iterator[_ConnectionT]:
    """Closes the connection if the block fails, so that it leaves no lock behind."""
    try:
        yield connection
    except BaseException:
        connection.close()
        raise


def _before_fork() -> None:
    registry_lock.acquire()
    for slot in [slot for pool in _registry.values() for slot in pool.slots]:
        slot.lock.acquire()
        _held_for_fork.append(slot)
        slot.before_fork()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    registry_lock.release()


def _after_fork_in_child() -> None:
    for slot in _held_for_fork:
        slot.after_fork_in_child()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )

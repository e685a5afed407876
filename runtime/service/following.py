"""Follows a session's log from any process, through takeovers, pruning and a lost database."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from turnfold.engine.errors import FormatTooNew, LogDamaged, SessionNotFound, StoreError
from turnfold.engine.events import Event
from turnfold.engine.log.codec import Cursor
from turnfold.engine.state import State
from turnfold.service.hub import Bell, Hub
from turnfold.stores.loading import Log, load
from turnfold.stores.serving import Tail

T = TypeVar("T")


def is_passing(error: Exception) -> bool:
    """Says whether an error comes of a busy or absent store, and not of the session itself."""
    return isinstance(error, StoreError) and not isinstance(error, (LogDamaged, FormatTooNew))


class Follower:
    """Reads on from where it stopped. It reads only when asked, so it holds up nobody."""

    def __init__(self, hub: Hub, session: str) -> None:
        self.session = session
        self._hub = hub
        self._log = self._empty_log()

    async def start(
        self,
        bell: Bell,
        consume: Callable[[Iterator[Event], State], T],
        accept: Callable[[State], bool] = lambda state: True,
    ) -> T:
        """Calls `consume` in a thread with the log after a snapshot that it can `accept`."""

        def read() -> T:
            try:
                state, self._log = load(self._hub.store, self.session, accept)
            except SessionNotFound:
                state, self._log = State(), self._empty_log()
            return consume(self._log, state)

        return await self.insist(bell, read)

    async def insist(self, bell: Bell, read: Callable[[], T]) -> T:
        """Calls `read` in a thread, and again for as long as the database is away."""
        while True:
            try:
                return await self._hub.call(read)
            except StoreError as error:
                if not is_passing(error):
                    raise
            await bell.wait()

    async def read(self, bell: Bell) -> tuple[Tail, list[Event] | None]:
        """Returns the next events, or `None` if the log no longer holds what was last read."""
        log = self._log
        while (tail := await self._hub.tail(self.session, max(log.cursor.records, 1))) is None:
            await bell.wait()
        if log.last and tail.records[:1] != [log.last]:
            return tail, None
        log.records = iter(tail.records[bool(log.last) :])
        return tail, list(log)

    def _empty_log(self) -> Log:
        return Log(Cursor(self.session), iter(()))

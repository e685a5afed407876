"""One session's log in its store: loading it, appending to it, and keeping its snapshot fresh."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import methodcaller
from typing import TypeVar, cast

import anyio
from anyio.lowlevel import RunVar, checkpoint

from turnfold.driver.logs import logger
from turnfold.driver.threads import Threads
from turnfold.engine.errors import StoreError, TurnfoldError
from turnfold.engine.events import Event
from turnfold.engine.log import snapshots
from turnfold.engine.log.codec import Cursor, encode
from turnfold.engine.reducer import fold
from turnfold.engine.state import State
from turnfold.stores import Snapshot, Store, Writer
from turnfold.stores.loading import read_from
from turnfold.stores.serving import IndexedWriter

T = TypeVar("T")

# A snapshot costs as much as the history is long, so it waits for that much more log.
_SNAPSHOT_AFTER = 8 << 20
_SNAPSHOT_AT_CLOSE_AFTER = 128 << 10

# Stores have threads of their own, so that blocking tools cannot keep the log waiting.
_THREADS = 32

# Bytes of records, over all the sessions of an event loop, past which reading waits for writing.
_MAX_UNWRITTEN = 4 << 20


class _Shared:
    """What the journals of one event loop have in common."""

    def __init__(self) -> None:
        self.threads = Threads(_THREADS)
        self.unwritten = 0


_shared: RunVar[_Shared] = RunVar("turnfold_journals")


class Journal:
    """Reads and writes one session's log. A store that blocks is called in a thread."""

    _writer: Writer

    def __init__(
        self, store: Store, session: str, *, owns_store: bool, in_place: bool = False
    ) -> None:
        """With `in_place`, the event loop's thread is one that may block, and calls the store."""
        self._in_place = in_place
        self._store = store
        self._session = session
        self._owns_store = owns_store
        self._since_snapshot = 0
        self._cursor = Cursor(session)
        self._last_appended = ""
        self._unwritten = 0
        if (shared := _shared.get(None)) is None:
            _shared.set(shared := _Shared())
        self._shared = shared

    async def load(self) -> State:
        """Takes ownership of the session, and folds what is stored."""
        try:
            return await self._call(self._load)
        except anyio.get_cancelled_exc_class():  # only asyncio's own cancellation gets this far
            self._release()
            raise

    def record(self, event: Event) -> str:
        """Returns the event's record, which counts as unwritten until it is appended."""
        record = encode(event, self._cursor.echoes)
        self._count_unwritten(len(record))
        return record

    def record_number(self, seq: int) -> int:
        """Returns the number of the record of an event that this writer logs."""
        return seq - self._pruned

    def is_behind(self) -> bool:
        """Says whether the stores are so far behind that reading from the network should wait."""
        return self._shared.unwritten > _MAX_UNWRITTEN

    async def append(self, records: Sequence[str], state: State, *, sync: bool) -> None:
        """Stores `records`, which lead to `state`."""
        await self._call(self._append, records, state, sync)
        self._count_unwritten(-sum(map(len, records)))

    def can_lose_ownership(self) -> bool:
        """Says whether the session can be taken from this writer while its process lives."""
        return hasattr(self._writer, "check_ownership")

    async def check_ownership(self) -> None:
        """Raises `StoreError` if that has happened."""
        await self._call(methodcaller("check_ownership"), self._writer)

    async def close(self, records: Sequence[str], state: State, *, sync: bool) -> None:
        """Stores the last records, and gives up ownership whether that works or not."""
        try:
            await self._call(self._close, records, state, sync)
        finally:
            self._count_unwritten(-self._unwritten)

    def _count_unwritten(self, size: int) -> None:
        self._unwritten += size
        self._shared.unwritten += size

    def _load(self) -> State:
        try:
            self._writer = self._store.open(self._session)
            self._keeps_index = isinstance(self._writer, IndexedWriter)
            state, log = read_from(self._writer.load_snapshot(), self._session, self._writer.read)
            self._cursor = log.cursor
            state = fold(map(self._cursor.decode, self._counted(log.records)), state)
            self._pruned = state.seq - self._cursor.records
        except BaseException:
            self._release()
            raise
        if self._writer.set_aside:
            logger.warning("session %r: %s", self._session, self._writer.set_aside)
        return state

    def _counted(self, records: Iterator[str]) -> Iterator[str]:
        for record in records:
            self._since_snapshot += len(record)
            yield record

    def _append(self, records: Sequence[str], state: State, sync: bool) -> None:
        if self._keeps_index:
            cast(IndexedWriter, self._writer).describe(state)
        self._writer.append(self._cursor.records + 1, records, sync=sync)
        self._cursor.records += len(records)
        self._cursor.seq, self._last_appended = state.seq, records[-1]
        self._since_snapshot += sum(map(len, records))
        self._snapshot_after(_SNAPSHOT_AFTER + _weight(state), state)

    def _snapshot_after(self, allowance: int, state: State) -> None:
        if self._since_snapshot > allowance and state.draft is None:
            echoes = self._cursor.echoes.names(state.seq)
            data = snapshots.freeze(state, self._last_appended, echoes)
            self._writer.save_snapshot(Snapshot(self._cursor.records, data))
            self._since_snapshot = 0

    def _close(self, records: Sequence[str], state: State, sync: bool) -> None:
        try:
            if records:
                self._append(records, state, sync)
            if self._last_appended and state.seq == self._cursor.seq:
                self._snapshot_after(max(_SNAPSHOT_AT_CLOSE_AFTER, _weight(state) // 2), state)
        finally:
            self._release()

    def _release(self) -> None:
        try:
            if hasattr(self, "_writer"):
                self._writer.close()
        finally:
            if self._owns_store:
                self._store.close()

    async def _call(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            if self._in_place or not self._store.blocking:
                result = work(*arguments)
                await checkpoint()  # as with any other store, events can arrive meanwhile
                return result
            return await self._shared.threads.run(partial(work, *arguments))
        except TurnfoldError:
            raise
        except Exception as error:
            raise StoreError(f"the store failed on session {self._session!r}: {error!r}") from error


def _weight(state: State) -> int:
    """Returns about how large a snapshot of `state` is."""
    return state.history.size + state.conversation.receipts.size

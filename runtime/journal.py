"""One session's log in its store: loading it, appending to it, and keeping its snapshot fresh."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import anyio
import anyio.to_thread
from anyio import CapacityLimiter
from anyio.lowlevel import RunVar, checkpoint

from turnfold.engine import snapshots
from turnfold.engine.codec import decode_log, encode
from turnfold.engine.errors import StoreError, TurnfoldError
from turnfold.engine.events import Event
from turnfold.engine.reducer import fold
from turnfold.engine.state import State
from turnfold.listeners import logger
from turnfold.stores import Snapshot, Store, Writer

T = TypeVar("T")

# A snapshot costs as much as the history is long, so it waits for that much more log.
_SNAPSHOT_AFTER = 8 << 20
_SNAPSHOT_AT_CLOSE_AFTER = 128 << 10

# Stores have threads of their own, so that blocking tools cannot keep the log waiting.
_THREADS = 64
_limiter: RunVar[CapacityLimiter] = RunVar("turnfold_store_limiter")


class Journal:
    """The driver's way to a store, with the waits kept off the event loop."""

    _writer: Writer

    def __init__(self, store: Store, session: str, *, owns_store: bool) -> None:
        self._store = store
        self._session = session
        self._owns_store = owns_store
        self._since_snapshot = 0
        self._last_appended: int | None = None

    async def load(self) -> State:
        """Take ownership of the session, and fold what is stored."""
        try:
            return await self._call(self._load)
        except anyio.get_cancelled_exc_class():  # only asyncio's own cancellation gets this far
            self._release()
            raise

    async def append(self, events: Sequence[Event], state: State, *, sync: bool) -> None:
        """Store `events`, which lead to `state`."""
        await self._call(self._append, events, state, sync)

    async def close(self, events: Sequence[Event], state: State, *, sync: bool) -> None:
        """Store the last events, and give up ownership whether that works or not."""
        await self._call(self._close, events, state, sync)

    def _load(self) -> State:
        try:
            self._writer = self._store.open(self._session)
            snapshot = self._writer.load_snapshot()
            state = (snapshot and snapshots.thaw(snapshot.data)) or State()
            records = self._counted(self._writer.read(state.seq))
            state = fold(decode_log(records, self._session, state.seq), state)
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

    def _append(self, events: Sequence[Event], state: State, sync: bool) -> None:
        records = [encode(event) for event in events]
        self._writer.append(events[0].seq, records, sync=sync)
        self._last_appended = state.seq
        self._since_snapshot += sum(map(len, records))
        self._snapshot_after(_SNAPSHOT_AFTER + state.history.size, state)

    def _snapshot_after(self, allowance: int, state: State) -> None:
        if self._since_snapshot > allowance and state.draft is None:
            self._writer.save_snapshot(Snapshot(state.seq, snapshots.freeze(state)))
            self._since_snapshot = 0

    def _close(self, events: Sequence[Event], state: State, sync: bool) -> None:
        try:
            if events:
                self._append(events, state, sync)
            if state.seq == self._last_appended:
                self._snapshot_after(_SNAPSHOT_AT_CLOSE_AFTER, state)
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
            if not self._store.blocking:
                result = work(*arguments)
                await checkpoint()  # as with any other store, events can arrive meanwhile
                return result
            if (limiter := _limiter.get(None)) is None:
                _limiter.set(limiter := CapacityLimiter(_THREADS))
            return await anyio.to_thread.run_sync(work, *arguments, limiter=limiter)
        except TurnfoldError:
            raise
        except Exception as error:
            raise StoreError(f"the store failed on session {self._session!r}: {error!r}") from error

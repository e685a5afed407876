"""Hands a turn's updates and its outcome to those who wait for it."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import copy_context
from itertools import groupby

import anyio.lowlevel

from turnfold.engine.results import Failure
from turnfold.engine.updates import (
    InputPlaced,
    OtherFrame,
    ReasoningDelta,
    Reply,
    TextDelta,
    TurnFinished,
    Update,
)
from turnfold.native import new_bell

MAX_BACKLOG = 32_768
"""Updates that wait for a slow reader before its deltas are joined."""

_CHECKPOINT_EVERY = 512


class Reader:
    """One caller's view of a turn. It never holds up the driver."""

    def __init__(self, since: int, *, queued: bool, keeps_updates: bool) -> None:
        self.backlog: deque[Update] = deque()
        self.outcome: Reply | Failure | Exception | None = None
        self.context = copy_context()
        self._since = since
        self._queued = queued  # its input waits behind someone else's
        self._keeps_updates = keeps_updates
        self._limit = MAX_BACKLOG
        self._news, self._ended = new_bell(), new_bell()

    def take(self, seq: int, updates: Sequence[Update]) -> None:
        """Receive the updates that followed from event number `seq`."""
        if seq < self._since or self.outcome is not None:
            return
        for update in updates:
            if type(update) is TurnFinished and self._ends_with(update.outcome):
                self.backlog.append(update)
                self.end(update.outcome)
                break
            if type(update) is InputPlaced:
                self._queued &= update.seq != self._since
            elif self._keeps_updates and not self._queued:
                self.backlog.append(update)
        if len(self.backlog) > self._limit:
            self.backlog = deque(_condensed(self.backlog))
            self._limit = max(MAX_BACKLOG, 2 * len(self.backlog))
        if self.backlog:
            self._news.ring()

    def end(self, outcome: Reply | Failure | Exception) -> None:
        """Nothing more will come."""
        if self.outcome is None:
            self.outcome = outcome
        self._news.ring()
        self._ended.ring()

    def wait(self) -> Awaitable[None]:
        """Wait for an update or the outcome."""
        if self.backlog or self.outcome is not None:
            return anyio.lowlevel.checkpoint()
        return self._news.wait()

    async def ending(self) -> Reply | Failure | Exception:
        """Wait for the outcome."""
        await (self._ended.wait() if self.outcome is None else anyio.lowlevel.checkpoint())
        assert self.outcome is not None
        return self.outcome

    def _ends_with(self, outcome: Reply | Failure) -> bool:
        return not self._queued or isinstance(outcome, Failure) or outcome.status == "paused"


class Stream:
    """A turn's updates, to read with `async for`. The last is a `TurnFinished`."""

    def __init__(self, reader: Reader, conclude: Callable[[Reply | Failure | Exception], Reply]):
        self._reader = reader
        self._conclude = conclude
        self._until_checkpoint = 0

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> Update:
        reader = self._reader
        # A checkpoint costs more than ten deltas do, so a backlog gets one now and then.
        self._until_checkpoint -= 1
        while not reader.backlog or self._until_checkpoint < 0:
            if not reader.backlog and reader.outcome is not None:
                self._conclude(reader.outcome)
                raise StopAsyncIteration
            await reader.wait()
            self._until_checkpoint = _CHECKPOINT_EVERY
        update = reader.backlog.popleft()
        if type(update) is TurnFinished:
            return TurnFinished(self._conclude(update.outcome))
        return update

    async def batch(self) -> list[Update]:
        """Wait for an update, and return it with all that are ready. Empty after the last."""
        updates = [update] if (update := await anext(self, None)) else []
        backlog = self._reader.backlog
        while backlog and type(backlog[0]) is not TurnFinished:
            updates.append(backlog.popleft())
        return updates

    async def reply(self) -> Reply:
        """Wait for the turn to end, whether or not its updates are read."""
        return self._conclude(await self._reader.ending())


def _condensed(backlog: Iterable[Update]) -> Iterable[Update]:
    """The same text in fewer updates. Frames that the engine had no use for stay in the log."""
    meaningful = (update for update in backlog if not isinstance(update, OtherFrame))
    for kind, run in groupby(meaningful, type):
        if kind is TextDelta or kind is ReasoningDelta:
            yield kind("".join(getattr(update, "text") for update in run))  # noqa: B009
        else:
            yield from run

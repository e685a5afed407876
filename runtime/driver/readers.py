"""Hands a turn's updates and its outcome to those who wait for it."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from itertools import groupby
from typing import TypeAlias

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
from turnfold.transports.wakeups import new_wakeup

MAX_BACKLOG = 32_768
"""How many updates may wait for a slow reader before its deltas are joined."""

_CHECKPOINT_EVERY = 512

Outcome: TypeAlias = Reply | Failure | Exception


class Reader:
    """One caller's view of a turn. It never holds up the driver."""

    def __init__(self, first_seq: int, *, queued: int | None, keep_updates: bool) -> None:
        self.backlog: deque[Update] = deque()
        self.outcome: Outcome | None = None
        self.context = copy_context()
        self.alone = True
        """Whether no other caller has followed the turn since this one began to."""
        self._first_seq = first_seq
        self._queued = queued  # the number of its input, while that waits behind someone else's
        self._keep_updates = keep_updates
        self._limit = MAX_BACKLOG
        self._changed, self._ended = new_wakeup(), anyio.Event()

    @classmethod
    def of_past(cls, reply: Reply) -> "Reader":
        """Returns a reader of a turn that is over, which gives its text at once."""
        reader = cls(0, queued=None, keep_updates=True)
        reader.receive(0, [*([TextDelta(reply.text)] if reply.text else []), TurnFinished(reply)])
        reader.alone = False
        return reader

    def receive(self, seq: int, updates: Sequence[Update]) -> None:
        """Takes in the updates that followed from fact number `seq`."""
        if seq < self._first_seq or self.outcome is not None:
            return
        for update in updates:
            if type(update) is TurnFinished and self._ends_with(update.outcome):
                self.backlog.append(update)
                self.end(update.outcome)
                break
            if type(update) is InputPlaced:
                self._queued = None if update.seq == self._queued else self._queued
            elif self._keep_updates and not self._queued:
                self.backlog.append(update)
        if len(self.backlog) > self._limit:
            self.backlog = deque(_join_deltas(self.backlog))
            self._limit = max(MAX_BACKLOG, 2 * len(self.backlog))
        if self.backlog:
            self._changed.notify()

    def end(self, outcome: Outcome) -> None:
        """Ends the reader with `outcome`, unless it has ended already."""
        if self.outcome is None:
            self.outcome = outcome
        self._changed.notify()
        self._ended.set()

    async def wait(self) -> None:
        """Waits for an update or the outcome."""
        if self.backlog or self.outcome is not None:
            await anyio.lowlevel.checkpoint()
        else:
            await self._changed.wait()

    async def wait_for_outcome(self) -> Outcome:
        """Waits until the reader has ended."""
        await self._ended.wait()
        assert self.outcome is not None
        return self.outcome

    def _ends_with(self, outcome: Reply | Failure) -> bool:
        if not self._queued or isinstance(outcome, Failure):
            return True
        return outcome.status in ("paused", "stopped")


class Stream:
    """A turn's updates, to read with `async for`. The last is a `TurnFinished`."""

    def __init__(self, reader: Reader, to_reply: Callable[[Outcome], Reply]):
        self._reader = reader
        self._convert = to_reply
        self.finished = False
        """Whether the caller has been given the turn's reply or its error."""
        self._until_checkpoint = 0

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> Update:
        reader = self._reader
        # A checkpoint costs more than ten deltas do, so a backlog gets one now and then.
        self._until_checkpoint -= 1
        while not reader.backlog or self._until_checkpoint < 0:
            if not reader.backlog and reader.outcome is not None:
                self._to_reply(reader.outcome)
                raise StopAsyncIteration
            await reader.wait()
            self._until_checkpoint = _CHECKPOINT_EVERY
        update = reader.backlog.popleft()
        if type(update) is TurnFinished:
            return TurnFinished(self._to_reply(update.outcome))
        return update

    async def batch(self) -> list[Update]:
        """Waits for an update, and returns all that are ready, or none after the last."""
        updates = [update] if (update := await anext(self, None)) else []
        backlog = self._reader.backlog
        while backlog and type(backlog[0]) is not TurnFinished:
            updates.append(backlog.popleft())
        return updates

    async def reply(self) -> Reply:
        """Waits for the turn to end, whether or not its updates are read."""
        return self._to_reply(await self._reader.wait_for_outcome())

    def _to_reply(self, outcome: Outcome) -> Reply:
        self.finished = True
        return self._convert(outcome)


def _join_deltas(backlog: Iterable[Update]) -> Iterable[Update]:
    """Gives the same text in fewer updates. `OtherFrame`s are dropped, but stay in the log."""
    meaningful = (update for update in backlog if not isinstance(update, OtherFrame))
    for kind, run in groupby(meaningful, type):
        if kind is TextDelta or kind is ReasoningDelta:
            yield kind("".join(getattr(update, "text") for update in run))  # noqa: B009
        else:
            yield from run

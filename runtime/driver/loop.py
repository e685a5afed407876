"""The one loop: take a fact, reduce it, decide, append, perform. It holds no policy."""

import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Generic, Protocol, TypeVar
from zlib import crc32

import anyio
import anyio.lowlevel

from turnfold.driver.tool_tasks import ToolTasks, open_tool_tasks
from turnfold.engine.commands import Action, Command, Wake
from turnfold.engine.errors import SessionClosed
from turnfold.engine.events import DURABLE, Event, Stopped, Woke
from turnfold.engine.reducer import Position, stamp
from turnfold.native import loop_clock, new_bell
from turnfold.tasks import Tasks, open_tasks, reraise

S = TypeVar("S", bound=Position)

# Events with no effect behind them, deltas above all, wait up to this long, or for this many more.
_LINGER = 0.5
_BATCH = 256


class Host(Protocol[S]):
    """The pure functions that the driver runs, and the world that it runs them in."""

    def advance(self, state: S, event: Event, /) -> tuple[S, Sequence[Any]]:
        """Reduce one event, and say what it means to readers."""

    def decide(self, state: S, /) -> Sequence[Command]:
        """Say what is due."""

    async def load(self, links: Tasks, tools: ToolTasks, /) -> S:
        """Get ready, and give the state so far. Work for commands belongs in these groups."""

    def entry(self, event: Event, state: S, /) -> Any:
        """Give what must be kept of an event, and of the state after it, until it is stored."""

    async def append(self, entries: Sequence[Any], state: S, /, *, sync: bool) -> None:
        """Store these entries, which lead to `state`."""

    async def close(self, entries: Sequence[Any], state: S, /, *, sync: bool) -> None:
        """Store the last entries, and release everything."""

    def perform(self, action: Action, /) -> None:
        """Begin an action, whose intent is stored."""

    def publish(self, seq: int, updates: Sequence[Any], /) -> None:
        """Tell readers what followed from event number `seq`."""

    def abort(self, error: Exception, /) -> None:
        """Tell readers that nothing more will come."""


class Driver(Generic[S]):
    """Facts come in through `submit`, at once and from any task. One task does the waiting."""

    state: S

    def __init__(self, host: Host[S], name: str = "", *, reproducible: bool = False) -> None:
        self._host = host
        # Sessions that start together must not all write together, which would stall their streams.
        self._beat = crc32(name.encode(errors="replace")) / 2**32 * _LINGER
        self._clock = loop_clock()
        self._clock_offset = 0.0 if reproducible else time.time() - self._clock()
        self._unwritten: list[Any] = []
        self._must_sync = False
        self._held: list[Callable[[], object]] = []  # what has to wait for the next append
        self._in_line: list[Callable[[], object]] = []  # what waits for the one under way
        self._last_stored = -1  # until the log is loaded
        self._wake_at = self._write_by = self._asleep_until = math.inf
        self._work, self._news = new_bell(), new_bell()
        self._active = self._stopping = self._finished = False
        self._failure: Exception | None = None
        self._failure_is_known = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Drive until the block ends. Its exception comes out as it is, not in a group."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._run)
                try:
                    await self._stored_up_to(0)
                    self.check()
                    yield
                finally:
                    self.stop()
        except BaseExceptionGroup as group:
            # If the driver's own task died, as by Ctrl-C, that is the news, not the closing.
            errors = [e for e in group.exceptions if not isinstance(e, SessionClosed)]
            error = (errors or group.exceptions)[0] if len(errors) <= 1 else group
        else:
            if self._failure and not self._failure_is_known:
                raise self._failure
            return
        reraise(error)

    def check(self) -> None:
        """Raise if the driver takes no more from its host."""
        if self._failure:
            self._failure_is_known = True
            raise self._failure
        if self._stopping:
            raise SessionClosed("this is closed: use it inside its `async with` block")

    def submit(self, event: Event) -> None:
        """Take in a fact, and all the decisions that follow from it."""
        if self._failure or self._finished:
            return
        try:
            self._take(event)
        except Exception as error:
            self.fail(error)

    async def stored(self) -> None:
        """Wait until all that has been submitted is in the log."""
        self.check()
        await self._flush()
        if self._failure:
            self.check()

    async def catch_up(self) -> None:
        """Wait for the log in place of reading, but not until the server seems to be silent."""
        with anyio.move_on_after((self._wake_at - self._now()) / 2):
            await self._flush()

    async def _flush(self) -> None:
        if (seq := self.state.seq) <= self._last_stored:
            return await anyio.lowlevel.checkpoint()
        self._write_by = -math.inf
        self._work.ring()
        return await self._stored_up_to(seq)

    async def until(self, holds: Callable[[S], bool]) -> None:
        """Wait for a state of which `holds` is true."""
        while not holds(self.state):
            self.check()
            await self._news.wait()
        if self._failure:
            self.check()

    async def _stored_up_to(self, seq: int) -> None:
        while self._last_stored < seq and not self._failure:
            await self._news.wait()

    def stop(self) -> None:
        """End the run. The driver's own task finishes the log, so this need not wait."""
        if self._active and not self._stopping:
            self.submit(Stopped())
        self._stopping = True
        self._work.ring()

    def _take(self, event: Event) -> None:
        host, seq, now = self._host, self.state.seq + 1, max(self._now(), event.at)
        self._active = True
        updates = self._record(event, now)
        actions: list[Action] = []
        wake_at = math.inf
        while commands := host.decide(self.state):
            if isinstance(commands[0], Wake):
                wake_at = commands[0].at
                break
            for action in commands:
                assert not isinstance(action, Wake)
                updates = [*updates, *self._record(action.intent, now)]
                actions.append(action)

        if actions or self._must_sync or self._held:
            self._held.append(partial(host.publish, seq, updates))
            self._held += [partial(host.perform, action) for action in actions]
        elif self._in_line:  # its updates must not overtake, but it needs no append of its own
            self._in_line.append(partial(host.publish, seq, updates))
        self._news.ring()
        self._wake_at = wake_at
        if len(self._unwritten) >= _BATCH:
            self._write_by = now
        elif self._write_by == math.inf:
            self._write_by = now + _LINGER - (now - self._beat) % _LINGER
        if self._held or min(wake_at, self._write_by) < self._asleep_until:
            self._work.ring()
        if updates and not (self._held or self._in_line):
            host.publish(seq, updates)

    def _record(self, event: Event, now: float) -> Sequence[Any]:
        event = stamp(self.state, event, now)
        state, updates = self._host.advance(self.state, event)
        entry = self._host.entry(event, state)
        self._must_sync |= type(event) in DURABLE
        # No call between these two, so that Ctrl-C cannot come between them.
        self.state = state
        self._unwritten += [entry]
        return updates

    async def _run(self) -> None:
        # Shielded, and a task of its own: no caller's cancellation may cut an append short.
        with anyio.CancelScope(shield=True):
            loaded = False
            try:
                async with open_tool_tasks() as tools, open_tasks() as links:
                    try:
                        self.state, loaded = await self._host.load(links, tools), True
                        # If the last writer's clock was ahead of ours, waits would stretch by that.
                        self._clock_offset += max(self.state.at - self._now(), 0)
                        self._last_stored = self.state.seq
                        self._news.ring()
                        await self._pump()
                    except Exception as error:
                        self.fail(error)
            finally:
                self._finished = self._stopping = True
                if loaded:
                    await self._finish()

    async def _pump(self) -> None:
        while not self._failure:
            # A deadline can be met by the loop's clock and, by rounding, just missed by ours.
            now = self._now() + 1e-6
            if self._held or self._write_by <= now:
                await self._write()
            elif self._stopping:
                return
            elif self._wake_at <= now:
                wake_at, self._wake_at = self._wake_at, math.inf
                self.submit(Woke(at=wake_at))
            else:
                self._asleep_until = min(self._wake_at, self._write_by)
                await self._work.wait_until(self._asleep_until - self._clock_offset)

    async def _write(self) -> None:
        entries, state, sync = self._unwritten, self.state, self._must_sync
        self._unwritten, self._must_sync, self._write_by = [], False, math.inf
        self._in_line, self._held = self._held, []
        try:
            if entries:
                await self._host.append(entries, state, sync=sync)
        except BaseException as error:
            self.fail(error if isinstance(error, Exception) else SessionClosed("interrupted"))
            raise
        self._last_stored = state.seq
        for follow_up in self._in_line:  # which grows if a task that starts eagerly submits
            follow_up()
        self._in_line = []
        self._news.ring()

    async def _finish(self) -> None:
        entries = [] if self._failure else self._unwritten
        try:
            await self._host.close(entries, self.state, sync=self._must_sync)
            self._last_stored = self.state.seq
        except Exception as error:
            self.fail(error)
        self._host.abort(SessionClosed("the session was closed before the turn ended"))
        self._news.ring()

    def fail(self, error: Exception) -> None:
        """Stop with `error`. Nothing that was waiting for the log happens."""
        if self._failure is None:
            self._failure = error
            self._host.abort(error)
        self._news.ring()
        self._work.ring()

    def _now(self) -> float:
        return self._clock() + self._clock_offset

"""The one loop: take a fact, reduce it, decide, append, perform. It holds no policy."""

import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import anyio
from anyio.abc import TaskGroup

from turnfold.engine.commands import Action, Command, Wake
from turnfold.engine.errors import SessionClosed
from turnfold.engine.events import DURABLE, Event, Stopped, Woke
from turnfold.engine.reducer import Position, stamp

S = TypeVar("S", bound=Position)

# Events with no effect behind them, deltas above all, wait this long or for this many others.
_LINGER = 0.5
_BATCH = 256


class Host(Protocol[S]):
    """The pure functions that the driver runs, and the world that it runs them in."""

    def advance(self, state: S, event: Event, /) -> tuple[S, Sequence[Any]]:
        """Reduce one event, and say what it means to readers."""

    def decide(self, state: S, /) -> Sequence[Command]:
        """Say what is due."""

    async def load(self, tasks: TaskGroup, /) -> S:
        """Get ready, and give the state so far. Work for commands belongs in `tasks`."""

    async def append(self, entries: Sequence[tuple[Event, S]], /, *, sync: bool) -> None:
        """Store these events. Each comes with the state after it."""

    async def close(self, entries: Sequence[tuple[Event, S]], /, *, sync: bool) -> None:
        """Store the last events, and release everything."""

    def perform(self, action: Action, /) -> None:
        """Begin an action, whose intent is stored."""

    def publish(self, seq: int, updates: Sequence[Any], /) -> None:
        """Tell readers what followed from event number `seq`."""

    def abort(self, error: Exception, /) -> None:
        """Tell readers that nothing more will come."""


class Driver(Generic[S]):
    """Facts come in through `submit`, at once and from any task. One task does the waiting."""

    state: S

    def __init__(self, host: Host[S], *, reproducible: bool = False) -> None:
        self._host = host
        self._clock_offset = 0.0 if reproducible else time.time() - anyio.current_time()
        self._unwritten: list[tuple[Event, S]] = []
        self._must_sync = False
        self._held: list[Callable[[], object]] = []  # what has to wait for the next append
        self._waiting: set[anyio.Event] = set()
        self._changed: anyio.Event | None = None
        self._writing = False
        self._wake_at = self._write_by = math.inf
        self._overdue = False
        self._work = anyio.Event()
        self._alarm = anyio.CancelScope()
        self._loaded = anyio.Event()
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
                    await self._loaded.wait()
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
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context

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
        done = anyio.Event()
        self._held.append(done.set)
        self._work.set()
        await self._wait(done)

    async def until(self, holds: Callable[[S], bool]) -> None:
        """Wait for a state of which `holds` is true."""
        while not holds(self.state):
            self.check()
            self._changed = self._changed or anyio.Event()
            await self._wait(self._changed)

    async def _wait(self, done: anyio.Event) -> None:
        self._waiting.add(done)
        try:
            await done.wait()
        finally:
            self._waiting.discard(done)
        if self._failure:
            self.check()

    def stop(self) -> None:
        """End the run. The driver's own task finishes the log, so this need not wait."""
        if self._active and not self._stopping:
            self.submit(Stopped())
        self._stopping = True
        self._work.set()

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

        if waits := bool(actions or self._must_sync or self._held or self._writing):
            self._held.append(partial(host.publish, seq, updates))
            self._held += [partial(host.perform, action) for action in actions]
        if self._changed:
            self._changed.set()
            self._changed = None
        self._wake_at, self._write_by = wake_at, min(self._write_by, now + _LINGER)
        self._overdue |= len(self._unwritten) >= _BATCH
        if self._held or self._overdue:
            self._work.set()
        if (deadline := min(wake_at, self._write_by) - self._clock_offset) < self._alarm.deadline:
            self._alarm.deadline = deadline
        if updates and not waits:
            host.publish(seq, updates)

    def _record(self, event: Event, now: float) -> Sequence[Any]:
        event = stamp(self.state, event, now)
        state, updates = self._host.advance(self.state, event)
        self._must_sync |= type(event) in DURABLE
        # No call between these two, so that Ctrl-C cannot come between them.
        self.state = state
        self._unwritten += [(event, state)]
        return updates

    async def _run(self) -> None:
        # Shielded, and a task of its own: no caller's cancellation may cut an append short.
        with anyio.CancelScope(shield=True):
            loaded = False
            try:
                async with anyio.create_task_group() as tasks:
                    try:
                        self.state, loaded = await self._host.load(tasks), True
                        # If the last writer's clock was ahead of ours, waits would stretch by that.
                        self._clock_offset += max(self.state.at - self._now(), 0)
                        self._loaded.set()
                        tasks.start_soon(self._keep_time)
                        await self._pump()
                    except Exception as error:
                        self.fail(error)
                    tasks.cancel_scope.cancel()
            except BaseExceptionGroup as group:  # such as Ctrl-C inside a tool
                raise group.exceptions[0] from None
            finally:
                self._finished = self._stopping = True
                if loaded:
                    await self._finish()

    async def _pump(self) -> None:
        while not self._failure:
            if self._held or self._overdue:
                await self._write()
            elif self._stopping:
                return
            else:
                self._work = anyio.Event()
                await self._work.wait()

    async def _keep_time(self) -> None:
        """One alarm serves both deadlines. It is only ever moved earlier, so it may ring early."""
        while True:
            deadline = min(self._wake_at, self._write_by) - self._clock_offset
            with anyio.CancelScope(deadline=deadline) as self._alarm:
                await anyio.sleep_forever()
            # A deadline can be met by the loop's clock and, by rounding, just missed by ours.
            now = self._now() + 1e-6
            if self._write_by <= now:
                self._write_by, self._overdue = math.inf, True
                self._work.set()
            if self._wake_at <= now:
                wake_at, self._wake_at = self._wake_at, math.inf
                self.submit(Woke(at=wake_at))

    async def _write(self) -> None:
        entries, sync, held = self._unwritten, self._must_sync, self._held
        self._unwritten, self._must_sync, self._held = [], False, []
        self._write_by, self._overdue, self._writing = math.inf, False, bool(held)
        try:
            if entries:
                await self._host.append(entries, sync=sync)
        except BaseException as error:
            self.fail(error if isinstance(error, Exception) else SessionClosed("interrupted"))
            raise
        self._writing = False
        for follow_up in held:
            follow_up()

    async def _finish(self) -> None:
        try:
            await self._host.close([] if self._failure else self._unwritten, sync=self._must_sync)
        except Exception as error:
            self.fail(error)
        self._host.abort(SessionClosed("the session was closed before the turn ended"))
        for waiter in self._waiting:
            waiter.set()

    def fail(self, error: Exception) -> None:
        """Stop with `error`. Nothing that was waiting for the log happens."""
        if self._failure is None:
            self._failure = error
            self._host.abort(error)
        for waiter in (self._loaded, *self._waiting):
            waiter.set()
        self._work.set()

    def _now(self) -> float:
        return anyio.current_time() + self._clock_offset

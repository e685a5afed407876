"""The one loop: take a fact, reduce it, decide, append, perform. It holds no policy.

`submit` does the pure half at once, in the caller's task. It reduces the fact and the intents that
follow from it, and puts their actions and updates in the outbox. The driver's own task does the
half that waits. It appends the new events, and then empties the outbox as far as the log allows.

So no action comes before its intent is stored, nothing follows from a durable event before that is
synced, and updates keep the order of their events. Updates with nothing to wait for, such as
deltas, skip the outbox, and their events are appended a little later.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Generic, NamedTuple, TypeVar
from zlib import crc32

import anyio
import anyio.lowlevel
import trio
from anyio.abc import TaskGroup

from turnfold.driver.backends import ToolTasks, current_backend
from turnfold.driver.clock import Clock
from turnfold.engine.commands import Action, Command, Record, Wake
from turnfold.engine.errors import SessionClosed
from turnfold.engine.events import DURABLE, Event, Stopped, Woke
from turnfold.engine.reducer import Position, stamp
from turnfold.transports.wakeups import new_wakeup

S = TypeVar("S", bound=Position)

# Events that nothing waits for are appended within this many seconds, or when there are this many.
_WRITE_INTERVAL = 0.5
_MAX_BATCH = 256


class _Effects(NamedTuple):
    """What follows from fact number `seq`, once the log holds event number `needs`."""

    seq: int
    needs: int
    updates: Sequence[Any]
    actions: Sequence[Action]


class Driver(ABC, Generic[S]):
    """Runs a state machine. A subclass supplies its pure functions, its log and its actions."""

    state: S
    _advance: Callable[[S, Event], tuple[S, Sequence[Any]]]
    """Returns the state after an event, and the updates that describe the change."""
    _decide: Callable[[S], Sequence[Command]]
    """Returns the commands that are due."""

    def __init__(self, name: str = "", *, reproducible: bool = False) -> None:
        self._backend = current_backend()
        self._clock = Clock(self._backend.current_time, reproducible=reproducible)
        self._now = self._clock.now
        # Sessions that start together must not all write together, which would stall their streams.
        self._write_phase = crc32(name.encode(errors="replace")) / 2**32 * _WRITE_INTERVAL
        self._unwritten: list[Any] = []
        self._outbox: deque[_Effects] = deque()
        self._last_stored = self._last_durable = -1  # event numbers; -1 until the log is loaded
        self._wake_at = self._write_by = self._asleep_until = math.inf
        self._has_work, self._changed = new_wakeup(), new_wakeup()
        self._has_events = self._stopping = self._finished = False
        self._failure: Exception | None = None
        self._failure_was_raised = False

    @abstractmethod
    async def _load(self, link_tasks: TaskGroup, tool_tasks: ToolTasks) -> S:
        """Returns the state so far. The two groups are for the tasks that actions start."""

    @abstractmethod
    def _perform(self, action: Action) -> None:
        """Starts an action whose intent is stored."""

    @abstractmethod
    def _publish(self, seq: int, updates: Sequence[Any]) -> None:
        """Delivers the updates that followed from fact number `seq`."""

    @abstractmethod
    async def _close(self, entries: Sequence[Any], *, sync: bool) -> None:
        """Stores the last entries, and releases everything."""

    def _entry(self, event: Event, state: S) -> Any:
        """Returns what `_append` will need of an event and of the state after it."""

    async def _append(self, entries: Sequence[Any], state: S, *, sync: bool) -> None:
        """Stores these entries, which lead to `state`. By default there is no log."""

    def _prepare(self, action: Action) -> Event | None:
        """Notes an action as soon as it is decided. Returns its outcome, if that is known."""
        return None

    def catch_up(self) -> None:
        """Takes in any fact that was held back."""

    def _must_watch_ownership(self) -> bool:
        """Says whether work is going on that must stop if another writer takes the log."""
        return False

    async def _check_ownership(self) -> None:
        """Raises if another writer may have the log."""

    def _wind_down(self) -> bool:
        """Prepares for the end, and says whether the log must stay open for work that goes on."""
        return False

    def _abort(self, error: Exception) -> None:
        """Tells those who wait for updates that no more will come."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Runs the driver until the block ends. The block's exception is not put in a group."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._run)
                try:
                    await self._wait_until_stored(0)
                    self.check()
                    yield
                finally:
                    self.stop()
        except BaseExceptionGroup as group:
            # If the driver's own task died, as by Ctrl-C, raise that and not the closing it caused.
            errors = [e for e in group.exceptions if not isinstance(e, SessionClosed)]
            error = (errors or group.exceptions)[0] if len(errors) <= 1 else group
        else:
            if self._failure and not self._failure_was_raised:
                raise self._failure
            return
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context  # raising it again has overwritten this

    def check(self) -> None:
        """Raises if the driver has failed or is closed."""
        if self._failure:
            self._failure_was_raised = True
            raise self._failure
        if self._stopping:
            raise SessionClosed("this is closed: use it inside its `async with` block")

    def submit(self, fact: Event) -> None:
        """Takes in a fact, and makes all the decisions that follow from it. Any task may call."""
        self.catch_up()
        self._take(fact, max(self._now(), fact.at))

    def _take(self, fact: Event, now: float, *, published: bool = False) -> None:
        if self._failure or self._finished:
            return
        self._has_events = True
        try:
            effects = self._step(fact, now, published)
            if self._outbox or effects.needs > self._last_stored:
                self._outbox.append(effects)
            elif effects.updates:
                self._publish(effects.seq, effects.updates)
            self._schedule_work(now)
            self._changed.notify()
        except Exception as error:
            self.fail(error)

    async def commit(self, *facts: Event) -> None:
        """Submits any `facts`, and waits until everything submitted so far is in the log."""
        for fact in facts:
            self.submit(fact)
        self.check()
        await self._flush()
        if self._failure:
            self.check()

    async def until(self, condition: Callable[[S], bool]) -> None:
        """Waits for a state that meets `condition`."""
        while not condition(self.state):
            self.check()
            await self._changed.wait()
        if self._failure:
            self.check()

    def stop(self) -> None:
        """Ends the run, without waiting. The driver's own task finishes the log."""
        if self._has_events and not self._stopping:
            self.submit(Stopped())
        self._stopping = True
        self._has_work.notify()

    async def wind_up(self) -> None:
        """Ends the run, and waits until its tools have ended or been abandoned."""
        self.stop()
        while not self._finished:
            await self._changed.wait()

    def fail(self, error: Exception) -> None:
        """Ends the run with `error`. Nothing more is appended."""
        if self._failure is None:
            self._failure = error
            self._abort(error)
        self._changed.notify()
        self._has_work.notify()

    def _step(self, fact: Event, now: float, published: bool) -> _Effects:
        """Reduces a fact, and then each command's intent, until nothing is due."""
        seq, updates = self.state.seq + 1, [*self._reduce(fact, now)]
        if published:
            updates.clear()
        actions: list[Action] = []
        while (commands := self._decide(self.state)) and not isinstance(commands[0], Wake):
            for command in commands:
                assert not isinstance(command, Wake)
                updates += self._reduce(command.intent, now)
                if not isinstance(command, Record):
                    actions.append(command)
                    if outcome := self._prepare(command):
                        updates += self._reduce(outcome, now)
        self._wake_at = commands[0].at if commands and isinstance(commands[0], Wake) else math.inf
        return _Effects(seq, self.state.seq if actions else self._last_durable, updates, actions)

    def _reduce(self, event: Event, now: float) -> Sequence[Any]:
        event = stamp(self.state, event, now)
        state, updates = self._advance(self.state, event)
        entry = self._entry(event, state)
        if type(event) in DURABLE:
            self._last_durable = event.seq
        # No call between these two, so that Ctrl-C cannot come between them.
        self.state = state
        self._unwritten += [entry]
        return updates

    def _schedule_work(self, now: float) -> None:
        """Sets the time of the next append, and wakes the driver's task if it would be late."""
        if len(self._unwritten) >= _MAX_BATCH:
            self._write_by = now
        elif self._write_by == math.inf:
            self._write_by = now + _WRITE_INTERVAL - (now - self._write_phase) % _WRITE_INTERVAL
        due = min(self._wake_at, self._write_by)
        if self._outbox or self._stopping or due < self._asleep_until:
            self._has_work.notify()

    @trio.lowlevel.enable_ki_protection  # Ctrl-C goes to the program's task, and not into an append
    async def _run(self) -> None:
        # Shielded, and a task of its own: no caller's cancellation may cut an append short.
        with anyio.CancelScope(shield=True):
            try:
                async with (
                    self._backend.open_tool_tasks() as tool_tasks,
                    anyio.create_task_group() as link_tasks,
                ):
                    try:
                        self.state = await self._load(link_tasks, tool_tasks)
                        await self._work()
                    except Exception as error:
                        self.fail(error)
                    finally:
                        self._wind_down()  # leaving the tools' group waits for them
                    link_tasks.cancel_scope.cancel()
            except BaseExceptionGroup as group:
                raise _first_error(group) from None
            finally:
                self._finished = self._stopping = True
                if self._last_stored >= 0:
                    await self._finish()

    async def _work(self) -> None:
        """Appends, and reports `Woke`, as each falls due, until the driver stops."""
        self._last_stored = self.state.seq
        self._changed.notify()
        # If the last writer's clock was ahead of ours, every wait would be longer by that much.
        self._clock.advance_to(self.state.at)
        while not self._failure:
            # A deadline can be met by the loop's clock and, by rounding, just missed by ours.
            now = self._now() + 1e-6
            if self._outbox or self._write_by <= now:
                await self._write()
            elif self._stopping and not self._wind_down():
                return
            elif self._wake_at <= now:
                self.submit(Woke(at=self._wake_at))
            else:
                self._asleep_until = min(self._wake_at, self._write_by)
                await self._has_work.wait(self._clock.to_loop_time(self._asleep_until))

    async def _write(self) -> None:
        self.catch_up()
        entries, state = self._unwritten, self.state
        self._unwritten, self._write_by = [], math.inf
        try:
            if entries:
                await self._append(entries, state, sync=self._last_durable > self._last_stored)
            elif self._must_watch_ownership():
                await self._check_ownership()
        except BaseException as error:
            self.fail(error if isinstance(error, Exception) else SessionClosed("interrupted"))
            raise
        self._last_stored = state.seq
        self._empty_outbox()
        if self._must_watch_ownership():
            self._schedule_work(self._now())
        self._changed.notify()

    def _empty_outbox(self) -> None:
        while self._outbox and (effects := self._outbox[0]).needs <= self._last_stored:
            self._publish(effects.seq, effects.updates)
            for action in effects.actions:
                self._perform(action)
            self._outbox.popleft()  # only now, so that whatever these submit queues behind them

    async def _finish(self) -> None:
        entries = [] if self._failure else self._unwritten
        try:
            await self._close(entries, sync=self._last_durable > self._last_stored)
            self._last_stored = self.state.seq
        except Exception as error:
            self.fail(error)
        self._abort(SessionClosed("the session was closed before the turn ended"))
        self._changed.notify()

    async def _flush(self) -> None:
        self.catch_up()
        if self.state.seq <= self._last_stored:
            return await anyio.lowlevel.checkpoint()
        self._write_by = -math.inf
        self._has_work.notify()
        return await self._wait_until_stored(self.state.seq)

    async def _wait_until_stored(self, seq: int) -> None:
        while self._last_stored < seq and not self._failure:
            await self._changed.wait()


def _first_error(error: BaseException) -> BaseException:
    return _first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

"""Claims the sessions that need a worker, hands them their mail, and lets go of them."""

import math
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from turnfold.engine.errors import StoreError
from turnfold.service.hub import TICK, Bell, Hub
from turnfold.service.runs import Options, Run
from turnfold.stores.names import key_of
from turnfold.stores.serving import MAIL, Assignment, Release

_BEAT = 0.01
"""The seconds between appends of the deltas of watched sessions."""


class Worker:
    """Runs up to `max_turns` turns, and keeps as many idle sessions open for `linger` seconds."""

    def __init__(
        self, hub: Hub, options: Options, max_turns: int, linger: float, grace: float
    ) -> None:
        self._hub, self._options = hub, options
        self._max_turns, self._linger, self._grace = max_turns, linger, grace
        self._process = hub.process
        self._runs: dict[str, Run] = {}
        self._idle: dict[str, Run] = {}  # the longest idle first
        self._released: list[Release] = []
        self._missed: set[str] = set()  # sessions whose mail came before they could take it
        self._recover_at = -math.inf
        self._bell, self._has_watchers = Bell(), Bell()
        self._is_full = self._stopping = False

    async def run(self) -> None:
        """Works until `stop`, then hands over and stops the hub. Cancellation does not reach it."""
        with anyio.CancelScope(shield=True), self._hub.listening(MAIL) as self._bell:
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._relay)
                    while True:
                        is_last = self._stopping and not self._runs
                        with suppress(StoreError):
                            await self._dispatch(tasks)
                        if is_last:
                            break
                        if self._runs or not self._stopping:
                            await self._bell.wait()
                    tasks.cancel_scope.cancel()
            finally:
                self._hub.stop()

    def stop(self) -> None:
        """Takes nothing new, and has each session close once its tools have finished."""
        self._stopping = True
        self._leave_all()
        self._bell.ring()

    def _leave_all(self) -> None:
        for run in self._runs.values():
            run.leave(self._grace)

    async def _dispatch(self, tasks: TaskGroup) -> None:
        hub = self._hub
        if hub.process != self._process:  # The others take us for dead, and queue our sessions.
            self._process = hub.process
            self._leave_all()
        if (process := self._process) is None:
            return
        limit = 0 if self._stopping else self._max_turns
        released = self._released.copy()
        cleared = [run for run in self._runs.values() if run.attempts > 1 and run.progressed]
        progressed = [run.session for run in cleared]
        self._is_full = True  # until we know, since a turn may end meanwhile
        assignments = await hub.call(hub.mailbox.exchange, process, limit, released, progressed)
        del self._released[: len(released)]
        for run in cleared:
            run.attempts = 1
        self._assign(assignments, tasks)
        for release in released:
            hub.signal(key_of(release.session))
        if released and (self._stopping or self._is_full):
            hub.signal(MAIL)
        if not self._stopping and anyio.current_time() >= self._recover_at:
            self._recover_at = anyio.current_time() + TICK / 2
            if await hub.call(hub.mailbox.recover, process, limit):
                hub.signal(MAIL)

    def _assign(self, assignments: list[Assignment], tasks: TaskGroup) -> None:
        ended = {release.session for release in self._released}
        for assignment in sorted(assignments, key=lambda found: found.session in self._runs):
            session = assignment.session
            if run := self._runs.get(session):
                if session in self._idle and run.has_news(assignment):
                    if self._has_no_room():
                        run.leave(self._grace)  # It queues for whichever worker is free first.
                        continue
                    del self._idle[session]
                run.deliver(assignment)
                if run.has_news(assignment):
                    self._missed.add(session)
            elif self._stopping and session not in ended:
                self._released.append(Release(session))
            elif session not in ended:
                self._runs[session] = run = Run(self._hub, assignment, self._on_change)
                tasks.start_soon(self._run, run)
            if assignment.watched:
                self._has_watchers.ring()
        wanted = sum(bool(assignment.due or assignment.mail) for assignment in assignments)
        self._is_full = wanted >= self._max_turns or self._has_no_room()

    def _has_no_room(self) -> bool:
        return len(self._runs) - len(self._idle) >= self._max_turns

    async def _run(self, run: Run) -> None:
        self._released.append(await run.run(self._options, self._linger))
        del self._runs[run.session]
        self._idle.pop(run.session, None)
        self._missed.discard(run.session)
        self._bell.ring()

    def _on_change(self, run: Run) -> None:
        if not run.busy:
            self._idle[run.session] = run
            for oldest in list(self._idle.values())[: -self._max_turns]:
                oldest.leave(math.inf)
        if run.watched:
            self._has_watchers.ring()
        has_room = self._is_full and not run.busy
        if has_room or run.session in self._missed or (run.attempts > 1 and run.progressed):
            self._missed.discard(run.session)
            self._bell.ring()

    async def _relay(self) -> None:
        """Stores the deltas of all watched sessions together, long before their own next append."""
        while True:
            watched = [run for run in self._runs.values() if run.watched and run.busy]
            if not watched:
                await self._has_watchers.wait()
                continue
            next_beat = anyio.current_time() + _BEAT
            if batches := {run.session: batch for run in watched if (batch := run.unwritten())}:
                await self._hub.call(self._hub.store.append_early, list(batches.values()))
                for session in batches:
                    self._hub.signal(key_of(session))
            await anyio.sleep_until(next_beat)

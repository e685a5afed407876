"""The driver of a session whose links and tools are the host's. It runs on a background loop."""

import asyncio
import os
import secrets
from collections.abc import Sequence

from turnfold.driver.journal import Journal
from turnfold.driver.sessions import Entry, SessionDriver
from turnfold.embed import background
from turnfold.engine.commands import Action, Send
from turnfold.engine.errors import UsageError
from turnfold.engine.events import Event, Opened, Resumed, Started
from turnfold.engine.state import State
from turnfold.stores import MemoryStore, Store

_MOST_IDLE = 8

_tasks: set[asyncio.Task[None]] = set()  # the loop holds them only weakly


class EmbeddedSession(SessionDriver):
    """Logs and decides as any session does, and leaves each action for the host to perform."""

    _holds_deltas = False

    def __init__(self, session_id: str, store: Store) -> None:
        journal = Journal(store, session_id, owns_store=False, in_place=True)
        super().__init__(session_id, journal, reproducible=False)
        self.due: Send | None = None
        """The request that is logged, and that the host has yet to post."""
        self.in_threads: set[str] = set()
        """The keys of the calls whose plain tools are running. Closing waits for them."""
        self._ended = asyncio.Event()

    @property
    def has_failed(self) -> bool:
        """Whether an error has ended the session."""
        return self._failure is not None

    async def open(self) -> None:
        """Takes ownership of the log, and loads it."""
        opened = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._serve(opened))
        _tasks.add(self._task)
        self._task.add_done_callback(_tasks.discard)
        try:
            await asyncio.wait([opened, self._task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.stop()
            raise
        if self._task.done():
            self._task.result()

    def begin(self, uid: str | None = None) -> None:
        """Logs that this writer has the session. `uid` is that of a new one."""
        seed = secrets.randbits(32)
        if self.state.turn.number and not self.state.settings.embedded:
            raise UsageError(f"{self.session_id!r} is a session of open_session: use another id")
        self.submit(Resumed(seed) if self.state.seq else Started(uid or secrets.token_hex(8), seed))

    async def sync(self) -> None:
        """Waits until all that is logged so far would survive a power cut."""
        self._last_durable = self.state.seq
        await self.commit()

    async def flush(self) -> None:
        """Does as `commit`, but also while the session is closing."""
        await self._flush()
        if self._failure:
            self.check()

    async def close(self) -> None:
        """Finishes the log, and gives it up."""
        self.stop()
        await asyncio.shield(self._task)

    def submit(self, fact: Event) -> None:
        """Takes in a fact. A dial opens at once, since the host's pool connects as it posts."""
        super().submit(fact)
        if self.state.connection.status == "connecting":
            super().submit(Opened(self.state.connection.attempt))

    async def next_request(self) -> Send | None:
        """Waits for a request to post, or else until the end of the turn is stored."""
        await self.until(lambda state: state.draft is not None or state.turn.status != "running")
        await self.commit()
        due, self.due = self.due, None
        return due if self.state.draft else None

    async def _serve(self, opened: asyncio.Future[None]) -> None:
        async with self.running():
            opened.set_result(None)
            await self._ended.wait()

    def _abort(self, error: Exception) -> None:
        self._ended.set()

    def _wind_down(self) -> bool:
        return bool(self.in_threads)

    def _prepare(self, action: Action) -> None:
        pass

    def _perform(self, action: Action) -> None:
        if isinstance(action, Send):
            self.due = action


class UnloggedSession(EmbeddedSession):
    """Carries requests outside any run, and stores nothing."""

    def __init__(self) -> None:
        super().__init__("embedded", MemoryStore())

    def _entry(self, event: Event, state: State) -> Entry:
        return "", (event, state)

    async def _append(self, entries: Sequence[Entry], state: State, *, sync: bool) -> None:
        self._announce(entries)

    async def _close(self, entries: Sequence[Entry], *, sync: bool) -> None:
        self._announce(entries)


class Pool:
    """A client's unlogged sessions. To start one costs as much as a request does."""

    def __init__(self) -> None:
        self._idle: list[EmbeddedSession] = []
        self._room = _MOST_IDLE
        self._pid = os.getpid()

    async def take(self) -> EmbeddedSession:
        """Returns a session that carries no other request."""
        if self._pid != os.getpid():  # the parent's sessions are on the parent's loop
            self._pid, self._idle = os.getpid(), []
        if self._idle:
            return self._idle.pop()
        session = UnloggedSession()
        await session.open()
        session.begin()
        return session

    def give_back(self, session: EmbeddedSession) -> None:
        """Keeps a session for the next request, or stops it."""
        if len(self._idle) < self._room and not session.has_failed:
            self._idle.append(session)
        else:
            session.stop()

    def close_soon(self) -> None:
        """Stops the sessions, and each one that comes back later. Any thread may call this."""
        self._room = 0
        if self._idle:
            background.OUTSIDE_RUNS.post(self._stop_idle)

    def _stop_idle(self) -> None:
        while self._idle and self._pid == os.getpid():
            self._idle.pop().stop()

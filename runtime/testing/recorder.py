"""Records a test's sessions once, and replays them from then on."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, closing
from pathlib import Path
from typing import Any

from turnfold.embed.blocks import Block, run
from turnfold.engine.errors import SessionNotFound, UsageError
from turnfold.engine.history.items import Item
from turnfold.opening import open_session
from turnfold.replay.reading import read_log, replay_transport
from turnfold.session import Session
from turnfold.stores import JsonlStore, MemoryStore
from turnfold.transports.replay import ReplayTransport


class Recorder:
    """Opens sessions that are recorded to the store in `folder`, or replayed from it."""

    def __init__(self, folder: Path, *, record: bool) -> None:
        self.folder = folder
        self.recording = record
        """Whether sessions reach their real provider."""
        self._store = MemoryStore()
        self._transports: dict[str, ReplayTransport] = {}

    def __call__(
        self,
        session_id: str = "session",
        *,
        normalize: Callable[[Item], Item] | None = None,
        patience: float = 2,
        **options: Any,
    ) -> AbstractAsyncContextManager[Session]:
        """Opens or reopens a session, with the options of `open_session` and `replay_transport`."""
        if "store" in options:
            raise UsageError("recorded_session keeps the log itself: leave out store=")
        if not self.recording:
            if session_id not in self._transports:
                self._transports[session_id] = self._transport(session_id, normalize, patience)
            transport = self._transports[session_id]
            options |= {"transport": transport, "dialect": transport.dialect}
        return open_session(session_id, store=self._store, **options)

    def run(self, run_id: str = "run", **options: Any) -> Block:
        """Gives the block of `embed.run`, with its options. It is offline unless it is recorded."""
        if options.keys() & {"store", "offline"}:
            raise UsageError("recorded_run keeps the log itself: leave out store= and offline=")
        if self.recording:
            return run(run_id, store=self._store, **options)
        if not (self.folder.exists() and run_id in JsonlStore(self.folder).sessions()):
            raise self._missing(run_id)
        return run(run_id, store=self.folder, offline=True, **options)

    def finish(self) -> None:
        """Saves what was recorded, or checks that all was replayed. Call it after a test passes."""
        for transport in self._transports.values():
            transport.assert_finished()
        if not self.recording or not self._store.sessions():
            return
        saved = JsonlStore(self.folder)
        for session in saved.sessions() if self.folder.exists() else ():
            saved.delete(session)
        for session in self._store.sessions():
            with closing(saved.open(session)) as writer:
                writer.append(1, list(self._store.read(session)), sync=True)

    def _transport(
        self, session: str, normalize: Callable[[Item], Item] | None, patience: float
    ) -> ReplayTransport:
        try:
            log = read_log(self.folder, session)
            return replay_transport(log, normalize=normalize, patience=patience)
        except SessionNotFound:
            raise self._missing(session) from None

    def _missing(self, session: str) -> SessionNotFound:
        mode = "all" if self.folder.exists() else "missing"
        return SessionNotFound(
            f"session {session!r} has no recording in {self.folder}: "
            f"run pytest with --turnfold-record={mode} to make one"
        )

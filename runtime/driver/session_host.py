"""Connects the driver to a session's store, transports, tools, readers and listeners."""

import logging
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import TypeAlias

from turnfold.driver.journal import Journal
from turnfold.driver.links import Links
from turnfold.driver.listeners import Listener, log_event, logger
from turnfold.driver.loop import Driver
from turnfold.driver.readers import Reader
from turnfold.driver.routes import Routes
from turnfold.driver.tool_runner import ToolRunner
from turnfold.driver.tool_tasks import ToolTasks
from turnfold.engine import decisions, reducer
from turnfold.engine.commands import Action, Dial, HangUp, RunTool, Send, StopTool
from turnfold.engine.events import Event, RequestSent
from turnfold.engine.state import State
from turnfold.engine.updates import Update
from turnfold.options import Setup
from turnfold.tasks import Tasks
from turnfold.transports.secrets import mask_echoes, unmask_request

Entry: TypeAlias = tuple[str, tuple[Event, State] | None]
"""An event's record. The event and its state weigh more, and are kept only for a listener."""


class SessionHost:
    """The driver's `Host` for a session."""

    advance = staticmethod(reducer.advance)
    decide = staticmethod(decisions.decide)

    setup: Setup
    routes: Routes | None = None

    def __init__(self, session: str, journal: Journal, *, reproducible: bool) -> None:
        self.driver: Driver[State] = Driver(self, session, reproducible=reproducible)
        self.readers: list[Reader] = []
        self.listeners: list[Listener] = []
        self._context = copy_context()  # in which tools and listeners run
        self._session = session
        self._journal = journal

    async def load(self, links: Tasks, tools: ToolTasks) -> State:
        self._links = Links(links, self.driver, self._screen, self._journal.is_behind)
        self._runner = ToolRunner(tools, self.driver)
        return await self._journal.load()

    def entry(self, event: Event, state: State) -> Entry:
        heard = self.listeners or logger.isEnabledFor(logging.INFO)
        return self._journal.record(event), (event, state) if heard else None

    async def append(self, entries: Sequence[Entry], state: State, *, sync: bool) -> None:
        await self._journal.append([record for record, _ in entries], state, sync=sync)
        self._announce(entries)

    async def close(self, entries: Sequence[Entry], state: State, *, sync: bool) -> None:
        try:
            await self._journal.close([record for record, _ in entries], state, sync=sync)
            self._announce(entries)
        finally:
            # After a failed append no event says that the session is over.
            for listener in self.listeners:
                if release := getattr(listener, "release", None):
                    self._tell(release, state)
            if self.routes:
                await self.routes.aclose()

    def perform(self, action: Action) -> None:
        match action:
            case Send(RequestSent(attempt), text):
                self._links.send(attempt, unmask_request(text, self.setup.secrets))
            case Send(steer, text):
                self._links.send(steer.attempt, text)
            case RunTool(call=call):
                self._context.run(self._runner.start, self.setup.tools[call.name], call)
            case StopTool(intent):
                self._runner.stop(intent.key)
            case Dial(intent) if self.routes:
                self._links.dial(self.routes(intent.route), intent.attempt)
            case HangUp():
                self._links.hang_up()

    def publish(self, seq: int, updates: Sequence[Update]) -> None:
        for reader in self.readers:
            reader.take(seq, updates)
        self.follow_eldest_caller()

    def follow_eldest_caller(self) -> bool:
        """Take on the context of whoever has waited longest. Says whether anyone waits."""
        for reader in self.readers:
            if reader.outcome is None:
                self._context = reader.context
                return True
        return False

    def abort(self, error: Exception) -> None:
        for reader in self.readers:
            reader.end(error)

    def _screen(self, frames: Sequence[str]) -> tuple[str, ...]:
        return mask_echoes(frames, self.setup.secrets)

    def _announce(self, entries: Sequence[Entry]) -> None:
        news = [heard for _, heard in entries if heard]
        if logger.isEnabledFor(logging.INFO):
            for event, state in news:
                log_event(self._session, event, state)
        for listener in tuple(self.listeners):
            for event, state in news:
                self._tell(listener, event, state)

    def _tell(self, listener: Callable[..., object], *arguments: object) -> None:
        try:
            self._context.run(listener, *arguments)
        except Exception:
            logger.exception("session %r: a listener raised", self._session)

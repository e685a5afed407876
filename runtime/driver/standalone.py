"""The driver of a standalone connection, which has no conversation and stores nothing."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

from anyio.abc import TaskGroup

from turnfold.driver.backends import ToolTasks
from turnfold.driver.links import Links, Transports
from turnfold.driver.listeners import notify
from turnfold.driver.loop import Driver
from turnfold.engine import standalone
from turnfold.engine.commands import Action, Dial
from turnfold.engine.events import Received
from turnfold.engine.settings import Settings
from turnfold.engine.standalone import Notice, StandaloneState
from turnfold.engine.state.connection import ConnectionState
from turnfold.transports import Endpoint, Link, Transport
from turnfold.transports.secrets.scrubber import Scrubber


class StandaloneDriver(Driver[StandaloneState]):
    """Keeps a socket open, and gives each subscriber the notices of the type that it asked for."""

    _advance = staticmethod(standalone.advance)
    _decide = staticmethod(standalone.decide)

    def __init__(self, settings: Settings, target: Endpoint | Transport) -> None:
        super().__init__()
        self.subscribers: list[tuple[type, Callable[[Any], object]]] = []
        self.scrubber = Scrubber()
        """Knows the credentials of the last event that was sent with any."""
        self._settings = settings
        self._transports = Transports(target)

    def open_link(self) -> Link | None:
        """Returns the link, if it is open."""
        connection = self.state.connection
        return self._links.link(connection.attempt) if connection.status == "open" else None

    async def _load(self, link_tasks: TaskGroup, tool_tasks: ToolTasks) -> StandaloneState:
        self._links = Links(
            link_tasks, self.submit, self._receive, self.fail, lambda: self.scrubber
        )
        return StandaloneState(self._settings, ConnectionState(seed=secrets.randbits(32)))

    async def _receive(self, attempt: int, frames: Sequence[str]) -> None:
        self.submit(Received(attempt, tuple(frames)))

    def _perform(self, action: Action) -> None:
        if isinstance(action, Dial):
            self._links.dial(self._transports, action.intent)
        else:
            self._links.hang_up()

    def _publish(self, seq: int, updates: Sequence[Notice]) -> None:
        for notice in updates:
            for kind, subscriber in tuple(self.subscribers):
                if isinstance(notice, kind):
                    notify("a subscriber", subscriber, notice)

    async def _close(self, entries: Sequence[None], *, sync: bool) -> None:
        await self._transports.aclose()

"""Carries one link at a time, and reports what happens on it as events."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import anyio

from turnfold.driver.listeners import logger
from turnfold.driver.loop import Driver
from turnfold.engine.close import Close
from turnfold.engine.errors import TurnfoldError
from turnfold.engine.events import Closed, Opened, Received
from turnfold.tasks import Tasks, open_tasks
from turnfold.transports.protocol import Link, LinkClosed, Transport


class _Line(NamedTuple):
    link: Link
    scope: anyio.CancelScope
    senders: Tasks
    unsent: list[str]
    """The first of these is on its way."""


class Links:
    """Performs `Dial`, `Send` and `HangUp`. Sessions and bare connections share it."""

    def __init__(
        self,
        tasks: Tasks,
        driver: Driver[Any],
        screen: Callable[[Sequence[str]], tuple[str, ...]] = tuple,
        behind: Callable[[], bool] = lambda: False,
    ) -> None:
        self._screen = screen
        self._tasks = tasks
        self._report = driver.submit
        self._fail = driver.fail
        self._behind, self._catch_up = behind, driver.catch_up
        self._scope = anyio.CancelScope()
        self._open: dict[int, _Line] = {}

    def link(self, attempt: int) -> Link | None:
        """This attempt's link, while it is open."""
        return self._open[attempt].link if attempt in self._open else None

    def dial(self, transport: Transport, attempt: int) -> None:
        """Begin an attempt."""
        self._scope = anyio.CancelScope()
        self._tasks.start_soon(self._carry, transport, attempt, self._scope)

    def send(self, attempt: int, text: str) -> None:
        """Send without waiting. If the link has ended meanwhile, the engine has heard so."""
        if line := self._open.get(attempt):
            line.unsent.append(text)
            if len(line.unsent) == 1:
                line.senders.start_soon(self._send, attempt, line)

    def hang_up(self) -> None:
        """Drop the latest attempt."""
        self._scope.cancel()

    async def _carry(self, transport: Transport, attempt: int, scope: anyio.CancelScope) -> None:
        with scope:
            try:
                async with transport.connect() as link:
                    await self._listen(attempt, link, scope)
            except Exception as error:
                self._ended(attempt, error)

    async def _listen(self, attempt: int, link: Link, scope: anyio.CancelScope) -> None:
        async with open_tasks() as senders:
            self._open[attempt] = _Line(link, scope, senders, [])
            try:
                self._report(Opened(attempt))
                while True:
                    self._report(Received(attempt, self._screen(await link.receive())))
                    if self._behind():  # meanwhile frames wait in the network, not in memory
                        await self._catch_up()
            except Exception as error:
                self._ended(attempt, error)
            finally:
                del self._open[attempt]

    async def _send(self, attempt: int, line: _Line) -> None:
        try:
            with suppress(LinkClosed):  # `receive` raises it too, after the last frames
                while line.unsent:
                    await line.link.send(line.unsent[0])
                    del line.unsent[0]
        except Exception as error:
            self._ended(attempt, error)
            line.scope.cancel()

    def _ended(self, attempt: int, error: Exception) -> None:
        if isinstance(error, TurnfoldError) and not isinstance(error, LinkClosed):
            self._fail(error)  # meant for the caller, as a replay's mismatch is
        else:
            self._report(Closed(attempt, _close_of(error)))


def _close_of(error: Exception) -> Close:
    if isinstance(error, LinkClosed):
        return error.close
    if isinstance(error, OSError):
        return Close(reason=error.strerror or type(error).__name__, cause="network")
    # The message of someone else's exception may hold a credential, so it stays out of the log.
    logger.error("the transport raised %s", type(error).__name__)
    return Close(reason=f"the transport raised {type(error).__name__}", cause="local")

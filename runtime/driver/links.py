"""Opens links to the provider, one at a time, and reports what happens on them as events."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from turnfold.driver.logs import logger
from turnfold.engine.close import Close
from turnfold.engine.errors import TurnfoldError
from turnfold.engine.events import Closed, Dialing, Event, Opened
from turnfold.engine.settings import Route
from turnfold.transports import Endpoint, Link, LinkClosed, Transport, transport_for
from turnfold.transports.secrets.scrubber import Scrubber


class Transports:
    """Makes each route's transport when it is first dialled, unless the host brought its own."""

    def __init__(self, target: Endpoint | Transport) -> None:
        self._target = target
        self._made: dict[Route, Transport] = {}

    def get(self, route: Route) -> Transport:
        """Returns the transport for `route`."""
        target = self._target
        if not isinstance(target, Endpoint):
            return target
        if route not in self._made:
            endpoint = target if route == target.route else target.over_http()
            self._made[route] = transport_for(endpoint)
        return self._made[route]

    async def aclose(self) -> None:
        """Closes the transports that were made here."""
        for transport in self._made.values():
            await transport.aclose()


class _OpenLink(NamedTuple):
    link: Link
    scope: anyio.CancelScope
    senders: TaskGroup
    unsent: list[str]
    """The first of these is being sent."""


class Links:
    """Performs `Dial`, `Send` and `HangUp`, for sessions and standalone connections.

    `report` gets `Opened` and `Closed`. `deliver` gets an attempt's frames, and no more are read
    until it returns. `fail` gets an error that is meant for the caller, as a replay's mismatch is.
    `scrubber` gives the one for the requests' own credentials, which no transport knows of.
    """

    def __init__(
        self,
        tasks: TaskGroup,
        report: Callable[[Event], None],
        deliver: Callable[[int, Sequence[str]], Awaitable[None]],
        fail: Callable[[Exception], None],
        scrubber: Callable[[], Scrubber],
    ) -> None:
        self._tasks = tasks
        self._scrubber = scrubber
        self._report, self._deliver, self._fail = report, deliver, fail
        self._scope = anyio.CancelScope()
        self._open: dict[int, _OpenLink] = {}
        self._early: dict[int, list[str]] = {}  # what waits for a link that was taken as open

    def link(self, attempt: int) -> Link | None:
        """Returns this attempt's link, if it is open."""
        return self._open[attempt].link if attempt in self._open else None

    def take_as_open(self, transports: Transports, intent: Dialing) -> bool:
        """Says whether a connection is at hand, in which case no `Opened` will be reported."""
        if getattr(transports.get(intent.route), "has_idle_connection", False):
            self._early[intent.attempt] = []
        return intent.attempt in self._early

    def dial(self, transports: Transports, intent: Dialing) -> None:
        """Starts an attempt to connect."""
        self._scope = scope = anyio.CancelScope()
        self._tasks.start_soon(self._connect, transports.get(intent.route), intent.attempt, scope)

    def send(self, attempt: int, text: str) -> None:
        """Queues `text` for sending. If the link has closed, that has been reported already."""
        if attempt in self._early:
            self._early[attempt].append(text)
        elif opened := self._open.get(attempt):
            opened.unsent.append(text)
            if len(opened.unsent) == 1:
                opened.senders.start_soon(self._send_queued, attempt, opened)

    def hang_up(self) -> None:
        """Drops the latest attempt."""
        self._scope.cancel()

    async def _connect(self, transport: Transport, attempt: int, scope: anyio.CancelScope) -> None:
        with scope, self._scrubber().filtering_logs():
            try:
                async with transport.connect() as link:
                    await self._read(attempt, link, scope)
            except Exception as error:
                self._report_end(attempt, error)
            finally:
                self._early.pop(attempt, None)

    async def _read(self, attempt: int, link: Link, scope: anyio.CancelScope) -> None:
        async with anyio.create_task_group() as senders:
            self._open[attempt] = _OpenLink(link, scope, senders, [])
            try:
                if (early := self._early.pop(attempt, None)) is None:
                    self._report(Opened(attempt))
                for text in early or ():
                    await link.send(text)
                while True:
                    frames = await link.receive()
                    await self._deliver(attempt, self._scrubber().frames(frames))
            except Exception as error:
                self._report_end(attempt, error)
                if self._open[attempt].unsent:
                    senders.cancel_scope.cancel()
            finally:
                del self._open[attempt]

    async def _send_queued(self, attempt: int, opened: _OpenLink) -> None:
        try:
            with suppress(LinkClosed):  # `receive` raises it too, after the last frames
                while opened.unsent:
                    await opened.link.send(opened.unsent[0])
                    del opened.unsent[0]
        except Exception as error:
            self._report_end(attempt, error)
            opened.scope.cancel()

    def _report_end(self, attempt: int, error: Exception) -> None:
        if isinstance(error, LinkClosed):
            close = error.close
        elif isinstance(error, TurnfoldError):
            return self._fail(error)
        elif isinstance(error, OSError):
            close = Close(reason=error.strerror or type(error).__name__, cause="network")
        else:
            # The message of someone else's exception may hold a credential, so it is not logged.
            logger.error("the transport raised %s", type(error).__name__)
            close = Close(reason=f"the transport raised {type(error).__name__}", cause="local")
        return self._report(Closed(attempt, self._scrubber().close(close)))

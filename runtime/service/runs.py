"""One session on a worker: an ordinary session, which takes its requests from the mailbox."""

import inspect
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias, cast

import anyio

from turnfold.driver.logs import logger
from turnfold.driver.sessions import SessionDriver
from turnfold.engine.errors import (
    SessionBusy,
    SessionClosed,
    SessionNotFound,
    TurnfoldError,
    UsageError,
)
from turnfold.engine.events import Event, ToolFinished, TurnEnded, Woke
from turnfold.engine.serving.mail import Mail, event_for, sequel, takeover
from turnfold.engine.serving.summary import must_sync
from turnfold.engine.state import State
from turnfold.opening import open_session
from turnfold.service.following import is_passing
from turnfold.service.hub import TICK, Bell, Hub
from turnfold.stores import Store
from turnfold.stores.names import key_of
from turnfold.stores.serving import Assignment, Filter, Release, ServedWriter

Keywords: TypeAlias = Mapping[str, Any]
Options: TypeAlias = Keywords | Callable[[str, dict[str, Any]], Keywords | Awaitable[Keywords]]


def checked(keywords: object) -> Keywords:
    """Returns the keywords for `open_session`, or raises if a service cannot pass them on."""
    if not isinstance(keywords, Mapping):
        raise UsageError(f"options must give a dict of keywords, not {type(keywords).__name__}")
    for name in keywords.keys() & {"store", "session_id"}:
        raise UsageError(f"options cannot hold {name!r}: the service sets it")
    return keywords


async def keywords_for(hub: Hub, options: Options, session: str) -> Keywords:
    """Returns a session's keywords for `open_session`."""
    if not callable(options):
        return options
    entries = await hub.call(hub.index.page, Filter(session), 1)
    given = options(session, entries[0].metadata if entries else {})
    return checked(await given if inspect.isawaitable(given) else given)


class _Owned:
    """A store for `open_session`, with one session that is owned already."""

    blocking = True

    def __init__(self, store: Store, writer: ServedWriter) -> None:
        self.open, self.read = lambda session: writer, store.read


class Run:
    """Owns a session until it goes cold or is told to leave. `changed` is called with news."""

    _writer: ServedWriter

    def __init__(self, hub: Hub, claim: Assignment, changed: Callable[["Run"], None]) -> None:
        self.session, self.attempts, self.watched = claim.session, claim.attempts, False
        self.busy = True
        """Whether it counts as one of the worker's running turns."""
        self.progressed = False
        """Whether a tool or a turn has ended since its last worker died."""
        self.leave_by = math.inf
        self._hub, self._changed, self._key = hub, changed, key_of(claim.session)
        self._driver: SessionDriver | None = None
        self._stored: State | None = None
        self._mail: deque[tuple[int, Mail]] = deque()
        self._last_mail = self._last_early = 0
        self._is_owned = self._leaving = self._deleting = False
        self._bell = Bell()

    async def run(self, options: Options, linger: float) -> Release:
        """Runs the session, and says how it is to be released."""
        try:
            self._writer = await self._hub.call(self._hub.store.open, self.session)
            try:
                await self._serve(options, linger)
            finally:
                await self._hub.call(self._writer.close)
            if self._deleting:
                with suppress(SessionNotFound):
                    await self._hub.call(self._hub.store.delete, self.session)
                self._hub.signal(self._key)
        except Exception as error:
            if is_passing(error):
                level = logging.DEBUG if isinstance(error, SessionBusy) else logging.WARNING
                logger.log(level, "session %r is handed back: %s", self.session, error)
                return Release(self.session, TICK)
            logger.exception("session %r could not be run", self.session)
            # Only our own errors are known to hold no credentials.
            cause = str(error) if isinstance(error, TurnfoldError) else "see the worker's log"
            return Release(self.session, TICK, f"{type(error).__name__}: {cause}")
        return Release(self.session)

    def has_news(self, assignment: Assignment) -> bool:
        """Says whether there is mail that this run has not had."""
        return bool(assignment.mail) and assignment.mail[-1][0] > self._last_mail

    def deliver(self, assignment: Assignment) -> None:
        """Takes in new mail. What was read before the session was owned may be out of date."""
        self.watched = assignment.watched
        if self._is_owned and self.has_news(assignment):
            self._take(assignment)

    def leave(self, grace: float) -> None:
        """Closes the session once no tool is running, and at the latest after `grace` seconds."""
        self._leaving = True
        self.leave_by = min(self.leave_by, anyio.current_time() + grace)
        self._bell.ring()

    def unwritten(self) -> tuple[ServedWriter, int, list[str]] | None:
        """Returns the deltas that the session has yet to append, if there are new ones."""
        if driver := self._driver:
            driver.catch_up()
        if not driver or driver.state.seq == self._last_early:
            return None
        if must_sync(self._stored, driver.state) or not (found := driver.unwritten()):
            return None
        self._last_early = driver.state.seq
        return self._writer, *found

    def __call__(self, event: Event, state: State) -> None:
        """Hears each event once it is stored, and before any tool that it starts has begun."""
        assert self._driver
        self._stored = state
        ends_turn = isinstance(event, TurnEnded)
        if self.watched or ends_turn:
            self._hub.signal(self._key)
        if ends_turn or isinstance(event, ToolFinished):
            self.progressed = True
            self._bell.ring()
        if self._leaving and not self._driver.has_running_tools:
            self._driver.stop()

    def release(self, state: State) -> None:
        """Hears that the session is closed, or has failed."""
        self._bell.ring()

    async def _serve(self, options: Options, linger: float) -> None:
        assignment = await self._hub.call(self._hub.mailbox.assignment, self.session)
        self._last_mail, self.watched = assignment.applied, assignment.watched
        self._is_owned = True
        self._take(assignment)
        self._changed(self)
        if self._deleting or self._leaving or not (assignment.due or self._mail):
            return
        keywords = await keywords_for(self._hub, options, self.session)
        store = cast(Store, _Owned(self._hub.store, self._writer))
        with suppress(SessionClosed):
            async with open_session(self.session, store=store, **keywords) as session:
                self._driver = driver = session._driver
                session.subscribe(self)
                if not self._leaving:
                    self._take_over(driver, due=assignment.due)
                await self._drive(driver, linger)

    def _take(self, assignment: Assignment) -> None:
        for number, text in assignment.mail:
            if number > self._last_mail:
                self._mail.append((number, mail := Mail.decode(text)))
                self._last_mail, self.busy = number, True
                self._deleting |= mail.kind == "delete"
        self._bell.ring()

    def _take_over(self, driver: SessionDriver, *, due: bool) -> None:
        try:
            if event := takeover(driver.state, due=due):
                self._submit(driver, event)
        except UsageError:
            if not any(mail.kind == "stop" for _, mail in self._mail):
                raise

    def _submit(self, driver: SessionDriver, event: Event) -> None:
        driver.submit(event)
        if driver.state.turn.status == "running":
            self._writer.serve()

    async def _drive(self, driver: SessionDriver, linger: float) -> None:
        cold_at = math.inf
        while not self._deleting:
            if self._leaving:
                if not driver.has_running_tools or anyio.current_time() >= self.leave_by:
                    return
            elif self._mail:
                await self._apply_mail(driver)
                continue
            elif driver.state.turn.status != "running":
                if self.busy:
                    await driver.commit()
                    self.busy, cold_at = bool(self._mail), anyio.current_time() + linger
                    self._changed(self)
                    continue
                if anyio.current_time() >= cold_at:
                    self.leave(math.inf)
            elif self.progressed and self.attempts > 1:
                self._changed(self)
            with anyio.CancelScope(deadline=min(self.leave_by, math.inf if self.busy else cold_at)):
                await self._bell.wait()
            cold_at = math.inf if self._leaving else cold_at
            driver.check()

    async def _apply_mail(self, driver: SessionDriver) -> None:
        """Submits the mail's events. The append that stores them also takes it from the mailbox."""
        is_news = False
        while self._mail:
            number, mail = self._mail.popleft()
            try:
                event = event_for(driver.state, mail)
            except UsageError as error:
                logger.warning("session %r refused %s: %s", self.session, mail.kind, error)
                event = None
                if mail.kind == "input":
                    await self._hub.call(self._hub.mailbox.refuse, self.session, number, str(error))
            driver.check()
            self._writer.settle(driver.state.seq + 1, number)
            self._submit(driver, event or Woke())
            with suppress(UsageError):  # This worker lacks the tool, so the turn stays paused.
                if event and (following := sequel(driver.state, mail)):
                    self._submit(driver, following)
            is_news |= event is None
        await driver.commit()
        if is_news:
            self._hub.signal(self._key)

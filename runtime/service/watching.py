"""A session's updates for any process, each with a cursor."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import anyio.lowlevel

from turnfold.engine.errors import SessionNotFound, StoreError, UsageError
from turnfold.engine.policy.outcomes import receipt
from turnfold.engine.serving.mail import Mail
from turnfold.engine.serving.watching import (
    Outline,
    Position,
    Watcher,
    current_turn,
    outline,
    turn_of,
)
from turnfold.engine.updates import Update
from turnfold.service.following import Follower
from turnfold.service.hub import Bell, Hub
from turnfold.service.tickets import Ticket, receipt_for
from turnfold.stores.serving import MAIL, Tail

_CHECKPOINT_EVERY = 256


class Watch:
    """Pairs of a cursor and an update, to read with `async for`. It goes on from turn to turn."""

    _watcher: Watcher

    def __init__(self, hub: Hub, session: str, bell: Bell) -> None:
        self._hub, self._bell = hub, bell
        self._follower = Follower(hub, session)
        self._updates: Iterator[tuple[str, Update]] = iter(())
        self._has_more = True
        self._existed = self._is_lost = False
        self._count = 0
        self._ticket: Ticket | None = None  # until the log has its input
        self._tail: Tail | None = None

    def __aiter__(self) -> "Watch":
        return self

    async def __anext__(self) -> tuple[str, Update]:
        self._count += 1
        if self._count % _CHECKPOINT_EVERY == 0:
            await anyio.lowlevel.checkpoint()
        while (pair := next(self._updates, None)) is None:
            if not self._has_more:
                await self._check_ticket()
                await self._bell.wait()
            self._has_more = True  # until we know, in case the caller is cancelled meanwhile
            await self._read()
        if self._ticket:
            await self._check_ticket()
        return pair

    async def start(self, origin: Position | Ticket | None) -> None:
        """Finds a position or an input in the log, or else the start of the current turn."""
        if isinstance(origin, Position):
            self._watcher = Watcher(origin)
        else:
            self._ticket = origin
            self._watcher = await (self._find_input(origin) if origin else self._find_turn())
        await self._seek()
        await self._read()
        self._has_more = True

    async def _waiting_mail(self) -> tuple[list[Mail], bool]:
        """Returns the mail, and whether a turn is due. Any earlier mail is in the log by now."""
        read = partial(self._hub.mailbox.assignment, self._follower.session)
        asked = await self._follower.insist(self._bell, read)
        return [Mail.decode(text) for _, text in asked.mail], asked.due

    async def _find_turn(self) -> Watcher:
        from_snapshot = True
        while True:
            waiting, due = await self._waiting_mail()
            log = await self._follower.start(
                self._bell,
                lambda log, state: outline(log, Outline(state)),
                lambda state: from_snapshot,  # noqa: B023
            )
            if watcher := current_turn(log, waiting, due=due):
                return watcher
            from_snapshot = False

    async def _find_input(self, ticket: Ticket) -> Watcher:
        waiting, _ = await self._waiting_mail()
        return await self._follower.start(
            self._bell,
            partial(turn_of, ticket.key, waiting),
            lambda state: receipt(state, ticket.key) is None,
        )

    async def _check_ticket(self) -> None:
        """Raises if the ticket's input will never be in the log."""
        if (ticket := self._ticket) and (tail := self._tail):
            state, is_settled = self._watcher.state, tail.applied >= tail.posted
            if await receipt_for(self._hub, ticket, state, tail, is_settled=is_settled):
                self._ticket = None

    async def _seek(self) -> None:
        follower, watcher = self._follower, self._watcher
        self._is_lost = True
        try:
            await follower.start(self._bell, watcher.seek, watcher.can_start_from)
        except UsageError:  # The snapshot may be of a writer that came after the cursor's.
            await follower.start(self._bell, watcher.seek, lambda state: False)
        self._is_lost = False
        self._updates = watcher.tell(())

    async def _read(self) -> None:
        session = self._follower.session
        tail, events = await self._follower.read(self._bell)
        if self._existed and not tail.exists:
            raise SessionNotFound(f"Session {session!r:.80} was deleted while it was watched.")
        self._existed = tail.exists
        if events is None or self._is_lost:
            return await self._seek()
        self._updates, self._has_more, self._tail = self._watcher.tell(events), tail.more, tail
        if tail.exists and not tail.watched:
            with suppress(StoreError):
                await self._hub.call(self._hub.mailbox.watch, session)
                self._hub.signal(MAIL)
        return None

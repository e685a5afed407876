"""The methods of an open service. Each works in every process."""

import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from attrs import evolve

from turnfold.engine.errors import SessionBusy, SessionNotFound, TurnfoldError, UsageError
from turnfold.engine.policy.input import UserInput, fingerprint
from turnfold.engine.serving.mail import Mail, event_for, input_mail
from turnfold.engine.serving.watching import Position
from turnfold.engine.updates import Reply
from turnfold.options import Setup
from turnfold.service.hub import Hub
from turnfold.service.listing import (
    Page,
    SessionInfo,
    Status,
    check_filters,
    checked_metadata,
    page_of,
    place_of,
)
from turnfold.service.runs import Options, keywords_for
from turnfold.service.states import States
from turnfold.service.tickets import Ticket, not_found, receipt_for
from turnfold.service.watching import Watch
from turnfold.session import to_reply
from turnfold.stores.names import key_of
from turnfold.stores.serving import MAIL, Filter
from turnfold.tools.results import to_result
from turnfold.tools.schemas import output_shape


class SessionSetAside(TurnfoldError):
    """No worker takes this session, because it kept failing or killing them."""

    def __init__(self, session: str, reason: str) -> None:
        super().__init__(session, reason)
        self.session, self.reason = session, reason

    def __str__(self) -> str:
        return (
            f"Session {self.session!r:.80} is set aside: {self.reason}. "
            "resume() tries it again, and stop() ends its turn."
        )


class Service:
    """The sessions of one database."""

    def __init__(self, hub: Hub, options: Options | None) -> None:
        self._hub, self._options = hub, options
        self._states = States(hub)

    def __repr__(self) -> str:
        return f"<Service of {self._hub.store!r}>"

    async def submit(
        self,
        session: str,
        input: UserInput,
        *,
        key: str | None = None,
        steer: bool = False,
        metadata: Mapping[str, Any] | None = None,
    ) -> Ticket:
        """Adds input to a new or existing session. It is durable when this returns.

        The same `key` again adds nothing, so a call that raised can be repeated. `metadata` adds
        the names that the session lacks, and never changes a value.
        """
        key = secrets.token_hex(16) if key is None else key
        await self._post(session, input_mail(input, key, steer=steer), checked_metadata(metadata))
        return Ticket(session, key, fingerprint(input))

    async def reply(self, ticket: Ticket) -> Reply:
        """Waits for the reply to an input, or raises its turn's error, as `Session.send` does.

        The turn goes on whether or not anyone waits.
        """
        if not isinstance(ticket, Ticket):
            raise UsageError(f"reply() takes the Ticket that submit() gave, not {ticket!r:.80}")
        session, posted = ticket.session, None
        with self._states.following(session) as follower:
            while True:
                state, tail = await follower.next()
                # What was asked before this call, such as an approval, comes before its answer.
                posted = tail.posted if posted is None else posted
                is_settled = tail.applied >= posted
                found = await receipt_for(self._hub, ticket, state, tail, is_settled=is_settled)
                if found and found.outcome and (found.final or is_settled):
                    break
                if tail.reason:
                    raise SessionSetAside(session, tail.reason)
        setup = Setup(state.settings)
        if state.settings.output_schema and self._options is not None:
            kind = (await keywords_for(self._hub, self._options, session)).get("output")
            setup = evolve(setup, output=kind and output_shape(kind))
        return to_reply(found.outcome, setup)

    @asynccontextmanager
    async def watch(
        self, session: str | Ticket, *, after: str | None = None
    ) -> AsyncIterator[Watch]:
        """Gives a session's updates, each with a cursor, until the block ends.

        They begin `after` a cursor. With none, those of a ticket begin where its input enters the
        history, and those of a session's id with the current turn: the one that is under way or
        waits for a worker, or else the last. Leaving the block does nothing to the turn.
        """
        position = None if after is None else Position.parse(after)
        ticket = session if isinstance(session, Ticket) else None
        name = session.session if isinstance(session, Ticket) else session
        with self._hub.listening(key_of(name)) as bell:
            watch = Watch(self._hub, name, bell)
            await watch.start(position or ticket)
            yield watch

    async def stop(self, session: str) -> None:
        """Ends the session's turn for good. It comes after all that was submitted before."""
        await self._post(session, Mail("stop"))

    async def resume(self, session: str) -> None:
        """Has a turn that failed or was interrupted go on, or a session that was set aside."""
        await self._post(session, Mail("resume"))

    async def approve(self, session: str, key: str) -> None:
        """Allows a call that waits for approval, and lets the turn go on."""
        await self._answer(session, Mail("approve", key))

    async def deny(self, session: str, key: str, reason: str = "") -> None:
        """Refuses a waiting call, and lets the turn go on. The model is told `reason`."""
        await self._answer(session, Mail("deny", key, reason=str(reason)))

    async def supply(self, session: str, key: str, result: object) -> None:
        """Gives a call its result, and lets the turn go on."""
        await self._answer(session, Mail("supply", key, result=to_result(result)))

    async def delete(self, session: str) -> None:
        """Removes a session with its mail and metadata. A running one is closed first."""
        hub, has_asked = self._hub, False
        with hub.listening(key_of(session)) as bell:
            while True:
                try:
                    await hub.call(hub.store.delete, session)
                    break
                except SessionNotFound:
                    if has_asked:
                        break
                    raise
                except SessionBusy:
                    if not has_asked and not await self._is_served(session):
                        await hub.call(hub.store.delete, session)  # unless it has just been closed
                        break
                if not has_asked:
                    has_asked = True
                    with suppress(SessionNotFound):
                        await self._post(session, Mail("delete"))
                with anyio.move_on_after(0.1):
                    await bell.wait()
        self._states.forget(session)
        hub.signal(key_of(session))

    async def sessions(
        self,
        *,
        where: Mapping[str, Any] | None = None,
        status: Status | None = None,
        active_after: float | None = None,
        min_tokens: int | None = None,
        min_cost: float | None = None,
        limit: int = 50,
        after: str | None = None,
    ) -> Page:
        """Returns a page of the sessions whose metadata has `where`, newest activity first.

        `after` is the `next` of the page before.
        """
        numbers = {"active_after": active_after, "min_tokens": min_tokens, "min_cost": min_cost}
        check_filters(status, limit, **numbers)
        below = None if after is None else place_of(after)
        metadata = checked_metadata(where, "where")
        wanted = Filter(None, metadata, status, active_after, below, min_tokens, min_cost)
        return await self._page(wanted, limit)

    async def info(self, session: str) -> SessionInfo | None:
        """Returns what the index says of one session, or `None` if there is no such session."""
        key_of(session)
        return next(iter(await self._page(Filter(session), 1)), None)

    async def set_metadata(self, session: str, metadata: Mapping[str, Any]) -> None:
        """Sets these names of a session's metadata, and leaves the others."""
        if not await self._hub.call(self._hub.index.label, session, checked_metadata(metadata)):
            raise not_found(session)

    async def _page(self, wanted: Filter, limit: int) -> Page:
        def read() -> Page:
            self._hub.index.refresh(wanted.session)
            return page_of(self._hub.index.page(wanted, limit + 1), limit)

        return await self._hub.call(read)

    async def _is_served(self, session: str) -> bool:
        return await self._hub.call(self._hub.mailbox.is_claimed, session)

    async def _answer(self, session: str, mail: Mail) -> None:
        with self._states.following(session) as follower:
            state, tail = await follower.next()
        if not tail.exists:
            raise not_found(session)
        event_for(state, mail)
        await self._post(session, mail)

    async def _post(self, session: str, mail: Mail, metadata: Mapping[str, Any] = {}) -> None:
        try:
            reason = await self._hub.call(
                self._hub.mailbox.post,
                session,
                mail.encode(),
                key=mail.key if mail.kind == "input" else None,
                metadata=metadata,
                revive=mail.kind in ("stop", "resume", "delete"),
            )
        finally:
            self._hub.signal(MAIL)
        if reason:
            raise SessionSetAside(session, reason)

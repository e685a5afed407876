"""A run: the sessions that log one program's requests, and the calls that its tools may claim.

All of it lives on its background `loop`. Other threads only read `offers`.
"""

import asyncio
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from contextvars import Context
from itertools import count

from attrs import evolve, frozen

from turnfold.driver.logs import logger
from turnfold.embed import background
from turnfold.embed.recording import Recording
from turnfold.embed.sessions import EmbeddedSession
from turnfold.embed.tools.known import GUARDED, is_harmless
from turnfold.engine import embedding
from turnfold.engine.embedding import Request
from turnfold.engine.errors import SessionClosed, SessionNotFound, UsageError
from turnfold.engine.history.items import Item
from turnfold.engine.inspection.answers import Answer, answers
from turnfold.engine.log.codec import decode_log
from turnfold.engine.results import Result
from turnfold.engine.state import Call
from turnfold.stores import Store
from turnfold.transports.replay import ReplayMismatch

SIDE = re.compile(r"\.side-\d+$")
"""How the id of a run's further session ends."""


@frozen(eq=False)
class Offer:
    """A call that the host has been given, and that no guarded tool has claimed yet."""

    call: Call
    session_id: str
    within: str | None
    asker: Context
    """The context of the code that asked for its response."""
    has_raised: bool = False
    """Whether its tool has, so that it is on offer only to a framework that retries tools."""


class Run:
    """Answers requests from the log for as long as it can, and places the rest in sessions."""

    def __init__(
        self,
        run_id: str,
        store: Store,
        *,
        offline: bool,
        repeatable: Collection[str],
        normalize: Callable[[Item], Item],
        patience: float,
    ) -> None:
        self.id, self.offline = run_id, offline
        self.loop = background.least_busy()
        self.offers: tuple[Offer, ...] = ()
        self.sessions: dict[str, EmbeddedSession] = {}
        self._store, self._repeatable = store, repeatable
        self._normalize, self._patience = normalize, patience
        self._recording = Recording((), normalize)
        self._session_of: dict[Answer, str] = {}
        self._opened: list[EmbeddedSession] = []
        self._adding, self._recalled = asyncio.Lock(), asyncio.Event()
        self._error: Exception | None = None
        self._is_closed = False
        self._warned_of: set[str] = set()

    async def open(self) -> None:
        """Takes ownership of the run's sessions, unless it is offline, and reads their logs."""
        if not self.offline:
            main = await self._open_session(self.id)
            is_new = not main.state.seq
            main.begin()
            self.sessions[self.id] = main
            if is_new:
                return
        for name in await asyncio.to_thread(self._read_logs):
            if not self.offline:
                self.sessions[name] = await self._open_side(name)

    async def close(self, *, succeeded: bool) -> None:
        """Finishes the logs. Raises the run's first error, which a framework may have swallowed."""
        with suppress(Exception):
            self.check()  # which notes a store's failure
        self._is_closed = True
        self._recalled.set()
        async with self._adding:
            closings = [session.close() for session in self._opened]
        for outcome in await asyncio.gather(*closings, return_exceptions=True):
            if isinstance(outcome, Exception):
                self.fail(outcome)
        if self.offline and succeeded and self._recording.owes(None):
            self.fail(ReplayMismatch("the log holds a request that this run never made"))
        if self._error:
            raise self._error

    def fail(self, error: Exception) -> Exception:
        """Stops the run from making another request or running another tool. Returns `error`."""
        self._error = self._error or error
        return error

    def check(self) -> None:
        """Raises if the run has failed or ended."""
        if self._is_closed:
            raise SessionClosed(f"run {self.id!r} has ended: wait for its work inside its block")
        for session in self.sessions.values():
            try:
                session.check()
            except Exception as error:
                self.fail(error)
        if self._error:
            raise self._error

    def require_online(self, request: str) -> None:
        """Refuses, in an offline run, a request that no log holds. Any thread may call this."""
        if self.offline:
            raise self.fail(ReplayMismatch(f"an offline run has no answer to {request}"))

    async def recall(self, request: Request, asker: Context) -> Answer | None:
        """Returns the logged answer to a request, or `None` if it is to go to the provider.

        None goes there while the log has responses that nobody has asked for. It may come from a
        branch of the program that is ahead of the others, so it waits for them to catch up.
        """
        self.check()
        recording = self._recording
        if not (self.offline or recording.owes(request.within)):
            return None
        if answer := recording.take(request, finished=True):
            self._replay(answer, asker)
            return answer
        with suppress(TimeoutError):
            while recording.owes(request.within) and not self.offline:
                await asyncio.wait_for(self._recalled.wait(), self._patience)
                self.check()
        if not (self.offline or recording.owes(request.within)):
            return None
        # The program went on without this response the last time, or else it has changed.
        answer = recording.take(request, finished=False)
        if answer is None or (self.offline and not answer.failure):
            raise self.fail(recording.mismatch(request))
        return answer if answer.failure else None

    async def session_for(self, request: Request) -> EmbeddedSession:
        """Returns a session that is free for the request, which must be submitted at once."""
        states = {name: session.state for name, session in self.sessions.items()}
        if (name := embedding.choose(states, request, GUARDED)) is None:
            name = await asyncio.shield(asyncio.create_task(self._add_session()))
            self.sessions[name] = next(each for each in self._opened if each.session_id == name)
        session = self.sessions[name]
        calls = {call.key: call for call in session.state.conversation.calls}
        self.offers = tuple(
            offer
            for offer in self.offers
            if offer.call.key not in calls
            or (calls[offer.call.key].result and not offer.has_raised)
        )
        return session

    def offer_calls(self, session: EmbeddedSession, request: Request, asker: Context) -> None:
        """Lets guarded tools claim the calls of the response that a session has just finished."""
        calls = session.state.conversation.calls
        self._offer(calls, session.session_id, request, asker)
        for name in self._unguarded(calls, request) - self._warned_of:
            self._warned_of.add(name)
            logger.warning("run %r cannot be run again: %s", self.id, _no_guard([name]))

    def withdraw(self, offer: Offer) -> None:
        """Notes that a call has been claimed."""
        self.offers = tuple(other for other in self.offers if other is not offer)

    def offer_again(self, offer: Offer, result: Result) -> None:
        """Keeps a call on offer if its tool raised, with that result."""
        if result.is_error:
            call = evolve(offer.call, result=result)
            self.offers = (*self.offers, evolve(offer, call=call, has_raised=True))

    def _replay(self, answer: Answer, asker: Context) -> None:
        if answer.pruned:
            raise self.fail(UsageError(f"run {self.id!r} was pruned, so its responses are gone"))
        if names := self._unguarded(answer.calls, answer.request):
            raise self.fail(UsageError(f"cannot run {self.id!r} again: {_no_guard(sorted(names))}"))
        self._offer(answer.calls, self._session_of[answer], answer.request, asker)
        self._recalled.set()
        self._recalled = asyncio.Event()

    def _offer(
        self, calls: Sequence[Call], session_id: str, request: Request, asker: Context
    ) -> None:
        guarded = (call for call in calls if call.name in GUARDED)
        offers = (Offer(call, session_id, request.within, asker) for call in guarded)
        self.offers = (*self.offers, *offers)

    def _unguarded(self, calls: Sequence[Call], request: Request) -> set[str]:
        return {
            call.name
            for call in calls
            if not (call.name in GUARDED or call.name in self._repeatable)
            and not is_harmless(call.request, request.settings.fields)
        }

    def _names(self) -> Iterator[str]:
        yield self.id
        yield from (f"{self.id}.side-{number}" for number in count(1))

    def _read_logs(self) -> list[str]:
        """Reads what the run's sessions were answered, and returns the ids of the side ones."""
        found = []
        for name in self._names():
            try:
                log = decode_log(self._store.read(name), name)
                self._session_of |= dict.fromkeys(answers(log), name)
            except SessionNotFound:
                if name == self.id:
                    raise
                break
            found.append(name)
        self._recording = Recording(self._session_of, self._normalize)
        return found[1:]

    async def _add_session(self) -> str:
        # One at a time and durably, since a later run looks no further than the first gap.
        async with self._adding:
            self.check()
            await self.sessions[self.id].commit()
            session = await self._open_side(f"{self.id}.side-{len(self._opened)}")
            await session.sync()
            return session.session_id

    async def _open_side(self, name: str) -> EmbeddedSession:
        uid = self.sessions[self.id].state.conversation.uid + name.removeprefix(self.id)
        session = await self._open_session(name)
        if session.state.seq and session.state.conversation.uid != uid:
            raise self.fail(UsageError(f"session {name!r} is left from another run: delete it"))
        session.begin(uid)
        return session

    async def _open_session(self, name: str) -> EmbeddedSession:
        session = EmbeddedSession(name, self._store)
        await session.open()
        self._opened.append(session)
        return session


def _no_guard(names: Sequence[str]) -> str:
    return (
        f"the model called {', '.join(map(repr, names))}, which would run a second time. Put "
        f"@embed.once on it, or if it is harmless pass repeatable={list(names)!r} to embed.run"
    )

"""One request of the host's, as the background loop sees it."""

from contextvars import ContextVar, copy_context
from typing import Literal

from attrs import frozen

from turnfold.driver.logs import logger
from turnfold.embed import background
from turnfold.embed.runs import Run
from turnfold.embed.sessions import EmbeddedSession, Pool
from turnfold.engine import embedding
from turnfold.engine.close import Close
from turnfold.engine.embedding import Request
from turnfold.engine.events import Cancelled, Closed, Event
from turnfold.engine.inspection.answers import Answer
from turnfold.engine.policy import embedded
from turnfold.engine.results import Failure
from turnfold.engine.state import Conversation, State

_latest: ContextVar[object] = ContextVar("turnfold_request")
"""Marks a task's latest request, so that its tools can tell their calls from another task's."""


@frozen
class Post:
    """The host is to post the request."""

    attempt: int
    text: str | None
    """The body, if it is not the one that the host wrote."""
    target: int
    """The number of the fallback to post it to, from 1, or 0 for the host's own provider."""


@frozen
class Over:
    """The response is whole and stored, or else the request has failed for good."""

    failure: Failure | None


Progress = Literal["hold", "show", "retry"]


class Exchange:
    """Gives a request to a session, and turns what that decides into orders for the host's side."""

    def __init__(self, request: Request, run: Run | None, pool: Pool) -> None:
        self._request = request
        self._run, self._pool = run, pool
        self.loop = run.loop if run else background.OUTSIDE_RUNS
        self._session: EmbeddedSession | None = None
        self._in_flight = False
        _latest.set(object())
        self._asker = copy_context()

    async def begin(self) -> Answer | Post | Over:
        """Returns the answer that the log has for the request, or else the first order."""
        if self._run is None:
            self._session = session = await self._pool.take()
        elif answer := await self._run.recall(self._request, self._asker):
            return answer
        else:
            self._session = session = await self._run.session_for(self._request)
        self._in_flight = True
        for event in embedding.events_for(session.state, self._request):
            session.submit(event)
        return await self.next_order()

    async def next_order(self) -> Post | Over:
        """Waits until the request is due to be posted again, or is over."""
        assert self._session
        if (send := await self._session.next_request()) is None:
            return Over(self._session.state.turn.failure)
        state = self._session.state
        is_mended = state.history != self._request.history
        if is_mended:
            self._warn_of_changes(state)
        text = send.text if is_mended or state.target else None
        return Post(send.intent.attempt, text, state.target)

    async def report(self, attempt: int, *facts: Event) -> Progress | Over:
        """Takes in what came of an attempt, and says what to do with the bytes so far."""
        assert self._session
        session = self._session
        for fact in facts:
            session.submit(fact)
        session.check()
        state = session.state
        if state.turn.status == "running":
            if state.draft and state.connection.attempt == attempt:
                return "show" if embedded.is_shown(state) else "hold"
            return "retry"
        if state.connection.hears(attempt):  # so that the session is free for the next request
            session.submit(Closed(attempt, Close(1000)))
        self._release()
        if self._run:
            self._run.offer_calls(session, self._request, self._asker)
            await session.commit()
        return Over(state.turn.failure)

    def note(self, fact: Event) -> None:
        """Logs frames that came after the response's end."""
        if self._session and self._run:
            self._session.submit(fact)

    def end(self) -> None:
        """Notes that the host has given the request up, unless it is over."""
        if self._session and self._in_flight:
            self._session.submit(Cancelled())
            self._release()

    def _release(self) -> None:
        self._in_flight = False
        if self._session and self._run is None:
            self._pool.give_back(self._session)

    def _warn_of_changes(self, state: State) -> None:
        asked = self._request
        repair = embedded.repaired(
            State(settings=asked.settings, conversation=Conversation(history=asked.history))
        )
        changes = [*map(str, repair.changes if repair else ())]
        changes += (f"left out {each}" for each in state.turn.set_aside)
        said = "; ".join(changes) or "put the roles in the order that the provider demands"
        logger.warning("mended the history of a request to %r: %s", asked.settings.model, said)

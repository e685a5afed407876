"""The driver of a session, which joins the loop to a journal, links, tools and callers."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import TypeAlias

import anyio
from anyio.abc import TaskGroup

from turnfold.driver.backends import ToolTasks
from turnfold.driver.deltas import LARGEST_BATCH, HeldFrames
from turnfold.driver.hooks import HookRunner
from turnfold.driver.journal import Journal
from turnfold.driver.links import Links, Transports
from turnfold.driver.listeners import Listener, notify
from turnfold.driver.logs import log_event, logger
from turnfold.driver.loop import Driver
from turnfold.driver.readers import Reader
from turnfold.driver.tools.runner import ToolRunner, enclosing_keys
from turnfold.engine import decisions, reducer
from turnfold.engine.commands import (
    Action,
    CheckCall,
    Consult,
    Dial,
    HangUp,
    RunTool,
    Send,
    StopTool,
)
from turnfold.engine.dialects import dialect_named
from turnfold.engine.errors import UsageError
from turnfold.engine.events import (
    Cancelled,
    Consulted,
    Event,
    InputAdded,
    Opened,
    Received,
    RequestSent,
    StopAsked,
)
from turnfold.engine.state import Question, State
from turnfold.engine.transitions.frames import deltas_in
from turnfold.engine.updates import TextDelta, Update
from turnfold.options import Setup
from turnfold.transports.secrets.fields import restore

Entry: TypeAlias = tuple[str, tuple[Event, State] | None]
"""An event's record. The event and its state take more memory, and are kept only for listeners."""

_SIGNS_OF_LIFE = 10
"""The most empty batches that are logged within one `idle_timeout`."""


class SessionDriver(Driver[State]):
    """Runs a session. `setup` and `transports` depend on the log, and are set once it is loaded."""

    _advance = staticmethod(reducer.advance)
    _decide = staticmethod(decisions.decide)

    _holds_deltas = True

    setup: Setup
    transports: Sequence[Transports] = ()
    """Those of the session's own provider, and then of each fallback."""
    session: object
    """What the step hook is given."""

    def __init__(self, session_id: str, journal: Journal, *, reproducible: bool) -> None:
        super().__init__(session_id, reproducible=reproducible)
        self.session_id = session_id
        self.listeners: list[Listener] = []
        self._journal = journal
        self._readers: list[Reader] = []
        self._quiet_since = 0.0
        self._dialled = 0
        self._held: HeldFrames | None = None
        self._context = copy_context()  # in which tools and listeners run

    @property
    def latest_state(self) -> State:
        """The state with every delta that has been shown."""
        return held.state_after() if (held := self._held) else self.state

    @contextmanager
    def follow_turn(
        self, event: Event, *, keep_updates: bool, input_seq: int | None = None
    ) -> Iterator[Reader]:
        """Submits `event`, and gives a reader of the turn that it starts or joins.

        `input_seq` names an earlier input whose reply is wanted. The turn is cancelled when its
        last reader leaves.
        """
        self.catch_up()
        state, callers = self.state, enclosing_keys()
        if any(map(state.conversation.calls.get, callers)):
            raise UsageError("a tool cannot wait for its own session's turn: return a result")
        if self._hooks.is_caller:
            raise UsageError("before_step cannot wait for its own session's turn")
        if isinstance(event, InputAdded):
            queued = state.seq + 1 if state.turn.status == "running" else None
        else:
            queued = next((e.seq for e in state.conversation.inbox if e.seq == input_seq), None)
        reader = Reader(state.seq + 1, queued=queued, keep_updates=keep_updates)
        if state.draft and state.draft.said and state.draft.purpose in ("answer", "successor"):
            reader.receive(state.seq + 1, [TextDelta(state.draft.text)])  # what it has missed
        for other in self._readers:
            other.alone = reader.alone = False
        self._readers.append(reader)
        self._use_oldest_callers_context()
        try:
            self.submit(event)
            yield reader
        finally:
            self._readers.remove(reader)
            reader.end(UsageError("this stream's block has ended"))
            self._use_oldest_callers_context()
            if self.state.turn.status == "running":
                self.cancel_unless_awaited()
            if self.state.turn.status != "running":
                self._tools.cancel_check()

    async def stop_unless_shared(self, reader: Reader) -> None:
        """Stops the turn that `reader` is leaving, unless it is another caller's too."""
        if reader.outcome is None:
            unwanted = all(other is reader or other.outcome is not None for other in self._readers)
        else:  # the turn may have paused or failed while its caller was still reading
            unwanted = reader.alone and not isinstance(reader.outcome, Exception)
        if unwanted and self.state.turn.unfinished:
            await self.commit(StopAsked())

    @property
    def has_running_tools(self) -> bool:
        """Whether any tool has begun, and not yet ended."""
        return self._tools.is_running

    def unwritten(self) -> tuple[int, list[str]] | None:
        """Returns the next record's number and the records from there, if nothing awaits them."""
        is_writing = self._last_stored + len(self._unwritten) != self.state.seq
        if is_writing or self._outbox or self._failure or self._stopping or not self._unwritten:
            return None
        first = self._journal.record_number(self._last_stored + 1)
        return first, [record for record, _ in self._unwritten]

    def cancel_unless_awaited(self) -> None:
        """Cancels the turn or warm-up, unless a caller is still waiting for a reply."""
        if all(reader.outcome is not None for reader in self._readers):
            self.submit(Cancelled())

    def _use_oldest_callers_context(self) -> None:
        for reader in self._readers:
            if reader.outcome is None:
                self._context = reader.context
                return

    async def _load(self, link_tasks: TaskGroup, tool_tasks: ToolTasks) -> State:
        self._links = Links(
            link_tasks, self.submit, self._receive, self.fail, lambda: self.setup.scrubber
        )
        self._tools = ToolRunner(self.session_id, tool_tasks, link_tasks, self.submit, self.stop)
        self._hooks = HookRunner(link_tasks, self.submit, self._abort)
        return await self._journal.load()

    async def _receive(self, attempt: int, frames: Sequence[str]) -> None:
        now, patience = self._now(), self.state.settings.idle_timeout or math.inf
        if not frames and now - self._quiet_since < patience / _SIGNS_OF_LIFE:
            return
        self._quiet_since = now
        if not self._show_deltas(attempt, frames, now):
            self.submit(Received(attempt, tuple(frames)))
        if self._journal.is_behind():
            # Let frames queue in the network, but not for so long that the server seems silent.
            with anyio.move_on_after((self._wake_at - self._now()) / 2):
                await self._flush()

    def _show_deltas(self, attempt: int, frames: Sequence[str], now: float) -> bool:
        """Publishes what a few frames say and holds them back, if they are no more than deltas."""
        state = self.state
        if self._outbox or self._failure or not 0 < sum(map(len, frames)) <= LARGEST_BATCH:
            return False
        if not (self._holds_deltas and state.connection.hears(attempt)):
            return False
        if (updates := deltas_in(state, frames, dialect_named(state.settings.dialect))) is None:
            return False
        for reader in self._readers:
            reader.receive(state.seq + 1, updates)
        if self._held is None:
            self._held = HeldFrames(state)
            self._schedule_work(now)
        if not self._held.add(frames, now):
            self.catch_up()
        return True

    def catch_up(self) -> None:
        """Makes an event of any frames that were held back."""
        if held := self._held:
            self._held = None
            self._take(held.event(), held.at, published=True)

    def _prepare(self, action: Action) -> Event | None:
        match action:
            case RunTool(call=call):
                self._tools.expect(call.key)
            case StopTool(intent):
                self._tools.withdraw(intent.key)
            case Dial(intent) if self._links.take_as_open(self.transports[intent.target], intent):
                return Opened(intent.attempt)  # so that the request joins this append
        return None

    def _must_watch_ownership(self) -> bool:
        return self._tools.is_running and self._journal.can_lose_ownership()

    async def _check_ownership(self) -> None:
        await self._journal.check_ownership()

    def _wind_down(self) -> bool:
        self._tools.close()
        return self._tools.has_threads

    def _perform(self, action: Action) -> None:
        match action:
            case Send(RequestSent(attempt), text):
                self._quiet_since = self._now()
                self._links.send(attempt, restore(text, self.setup.secrets_for(self._dialled)))
            case Send(steer, text):
                self._links.send(steer.attempt, text)
            case CheckCall(call=call):
                self._context.run(self._tools.check, self.setup.tools.get(call.name), call)
            case RunTool(call=call):
                self._context.run(self._tools.start, self.setup.tools[call.name], call)
            case StopTool(intent):
                self._tools.stop(intent.key)
            case Dial(intent):
                self._dialled = intent.target
                self._links.dial(self.transports[intent.target], intent)
            case HangUp():
                self._links.hang_up()
            case Consult() if (question := self.state.turn.question) and not question.answered:
                self._consult(question)

    def _consult(self, question: Question) -> None:
        hook, response = self.setup.hook, self.state.turn.response
        if question.about == "step" and hook:
            self._context.run(self._hooks.start, partial(hook, self.session), question.seq)
            return
        objection = None
        try:
            if question.about == "reply" and response:
                self.setup.parse_reply(response.text)
        except ValueError as error:
            objection = str(error)
        except Exception as error:  # a fault in one of the type's validators
            self._abort(error)
            return
        self.submit(Consulted(question.seq, objection))

    def _publish(self, seq: int, updates: Sequence[Update]) -> None:
        if not (question := self.state.turn.question) or question.answered:
            self._hooks.cancel()
        for reader in self._readers:
            reader.receive(seq, updates)
        self._use_oldest_callers_context()

    def _abort(self, error: Exception) -> None:
        for reader in self._readers:
            reader.end(error)

    def _entry(self, event: Event, state: State) -> Entry:
        has_audience = self.listeners or logger.isEnabledFor(logging.INFO)
        return self._journal.record(event), (event, state) if has_audience else None

    async def _append(self, entries: Sequence[Entry], state: State, *, sync: bool) -> None:
        await self._journal.append([record for record, _ in entries], state, sync=sync)
        self._announce(entries)

    async def _close(self, entries: Sequence[Entry], *, sync: bool) -> None:
        self._tools.release()
        try:
            await self._journal.close([record for record, _ in entries], self.state, sync=sync)
            self._announce(entries)
        finally:
            # After a failed append, no event tells the listeners that the session is over.
            for listener in self.listeners:
                if release := getattr(listener, "release", None):
                    self._notify(release, self.state)
            for transports in self.transports:
                await transports.aclose()

    def _announce(self, entries: Sequence[Entry]) -> None:
        """Tells `logging` and the listeners about events that are now stored."""
        stored = [pair for _, pair in entries if pair]
        if logger.isEnabledFor(logging.INFO):
            for event, state in stored:
                log_event(self.session_id, event, state)
        for listener in tuple(self.listeners):
            for event, state in stored:
                self._notify(listener, event, state)

    def _notify(self, callback: Callable[..., object], *arguments: object) -> None:
        notify(f"session {self.session_id!r}: a listener", self._context.run, callback, *arguments)

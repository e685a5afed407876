"""What the protocols have in common: the order of a turn's parts, and what a browser may be told.

A step is one response and its calls. It is open, and can be taken back, until the response has
finished. Its text and reasoning are parts, of which at most one is open at a time.
"""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Container, Iterable, Iterator
from typing import Any, ClassVar, Literal, TypeAlias

from turnfold.engine.errors import TurnfoldError
from turnfold.engine.events import CallDenied
from turnfold.engine.results import Failure
from turnfold.engine.state.calls import Call
from turnfold.engine.transitions.calls import result_of
from turnfold.engine.updates import (
    CallFinished,
    CallProgress,
    CallStarted,
    CompactionFinished,
    CompactionStarted,
    ConnectionChanged,
    Discard,
    ProviderChanged,
    ReasoningDelta,
    Reply,
    ResponseFinished,
    TextDelta,
    TurnFinished,
    Update,
)
from turnfold.errors import TurnFailed

Json: TypeAlias = dict[str, Any]
Events: TypeAlias = Iterable[Json]
Part: TypeAlias = Literal["text", "reasoning"]
Updates: TypeAlias = AsyncIterable[Update] | AsyncIterable[tuple[str, Update]]

SSE_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
}

_DENIAL = result_of(CallDenied("")).text
_FAILURES = {
    "provider": "The model's provider refused the request.",
    "connection": "The model could not be reached.",
    "retries": "The model is not available at the moment.",
    "steps": "The answer took too many steps.",
    "budget": "The answer used up its budget.",
    "internal": "The answer could not be finished.",
}

logger = logging.getLogger("turnfold")


class BaseEncoder(ABC):
    """Turns the updates of one turn into a protocol's events."""

    _TRAILER: ClassVar[tuple[str, ...]] = ()

    def __init__(self, reveal_errors: bool) -> None:
        self.finished = False
        """Whether the turn has ended. Later updates give no events."""
        self._reveal_errors = reveal_errors
        self._step_is_open = False
        self._part: Part | None = None
        self._announced: set[str] = set()

    @abstractmethod
    def start(self) -> list[Json]:
        """Returns the events that come before any update's."""

    def encode(self, update: Update) -> list[Json]:
        """Returns the events for an update."""
        return [] if self.finished else list(self._of_update(update))

    def fail(self, error: Exception) -> list[Json]:
        """Returns the events that end the turn with an error that its stream raised."""
        if isinstance(error, TurnFailed):
            return self.encode(TurnFinished(error.failure))
        return [] if self.finished else list(self._end(error))

    async def events(
        self, updates: Updates, *, answered: Container[str] = ()
    ) -> AsyncIterator[Json]:
        """Yields all the events of a `Stream` or a `Watch`, which is read to the turn's end.

        `answered` has the keys of calls whose answers are on their way. A pause for one is no end.
        """
        for event in self.start():
            yield event
        source = aiter(updates)
        while not self.finished:
            try:
                update = await anext(source)
            except StopAsyncIteration:
                events = self.fail(EOFError("the updates ended before the turn did"))
            except TurnfoldError as error:
                if not isinstance(error, TurnFailed):  # which the session has logged
                    logger.warning("A front end's stream ended with %s", type(error).__name__)
                events = self.fail(error)
            else:
                update = update[1] if isinstance(update, tuple) else update
                events = [] if _waits_for(update, answered) else self.encode(update)
            for event in events:
                yield event

    async def sse(self, updates: Updates, *, answered: Container[str] = ()) -> AsyncIterator[str]:
        """Yields `events` as the body of a response: server-sent events, in ASCII."""
        async for event in self.events(updates, answered=answered):
            yield f"data: {json.dumps(event, separators=(',', ':'))}\n\n"
        for line in self._TRAILER:
            yield line

    def _of_update(self, update: Update) -> Iterator[Json]:
        match update:
            case TextDelta(text) | ReasoningDelta(text) if text:
                part: Part = "text" if isinstance(update, TextDelta) else "reasoning"
                if part != self._part:
                    yield from self._close_part()
                    yield from self._open_step()
                    self._part = part
                    yield from self._part_started(part)
                yield from self._delta(part, text)
            case Discard():
                yield from self._discard()
            case ResponseFinished():
                yield from self._close_part()
                yield from self._open_step()
                self._step_is_open = False
            case CallStarted(call):
                yield from self._announce(call)
            case CallProgress(call, text):
                yield from self._announce(call)
                yield from self._progress(call, text)
            case CallFinished(call):
                yield from self._announce(call)
                yield from self._result(call)
            case ConnectionChanged(connection) if connection.status == "reconnecting":
                yield self._notice({"kind": "retrying"})
            case CompactionStarted():
                yield self._notice({"kind": "compacting"})
            case CompactionFinished(summarised):
                yield self._notice({"kind": "compacted", "summarised": summarised})
            case ProviderChanged(model):
                yield self._notice({"kind": "provider-changed", "model": model})
            case TurnFinished(outcome):
                yield from self._end(outcome)

    def _open_step(self) -> Iterator[Json]:
        if not self._step_is_open:
            self._step_is_open = True
            yield from self._step_started()

    def _close_part(self) -> Iterator[Json]:
        part, self._part = self._part, None
        if part:
            yield from self._part_ended(part)

    def _discard(self) -> Iterator[Json]:
        yield from self._close_part()
        if self._step_is_open:
            yield from self._step_reset()

    def _announce(self, call: Call) -> Iterator[Json]:
        if call.key not in self._announced:
            self._announced.add(call.key)
            yield from self._call(call)

    def _end(self, outcome: Reply | Failure | Exception) -> Iterator[Json]:
        self.finished = True
        yield from self._discard()  # A response that has not finished is not in the history.
        if isinstance(outcome, Reply):
            for call in outcome.pending:
                yield from self._announce(call)
            yield from self._replied(outcome)
        else:
            kind = outcome.kind if isinstance(outcome, Failure) else "internal"
            yield from self._failed(kind, str(outcome) if self._reveal_errors else _FAILURES[kind])

    def _result_text(self, call: Call) -> str:
        """Returns a call's result. An error is put in general words, since it may hold anything."""
        assert call.result
        if self._reveal_errors or not call.result.is_error:
            return call.result.text
        if denial(call) is not None:
            return "The call was denied."
        if call.crashes or call.skip_reason == "unknown":
            return "The call was cut off, and its outcome is unknown."
        return "The call did not run." if call.started_at is None else "The call ended in an error."

    @abstractmethod
    def _step_started(self) -> Events: ...
    @abstractmethod
    def _step_reset(self) -> Events: ...
    @abstractmethod
    def _part_started(self, part: Part) -> Events: ...
    @abstractmethod
    def _delta(self, part: Part, text: str) -> Events: ...
    @abstractmethod
    def _part_ended(self, part: Part) -> Events: ...
    @abstractmethod
    def _call(self, call: Call) -> Events: ...
    @abstractmethod
    def _progress(self, call: Call, text: str) -> Events: ...
    @abstractmethod
    def _result(self, call: Call) -> Events: ...
    @abstractmethod
    def _notice(self, notice: Json) -> Json: ...
    @abstractmethod
    def _replied(self, reply: Reply) -> Events: ...
    @abstractmethod
    def _failed(self, kind: str, message: str) -> Events: ...


def _waits_for(update: Update, keys: Container[str]) -> bool:
    outcome = update.outcome if isinstance(update, TurnFinished) else None
    return isinstance(outcome, Reply) and any(call.key in keys for call in outcome.pending)


def denial(call: Call) -> str | None:
    """Returns the reason for which the host denied a call, or `None` if it did not."""
    result = call.result
    if result and result.is_error and call.started_at is None and result.text.startswith(_DENIAL):
        return result.text.removeprefix(_DENIAL).strip()
    return None

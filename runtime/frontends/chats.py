"""A session as its user saw it, read from the log. Compaction takes nothing from this view."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import anyio.to_thread
from attrs import Factory, define, frozen

from turnfold.engine.dialects import dialect_named
from turnfold.engine.errors import SessionNotFound
from turnfold.engine.events import Event, Imported, InputAdded
from turnfold.engine.history.messages import Attachment, Message, TextPart
from turnfold.engine.policy.outcomes import outcome
from turnfold.engine.results import Failure, Response, Result, ToolCall
from turnfold.engine.serving.watching import Position, Watcher
from turnfold.engine.state.calls import Call
from turnfold.engine.updates import (
    CallFinished,
    CallStarted,
    Discard,
    ReasoningDelta,
    Reply,
    ResponseFinished,
    TextDelta,
    TurnFinished,
    Update,
)
from turnfold.replay.reading import StoreLike, read_log

_LASTING = (TextDelta, ReasoningDelta, Discard, ResponseFinished, CallStarted, CallFinished)


@define
class Turn:
    """An input, and all that followed until the next one entered the history."""

    key: str
    """The input's key, or a name made for it. The ids of the turn's messages begin with it."""
    input: Sequence[TextPart | Attachment] = ()
    updates: list[Update] = Factory(list)
    """What an encoder needs to show it again, without its ending."""
    outcome: Reply | Failure | None = None
    """How it ended, unless it has not, or the next input joined it."""

    def replay(self) -> Iterator[Update]:
        """Yields its updates, with neighbouring deltas joined, and then any ending."""
        for kind, run in groupby(self.updates, type):
            if kind is TextDelta or kind is ReasoningDelta:
                yield kind("".join(getattr(delta, "text") for delta in run))  # noqa: B009
            else:
                yield from run
        if self.outcome:
            yield TurnFinished(self.outcome)


@frozen
class Chat:
    """A session's turns up to one moment."""

    turns: Sequence[Turn]
    cursor: str
    """Where `service.watch` goes on from that moment."""

    @property
    def running(self) -> bool:
        """Whether the last turn has more to come."""
        return bool(self.turns) and self.turns[-1].outcome is None


async def read_chat(store: StoreLike, session: str) -> Chat:
    """Reads a session's chat in a thread. One that has no log yet has no turns."""
    try:
        return await anyio.to_thread.run_sync(lambda: chat_of(read_log(store, session)))
    except SessionNotFound:
        return chat_of(())


def chat_of(log: Iterable[Event]) -> Chat:
    """Returns the chat that a whole log holds."""
    watcher = Watcher(Position())
    turns: list[Turn] = []
    waiting: dict[int, Turn] = {}
    for event in log:
        number = watcher.state.turn.number
        updates = [update for _, update in watcher.tell([event])]
        state = watcher.state
        if turns and state.turn.number == number and state.turn.status == "running":
            turns[-1].outcome = None  # A pause or a failure that the turn got past is not shown.
        for update in updates if turns else ():
            if isinstance(update, TurnFinished):
                turns[-1].outcome = update.outcome
            elif isinstance(update, _LASTING):
                turns[-1].updates.append(update)
        if isinstance(event, Imported):
            turns += _imported(state.messages)
        elif isinstance(event, InputAdded):
            messages = dialect_named(state.settings.dialect).to_messages(event.items)
            waiting[event.seq] = Turn(event.key or f"input-{event.seq}", _said(messages))
        if waiting:
            queued = {entry.seq for entry in state.conversation.inbox}
            turns += [waiting.pop(seq) for seq in list(waiting) if seq not in queued]
    if turns:
        turns[-1].outcome = outcome(watcher.state)
    return Chat(turns, str(watcher.position))


def _said(messages: Iterable[Message]) -> list[TextPart | Attachment]:
    """Returns what the user said and attached. System messages are the host's own business."""
    parts = (part for message in messages if message.role == "user" for part in message.parts)
    return [p for p in parts if isinstance(p, TextPart) or (isinstance(p, Attachment) and p.url)]


def _imported(messages: Iterable[Message]) -> list[Turn]:
    """Returns the turns of a history that the session began with."""
    turns = [Turn("import")]
    for number, message in enumerate(messages):
        if message.role == "user":
            turns.append(Turn(f"import-{number}", _said([message])))
        elif message.role == "assistant":
            updates, text = turns[-1].updates, message.text
            updates += [TextDelta(text), ResponseFinished(Response("", "completed", text))]
            for position, part in enumerate(message.calls):
                if part.result:
                    request = ToolCall(part.kind, part.id, part.name, part.arguments)
                    result = Result(part.result.text, part.result.is_error)
                    key = f"import-{number}-{position}"
                    updates.append(CallFinished(Call(key, request, started_at=0, result=result)))
    return turns if turns[0].updates or not turns[1:] else turns[1:]

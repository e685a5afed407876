"""What a watcher of a session is told, and the cursors from which it can go on.

A cursor names an event and one of its updates. That is not enough, for two reasons. A database
that crashes loses unsynced events, and the next writer uses their numbers again. So a cursor also
names its writer, by the seed that it logged, and whatever a later writer logged is new. And pruning
drops the frames of finished responses. So a cursor counts the text that was shown of the response
in flight, and the rest is taken from the response itself.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from attrs import Factory, evolve, frozen

from turnfold.engine.errors import UsageError
from turnfold.engine.events import Event, Imported, InputAdded, Opening, Pruned, TurnEnded
from turnfold.engine.policy.outcomes import receipt
from turnfold.engine.reducer import fold, steps
from turnfold.engine.serving.mail import Mail
from turnfold.engine.state import State
from turnfold.engine.updates import (
    Discard,
    InputPlaced,
    ReasoningDelta,
    Reply,
    ResponseFinished,
    TextDelta,
    TurnFinished,
    Update,
)

_CURSOR = re.compile(r"\d{1,18}(?:\.\d{1,18}){3}\.[01]", re.ASCII)
_ALL = 10**9
_MOST_LOST = 1 << 24
_TURN_BOUNDARIES = (InputAdded, TurnEnded, Imported)


@frozen
class Position:
    """A place among a session's updates."""

    writer: int = 0
    seq: int = 0
    told: int = _ALL
    """How many updates of event `seq` lie behind it."""
    shown: int = 0
    """How many characters of the response in flight lie behind it."""
    reasoned: int = 0
    """1 if any of that response's reasoning does."""

    @staticmethod
    def parse(cursor: str) -> "Position":
        """Returns the position that a cursor names."""
        if not isinstance(cursor, str) or not _CURSOR.fullmatch(cursor):
            raise UsageError(f"{cursor!r:.80} is not a cursor: pass one that watch() gave")
        return Position(*map(int, cursor.split(".")))

    def __str__(self) -> str:
        return f"{self.writer}.{self.seq}.{self.told}.{self.shown}.{self.reasoned}"


def end_of(state: State) -> Position:
    """Returns the position after all that led to a state with no response in flight."""
    return Position(state.connection.seed, state.seq)


@frozen
class Outline:
    """What a log comes to, for a watcher that has no cursor."""

    state: State = Factory(State)
    turn_start: Position | None = None
    """Where its latest turn began, unless that was before the part that was read."""
    ended: int = 0
    """The number of its last `TurnEnded`."""


def outline(log: Iterable[Event], so_far: Outline) -> Outline:
    """Folds more of a log, and notes where each turn begins."""
    state, turn_start, ended = so_far.state, so_far.turn_start, so_far.ended
    stretch: list[Event] = []
    for event in log:
        stretch.append(event)
        if isinstance(event, _TURN_BOUNDARIES):
            before, state, stretch = state, fold(stretch, state), []
            ended = event.seq if isinstance(event, TurnEnded) else ended
            if state.turn.number != before.turn.number:
                told = _ALL if ended == event.seq else 0
                turn_start = Position(state.connection.seed, state.seq, told)
    return Outline(fold(stretch, state), turn_start, ended)


def current_turn(log: Outline, waiting: Sequence[Mail], *, due: bool) -> "Watcher | None":
    """Returns a watcher of the current turn, or `None` if that began before the outline.

    It is the turn that is under way, or else the one that `waiting` mail begins, or else the last.
    """
    state = log.state
    is_under_way = due or state.turn.status in ("running", "paused")
    if not state.turn.number or (_begins_turn(state, waiting) and not is_under_way):
        return Watcher(end_of(state))
    return Watcher(log.turn_start, _over_by(log, waiting)) if log.turn_start else None


def turn_of(key: str, waiting: Sequence[Mail], log: Iterable[Event], state: State) -> "Watcher":
    """Returns a watcher of the turn that answers the input with this key, which `state` lacks."""
    before, is_found = end_of(state), False

    def noted() -> Iterator[Event]:
        nonlocal before, is_found
        for event in log:
            is_found |= isinstance(event, InputAdded) and event.key == key
            if not is_found:
                before = Position(getattr(event, "seed", before.writer), event.seq)
            yield event

    over_by = _over_by(outline(noted(), Outline(state)), waiting)
    return Watcher(before, over_by, key)


def _begins_turn(state: State, waiting: Sequence[Mail]) -> bool:
    return any(mail.kind == "input" and not receipt(state, mail.key) for mail in waiting)


def _over_by(log: Outline, waiting: Sequence[Mail]) -> int:
    """Returns the event number up to which the session has got past every pause and failure."""
    state = log.state
    goes_on = _begins_turn(state, waiting) or any(mail.kind != "input" for mail in waiting)
    has_ended = state.turn.status in ("paused", "failed") and not goes_on
    return log.ended - 1 if has_ended else state.seq


class Watcher:
    """Turns a log into the updates that follow a position."""

    def __init__(self, position: Position, over_by: int = 0, key: str | None = None) -> None:
        """Up to event number `over_by`, a pause or a failure is not told: the turn has gone on.

        With a `key`, nothing is told until the input of that key has its place in the history.
        """
        self._key = key
        self.position = position
        self.state = State()
        self._over_by = over_by
        self._text: list[str] | None = None  # what was shown of the response in flight
        self._waiting: list[Event] = []

    def can_start_from(self, state: State) -> bool:
        """Says whether a snapshot lies before the position, or only the socket's end is between."""
        position = self.position
        is_quiet = state.active_seq <= position.seq and position.told and not position.shown
        is_over = is_quiet and state.turn.status not in ("running", "interrupted")
        return state.seq < position.seq or end_of(state) == position or bool(is_over)

    def seek(self, log: Iterator[Event], state: State) -> None:
        """Reads `log`, which follows `state`, up to the position. `tell` takes the rest of it."""
        position, writer = self.position, state.connection.seed
        waiting: list[Event] = []

        def seen() -> Iterator[Event]:
            nonlocal writer
            for event in log:
                takes_over = writer == position.writer != getattr(event, "seed", writer)
                writer = writer if takes_over else getattr(event, "seed", writer)
                if takes_over or event.seq >= position.seq:
                    waiting.append(event)
                    return
                yield event

        self.state, self._waiting = fold(seen(), state), waiting
        if position.seq and writer != position.writer:
            raise UsageError("this cursor is not of this session: watch it with after=None")

    def tell(self, log: Iterable[Event]) -> Iterator[tuple[str, Update]]:
        """Yields the updates of these events that are new, each with the cursor after it."""
        waiting, self._waiting = self._waiting, []
        for event in (*waiting, *log):
            key = self._key
            yield from self._of_event(event) if key is None else self._until_placed(event, key)

    def _until_placed(self, event: Event, key: str) -> Iterator[tuple[str, Update]]:
        """Passes over an event, unless it ends the turn behind which the input waits."""
        updates = [update for update, _ in self._updates(event) if self._is_news(event, update)]
        if (found := receipt(self.state, key)) is None:
            return
        endings = [each for each in updates if found.outcome and isinstance(each, TurnFinished)]
        if endings or all(entry.ticket != found.ticket for entry in self.state.conversation.inbox):
            self._key, self._text, self.position = None, [], end_of(self.state)
            yield from ((str(self.position), ending) for ending in endings)

    def _is_news(self, event: Event, update: Update) -> bool:
        return event.seq > self._over_by or not _is_halt(update)

    def _of_event(self, event: Event) -> Iterator[tuple[str, Update]]:
        before, position = self.state, self.position
        if event.seq <= position.seq and getattr(event, "seed", position.writer) != position.writer:
            self.position = position = evolve(position, seq=event.follows, told=_ALL)
        # In format 1 a pruned run takes the place of the response's end too.
        is_known = event.seq == position.seq and not (isinstance(event, Pruned) and position.shown)
        told = position.told if is_known else 0
        updates = list(self._updates(event))
        if self._text is None:
            known = (before.draft.text if before.draft else "") + "".join(
                update.text for update, _ in updates[:told] if type(update) is TextDelta
            )
            self._text = [known[: position.shown]]
        for number, (update, unsaid) in enumerate(updates[told:], told):
            if rest := unsaid[self.position.shown :]:
                self._text = [unsaid[: self.position.shown]]
                yield self._move(event, number, TextDelta(rest))
            if isinstance(update, Discard):
                if not (self.position.shown or self.position.reasoned):
                    continue
                update = Discard(self._shown())
            if self._is_news(event, update):
                yield self._move(event, number + 1, update)

    def _updates(self, event: Event) -> Iterator[tuple[Update, str]]:
        """Reduces the event, and yields its updates, which pruning does not renumber.

        With a finished response comes its text, if no frames in the log hold that.
        """
        if isinstance(event, Opening):  # Even if the log has lost the response, it was shown.
            yield Discard(""), ""
        for _, after, updates in steps(self.state, event):
            draft, self.state = self.state.draft, after
            finished = next((u for u in updates if isinstance(u, ResponseFinished)), None)
            unsaid = finished.response.text if finished and draft and not draft.said else ""
            for update in updates[1:] if unsaid else updates:
                if not isinstance(update, InputPlaced):
                    yield update, unsaid if update is finished else ""

    def _move(self, event: Event, told: int, update: Update) -> tuple[str, Update]:
        shown, reasoned = self.position.shown, self.position.reasoned
        if isinstance(update, TextDelta):
            assert self._text is not None
            self._text.append(update.text)
            shown += len(update.text)
        elif isinstance(update, ReasoningDelta):
            reasoned = 1
        elif isinstance(update, (Discard, ResponseFinished)):
            self._text, shown, reasoned = [], 0, 0
        self.position = Position(self.state.connection.seed, event.seq, told, shown, reasoned)
        return str(self.position), update

    def _shown(self) -> str:
        """Returns the text that was shown. What neither we nor the log still have is U+FFFD."""
        return "".join(self._text or ()).ljust(min(self.position.shown, _MOST_LOST), "\ufffd")


def _is_halt(update: Update) -> bool:
    if not isinstance(update, TurnFinished):
        return False
    return not isinstance(update.outcome, Reply) or update.outcome.status == "paused"

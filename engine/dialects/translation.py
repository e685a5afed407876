"""Moves a history from one dialect to another, by way of the typed view."""

import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from operator import attrgetter

from attrs import evolve, frozen

from turnfold.engine.dialects.protocol import Dialect
from turnfold.engine.dialects.registry import PLAINEST, dialect_named
from turnfold.engine.dialects.view.fitting import stand_in
from turnfold.engine.dialects.view.protocol import Abilities
from turnfold.engine.history.items import Item
from turnfold.engine.history.messages import (
    Attachment,
    CallPart,
    Message,
    Part,
    ResultPart,
    TextPart,
)
from turnfold.engine.pairing.changes import Change, Report
from turnfold.engine.pairing.histories import Repaired, bounded_nesting, pending_calls, repair
from turnfold.engine.pairing.mending import UNKNOWN_OUTCOME, Note, as_text
from turnfold.engine.pairing.validation import validated
from turnfold.engine.results import ToolCall
from turnfold.engine.settings import DialectName


@frozen
class Translated:
    """A history in another dialect, and all that did not cross as it was."""

    messages: list[Item]
    changes: tuple[Change, ...]
    """In order of position, which is that in the history given."""
    dialect: DialectName
    """The dialect that `messages` are in."""
    pending: tuple[ToolCall, ...]
    """The calls at the very end that are still to be answered, in order, with their new ids."""


def translate(
    messages: Iterable[object],
    to: DialectName,
    dialect: DialectName | None = None,
    *,
    after: Iterable[Item] = (),
) -> Translated:
    """Returns a history as the API named `to` takes it. It is repaired on the way.

    `messages` and `dialect` are as for `repair`. A history that is in that dialect already comes
    back as it is. `after` is a history in the new dialect that this one is to continue, and whose
    call ids it must therefore avoid.
    """
    target = dialect_named(to)
    items, found = validated(messages, dialect and dialect_named(dialect).name)
    source = dialect_named(found or PLAINEST)
    if source is target:
        return Translated(items, (), to, pending_calls(items, to))

    repaired = repair(items, source.name)
    report = Report(items)
    written: list[Item] = []
    positions: list[int] = []
    with bounded_nesting():
        ids = _CallIds(repaired.messages, target, after)
        origins = _origins(repaired.messages, items)
        steps = _Steps(repaired, origins, ids, target.required_view.ABILITIES, report.note)
        note = ids.in_old_terms(report.note)
        for message in steps.messages(source):
            new = target.from_messages([message], note)
            written += new
            positions += [message.position] * len(new)
    # The new API may be stricter about names and characters.
    final = repair(written, to)
    mended = (evolve(change, position=positions[change.position]) for change in final.changes)
    changes = sorted([*repaired.changes, *report.changes, *mended], key=attrgetter("position"))
    return Translated(final.messages, tuple(changes), to, final.pending)


def _origins(repaired: list[Item], given: list[Item]) -> list[int]:
    """Returns where each repaired item was. One that repair wrote counts as the next in line."""
    known: dict[int, list[int]] = {}
    for position in reversed(range(len(given))):
        known.setdefault(id(given[position]), []).append(position)
    origins, position = [], -1
    for item in repaired:
        places = known.get(id(item))
        position = places.pop() if places else min(position + 1, len(given) - 1)
        origins.append(position)
    return origins


class _CallIds:
    """Gives each call an id that the new API takes, and that no other call has."""

    def __init__(self, items: Sequence[Item], target: Dialect, after: Iterable[Item]) -> None:
        self._items = items
        self._acceptable = target.required_view.ABILITIES.call_id.fullmatch
        self._taken = {key for item in after for key in target.pairing.links(item)[0]}
        self._old: dict[str, str] = {}
        self._digest = sha256()
        self._digested = 0

    def claim(self, call: CallPart, position: int) -> str:
        """Returns the id for a call in the response that begins at `position`.

        A new id is a digest of all that led to the call. So it stays the same as the history grows,
        and differs from the ids in other stretches that are translated by themselves.
        """
        new = call.id
        while new in self._taken or not self._acceptable(new):
            news = [self._items[self._digested : position + 1], call.id, call.name, call.arguments]
            self._digest.update(as_text(news).encode(errors="replace"))
            self._digested = position + 1
            # No run of underscores stays: gateways read `__thought__` as the start of a signature.
            stem = re.sub("[^A-Za-z0-9]+", "_", call.id[:23]) or "call"
            new = f"{stem}_{self._digest.hexdigest()[:16]}"
        self._taken.add(new)
        self._old[new] = call.id
        return new

    def in_old_terms(self, note: Note) -> Note:
        """Returns a `note` that names each call by the id that it came with."""
        return lambda fault, at, key, removed: note(fault, at, self._old.get(key, key), removed)


class _Steps:
    """Puts exactly one result behind each call that is not open, since all APIs take that."""

    def __init__(
        self, repaired: Repaired, origins: list[int], ids: _CallIds, can: Abilities, note: Note
    ) -> None:
        self._can = can
        self._repaired = repaired
        self._origins = origins
        self._ids = ids
        self._note = note

    def messages(self, source: Dialect) -> Iterator[Message]:
        """Yields the history's messages, with new call ids and their positions before repair."""
        view = source.to_messages(self._repaired.messages)
        for number, message in enumerate(view):
            if message.role == "assistant":
                answers = [m for m in view[number + 1 : number + 2] if m.role == "tool"]
                is_last = number + len(answers) == len(view) - 1
                yield from self._step(message, answers[0] if answers else None, is_last)
            elif message.role != "tool":
                yield self._placed(message)
            elif number == 0 or view[number - 1].role != "assistant":
                yield from self._step(Message("assistant", ()), message, False)

    def _placed(self, message: Message) -> Message:
        return evolve(message, position=self._origins[message.position])

    def _step(self, reply: Message, answers: Message | None, is_last: bool) -> list[Message]:
        """Returns a reply, its results, and those of earlier calls as a user's message."""
        position = self._origins[reply.position]
        answered_at = self._origins[(answers or reply).position]
        waiting: dict[str, str] = {}
        parts = list(reply.parts)
        for index, call in enumerate(parts):
            if isinstance(call, CallPart):
                waiting[call.id] = self._ids.claim(call, reply.position)
                if waiting[call.id] != call.id:
                    self._note("foreign_call_id", position, call.id, None)
                    parts[index] = evolve(call, id=waiting[call.id])

        results: list[ResultPart] = []
        late: list[Part] = []
        for result in answers.parts if answers else ():
            assert isinstance(result, ResultPart)
            if result.call_id in waiting:
                results.append(evolve(result, call_id=waiting.pop(result.call_id)))
            else:
                self._note("late_result", answered_at, result.call_id, None)
                late += [TextPart(f"[A result of call {result.call_id}:]"), *result.content]

        still_open = {call.id for call in self._repaired.pending} if is_last else set()
        for old, new in waiting.items():
            if old not in still_open:  # it was to be answered at any later time
                self._note("missing_result", position, old, None)
                results.append(ResultPart(new, (TextPart(UNKNOWN_OUTCOME),), is_error=True))

        step = [Message("assistant", tuple(parts), position)] if parts else []
        if still_open and not self._can.attachments_in_results:
            results = [self._text_only(result, answered_at) for result in results]
        if results:
            step.append(Message("tool", tuple(results), answered_at))
        if late:  # a user's message behind open calls would close them
            step.insert(0 if still_open else len(step), Message("user", tuple(late), answered_at))
        return step

    def _text_only(self, result: ResultPart, position: int) -> ResultPart:
        """Returns a result without the attachments that would need a user's message."""
        content = list(result.content)
        for index, part in enumerate(content):
            if isinstance(part, Attachment):
                self._note("foreign_attachment", position, "", part.url or part.file_id)
                content[index] = stand_in(part)
        return evolve(result, content=tuple(content))

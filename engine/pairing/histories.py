"""Checks and repairs whole histories, and the items of one response."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter

from attrs import evolve, frozen

from turnfold.engine.dialects.registry import PLAINEST, dialect_named
from turnfold.engine.errors import TranscriptError
from turnfold.engine.history.items import Item
from turnfold.engine.pairing.changes import Change, Report
from turnfold.engine.pairing.ledger import Ledger
from turnfold.engine.pairing.mending import Note
from turnfold.engine.pairing.rules import Rules
from turnfold.engine.pairing.settling import settle
from turnfold.engine.pairing.spelling import holds_surrogate, without_surrogates
from turnfold.engine.pairing.validation import validated
from turnfold.engine.results import ToolCall
from turnfold.engine.settings import DialectName


@frozen
class Repaired:
    """A history that a provider will accept, and how it differs from the one given."""

    messages: list[Item]
    """A new list. Dicts that needed no change are the input's own objects."""
    changes: tuple[Change, ...]
    """In order of position."""
    dialect: DialectName
    """As given or detected. A history that fits several is read as "chat"."""
    pending: tuple[ToolCall, ...]
    """The calls at the very end that are still to be answered."""


def repair(
    messages: Iterable[object],
    dialect: DialectName | None = None,
    *,
    chained: bool = False,
    stored: bool = True,
) -> Repaired:
    """Puts each tool result behind its call, and mends what else would get a request refused.

    `messages` holds dicts or the official SDKs' objects, and is never altered. Two facts about a
    Responses request cannot be seen in its items. `chained` says that it has a
    `previous_response_id` or `conversation`, so outputs may answer calls that are not in the list.
    `stored=False` says that it has `store: false`, so reasoning needs its encrypted content.
    """
    items, dialect = _read(messages, dialect)
    rules = dialect_named(dialect).pairing
    report = Report(items)
    with bounded_nesting():
        _respell(items, rules, report.note)
        paired = _paired(items, dialect, Ledger(chained=chained, stored=stored))
        mended = paired.messages
        if any(change.fault == "bad_arguments" for change in paired.changes):
            # Parsing arguments can turn an escape into a lone surrogate.
            mended = [
                without_surrogates(item) if holds_surrogate(item) else item for item in mended
            ]
        mended = rules.arrange(mended, report.note_block)
    return evolve(paired, messages=mended, changes=_in_order([*report.changes, *paired.changes]))


def pair(
    messages: Iterable[object],
    dialect: DialectName | None = None,
    *,
    chained: bool = False,
    stored: bool = True,
) -> Repaired:
    """Does the part of `repair` that pairs calls with results, and leaves text and names alone.

    Folding a log of format 1 depends on exactly what this returns, so it must never change.
    A new mending belongs in `repair`, before or after this step.
    """
    items, dialect = _read(messages, dialect)
    with bounded_nesting():
        return _paired(items, dialect, Ledger(chained=chained, stored=stored))


def check(
    messages: Iterable[object],
    dialect: DialectName | None = None,
    *,
    chained: bool = False,
    stored: bool = True,
) -> tuple[Change, ...]:
    """Returns the changes that `repair` would make: none for a sound history."""
    return repair(messages, dialect, chained=chained, stored=stored).changes


def pending_calls(messages: Iterable[object], dialect: DialectName) -> tuple[ToolCall, ...]:
    """Returns the calls at the end of a repaired history that are still to be answered."""
    return pair(messages, dialect).pending


def admit(output: list[Item], dialect: DialectName) -> tuple[list[Item], tuple[ToolCall, ...]]:
    """Returns the items of one response that are safe to keep, and the calls for the client to run.

    Sound items come back as the same objects. Only what would get a later request refused by the
    same provider is mended, and each `ToolCall` keeps the arguments as the model wrote them.
    Raises `TranscriptError` for what is not an item at all.
    """
    return dialect_named(dialect).pairing.admit(validated(output, dialect)[0])


def without_reasoning(messages: Iterable[object], dialect: DialectName) -> list[Item]:
    """Removes reasoning items and thinking blocks, for a provider that refuses them."""
    return dialect_named(dialect).pairing.without_reasoning(validated(messages, dialect)[0])


def _read(
    messages: Iterable[object], dialect: DialectName | None
) -> tuple[list[Item], DialectName]:
    """Returns the messages as a new list of dicts, and the dialect to read them in."""
    if dialect is not None:
        dialect_named(dialect)
    items, dialect = validated(messages, dialect)
    return items, dialect or PLAINEST


@contextmanager
def bounded_nesting() -> Iterator[None]:
    """Turns running out of stack into a `TranscriptError`."""
    try:
        yield
    except RecursionError:
        raise TranscriptError("a message is nested too deeply, or holds itself") from None


def _respell(items: list[Item], rules: Rules, note: Note) -> None:
    """Replaces each item that holds a lone surrogate or a tool name that would be refused."""
    for position, item in enumerate(items):
        if holds_surrogate(item):
            note("lone_surrogate", position, "", item)
            item = without_surrogates(item)
        items[position] = rules.mend_names(item, position, note)


def _paired(items: list[Item], dialect: DialectName, ledger: Ledger) -> Repaired:
    rules = dialect_named(dialect).pairing
    try:
        rules.scan(items, ledger)
        repaired, open_blocks = settle(ledger, rules)
        pending = tuple(
            rules.describe(call.item, call.id)
            for block in open_blocks
            for call in block.calls
            if not (call.results or call.late)
        )
    finally:
        ledger.close()
    return Repaired(repaired, _in_order(ledger.changes), dialect, pending)


def _in_order(changes: list[Change]) -> tuple[Change, ...]:
    return tuple(sorted(changes, key=attrgetter("position")))

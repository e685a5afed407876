"""Checks and repairs whole histories, and the items of one response."""

from collections.abc import Iterable
from operator import attrgetter

from attrs import frozen

from turnfold.engine.dialects.registry import PLAINEST, dialect_named
from turnfold.engine.errors import TranscriptError
from turnfold.engine.history.items import Item
from turnfold.engine.pairing.changes import Change
from turnfold.engine.pairing.ledger import Ledger
from turnfold.engine.pairing.settling import settle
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
    if dialect is not None:
        dialect_named(dialect)
    items, dialect = validated(messages, dialect)
    dialect = dialect or PLAINEST
    rules = dialect_named(dialect).pairing
    ledger = Ledger(chained=chained, stored=stored)
    try:
        rules.scan(items, ledger)
        repaired, open_blocks = settle(ledger, rules)
        pending = tuple(
            rules.describe(call.item, call.id)
            for block in open_blocks
            for call in block.calls
            if not (call.results or call.late)
        )
    except RecursionError:
        raise TranscriptError("a message is nested too deeply, or holds itself") from None
    finally:
        ledger.close()
    changes = tuple(sorted(ledger.changes, key=attrgetter("position")))
    return Repaired(repaired, changes, dialect, pending)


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
    return repair(messages, dialect).pending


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

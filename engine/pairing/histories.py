"""Checking and repairing a whole history."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from attrs import frozen

from turnfold.engine.errors import TranscriptError
from turnfold.engine.history.items import Item
from turnfold.engine.pairing.changes import Change
from turnfold.engine.pairing.ledger import Ledger
from turnfold.engine.pairing.rules import rules_for
from turnfold.engine.pairing.settling import settle
from turnfold.engine.pairing.validation import survey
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
    """Put each tool result behind its call, and mend what else would get a request refused.

    `messages` holds dicts or the official SDKs' objects, and is never altered. Two facts about a
    Responses request cannot be seen in its items. `chained` says that it has a
    `previous_response_id` or `conversation`, so outputs may answer calls that are not in the list.
    `stored=False` says that it has `store: false`, so reasoning needs its encrypted content.
    """
    if dialect is not None:
        rules_for(dialect)
    items, dialect = survey(messages, dialect)
    dialect = dialect or "chat"
    rules = rules_for(dialect)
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
    """The changes that `repair` would make: none for a sound history."""
    return repair(messages, dialect, chained=chained, stored=stored).changes


def pending_calls(messages: Iterable[object], dialect: DialectName) -> tuple[ToolCall, ...]:
    """The calls at the end of a repaired history that are still to be answered."""
    return repair(messages, dialect).pending


def admit(output: list[Item], dialect: DialectName) -> tuple[list[Item], tuple[ToolCall, ...]]:
    """The items of one response that are safe to keep, and the calls for the client to run.

    Sound items come back as the same objects. Only what would get a later request refused by the
    same provider is mended, and each `ToolCall` keeps the arguments as the model wrote them.
    Raises `TranscriptError` for what is not an item at all.
    """
    return rules_for(dialect).admit(survey(output, dialect)[0])


def answer(
    results: Sequence[tuple[ToolCall, str | list[Item], bool]], dialect: DialectName
) -> list[Item]:
    """The items that answer calls, from each call, its content and whether that is an error."""
    rules = rules_for(dialect)
    answers = [rules.result(call.kind, call.id, said, failed) for call, said, failed in results]
    return rules.enclose(answers, [])


def without_reasoning(messages: Iterable[object], dialect: DialectName) -> list[Item]:
    """A history without reasoning items or thinking blocks, for a provider that refuses them."""
    return rules_for(dialect).without_reasoning(survey(messages, dialect)[0])

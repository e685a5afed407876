"""What must hold of `repair` and `trim` for any history. Each law raises `AssertionError`."""

import re
from copy import deepcopy

from turnfold.engine.errors import UsageError
from turnfold.engine.history.items import Item
from turnfold.engine.pairing import pair, repair, trim
from turnfold.engine.settings import DialectName
from turnfold.properties.validity import violations

# Repair may remove content for these faults alone: no provider would take it in any position.
_UNSENDABLE = {
    "orphan_result",
    "conflicting_result",
    "bad_result",
    "stranded_reasoning",
    "unsigned_reasoning",
    "unusable_item",
}


def _markers(value: object) -> set[str]:
    return set(re.findall(r"<<\d+>>", repr(value)))


def repair_is_valid(history: list[Item], dialect: DialectName) -> None:
    """An independent checker finds no fault in a repaired history."""
    assert violations(repair(history, dialect).messages, dialect) == []


def repair_is_idempotent(history: list[Item], dialect: DialectName) -> None:
    """A second repair changes nothing and reports nothing."""
    once = repair(history, dialect)
    twice = repair(once.messages, dialect)
    assert (twice.messages, twice.changes) == (once.messages, ())


def repair_loses_nothing(history: list[Item], dialect: DialectName) -> None:
    """Each `<<n>>` marker stays, unless it could not be sent and is handed back in a change."""
    repaired = repair(history, dialect)
    unsendable = [change.removed for change in repaired.changes if change.fault in _UNSENDABLE]
    assert _markers(repaired.messages) | _markers(unsendable) == _markers(history)


def repair_leaves_its_input_alone(history: list[Item], dialect: DialectName) -> None:
    """The history that was passed in is the same afterwards."""
    before = deepcopy(history)
    repair(history, dialect)
    assert history == before


def repair_reports_when_it_changes(history: list[Item], dialect: DialectName) -> None:
    """There are findings if and only if the history comes back different."""
    repaired = repair(history, dialect)
    assert bool(repaired.changes) == (repaired.messages != history)
    assert all(0 <= change.position < len(history) for change in repaired.changes)


def repair_leaves_nothing_to_pair(history: list[Item], dialect: DialectName) -> None:
    """The mendings that follow pairing keep the pairs whole, and the same calls pending."""
    repaired = repair(history, dialect)
    paired = pair(repaired.messages, dialect)
    assert paired.changes == ()
    assert [call.id for call in paired.pending] == [call.id for call in repaired.pending]


def trim_keeps_pairs_whole(history: list[Item], dialect: DialectName, budget: int) -> None:
    """A trimmed history is valid, within budget, and ends as the whole one does."""
    try:
        trimmed = trim(history, budget, dialect=dialect)
    except UsageError:
        assert len(repair(history, dialect).messages) > budget
        return
    assert len(trimmed) <= budget
    assert violations(trimmed, dialect) == []
    assert trimmed[-1:] == repair(history, dialect).messages[-1:]


REPAIR_LAWS = (
    repair_is_valid,
    repair_is_idempotent,
    repair_loses_nothing,
    repair_leaves_its_input_alone,
    repair_reports_when_it_changes,
    repair_leaves_nothing_to_pair,
)
"""The laws that take just a history and its dialect."""

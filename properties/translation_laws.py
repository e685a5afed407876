"""What must hold of `translate` for any history. Each law raises `AssertionError`."""

import json
import re
from copy import deepcopy

from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.translation import translate
from turnfold.engine.history.items import Item
from turnfold.engine.pairing import repair
from turnfold.engine.settings import DialectName
from turnfold.properties.validity import violations

_MOVING = {"text_after_call", "attachment_in_result", "late_result"}


def _markers(value: object) -> list[str]:
    return re.findall(r"<<\d+>>", repr(value))


def translation_is_valid(history: list[Item], dialect: DialectName, to: DialectName) -> None:
    """An independent checker finds no fault in a translation."""
    assert violations(translate(history, to, dialect).messages, to) == []


def translation_loses_nothing(history: list[Item], dialect: DialectName, to: DialectName) -> None:
    """Each `<<n>>` marker stays, or is handed back in a change."""
    moved = translate(history, to, dialect)
    removed = [change.removed for change in moved.changes]
    assert {*_markers(moved.messages), *_markers(removed)} == set(_markers(history))
    assert all(0 <= change.position < len(history) for change in moved.changes)


def translation_keeps_order(history: list[Item], dialect: DialectName, to: DialectName) -> None:
    """The markers that stay are in the order that repair gives them, unless a change says not."""
    repaired = repair(history, dialect).messages
    moved = translate(repaired, to, dialect)
    if _MOVING.isdisjoint(change.fault for change in moved.changes):
        remaining = iter(_markers(repaired))
        assert all(marker in remaining for marker in _markers(moved.messages))


def translation_keeps_calls(history: list[Item], dialect: DialectName, to: DialectName) -> None:
    """Each call keeps the result that it had, and the same calls are open."""
    repaired, moved = repair(history, dialect), translate(history, to, dialect)
    before = [c for m in dialect_named(dialect).to_messages(repaired.messages) for c in m.calls]
    after = [c for m in dialect_named(to).to_messages(moved.messages) for c in m.calls]
    late = any(change.fault == "late_result" for change in moved.changes)
    for old, new in zip(before, after, strict=True):
        assert _markers(new.arguments) == _markers(old.arguments)
        if old.result and not late:
            assert new.result and set(_markers(new.result.text)) >= set(_markers(old.result.text))
    assert [call.id for call in moved.pending] == [call.id for call in after if not call.result]
    assert len(moved.pending) == len(repaired.pending)


def translation_is_stable(history: list[Item], dialect: DialectName, to: DialectName) -> None:
    """Translating again changes nothing, and neither does a second trip there and back."""

    def trip(messages: list[Item]) -> list[Item]:
        return translate(translate(messages, dialect, to).messages, to, dialect).messages

    once = translate(history, to, dialect)
    assert translate(json.loads(json.dumps(history)), to, dialect).messages == once.messages
    again = translate(once.messages, to, to)
    assert (again.messages, again.changes, again.pending) == (once.messages, (), once.pending)
    settled = trip(once.messages)
    assert trip(settled) == settled


def translations_join(history: list[Item], dialect: DialectName, to: DialectName) -> None:
    """A history that is cut where no call is open can be translated in two parts."""
    messages = repair(history, dialect).messages
    for message in dialect_named(dialect).to_messages(messages):
        head = translate(messages[: message.position], to, dialect)
        if message.role != "tool" and not head.pending:
            tail = translate(messages[message.position :], to, dialect, after=head.messages)
            assert violations(head.messages + tail.messages, to) == []


def translation_leaves_its_input_alone(
    history: list[Item], dialect: DialectName, to: DialectName
) -> None:
    """The history that was passed in is the same afterwards."""
    before = deepcopy(history)
    translate(history, to, dialect)
    assert history == before


TRANSLATION_LAWS = (
    translation_is_valid,
    translation_loses_nothing,
    translation_keeps_order,
    translation_keeps_calls,
    translation_is_stable,
    translations_join,
    translation_leaves_its_input_alone,
)
"""Each takes a history, its dialect and another dialect."""

"""Pairing for a running session, which adds to its history and never rewrites it."""

from collections.abc import Iterable, Sequence

from turnfold.engine.jsontext import DialectName, Item
from turnfold.engine.pairing.calls import ToolCall
from turnfold.engine.pairing.rules import rules_for
from turnfold.engine.pairing.survey import survey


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

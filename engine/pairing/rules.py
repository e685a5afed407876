"""What the shared pairing logic asks of a dialect."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Protocol

from turnfold.engine.errors import UsageError
from turnfold.engine.history.items import Item
from turnfold.engine.pairing.ledger import Ledger
from turnfold.engine.results import ToolCall
from turnfold.engine.settings import DialectName


class Rules(Protocol):
    """A dialect's `pairing` module. A *result* is a message, an item or a content block."""

    def scan(self, messages: list[Item], ledger: Ledger) -> None:
        """Enter a history into the ledger, mending the faults that lie within one message."""

    def admit(self, output: list[Item]) -> tuple[list[Item], tuple[ToolCall, ...]]:
        """The items of one response that are safe to keep, and the calls that they make."""

    def describe(self, call: Item, call_id: str) -> ToolCall:
        """A call in the form that all dialects share."""

    def result(self, kind: str, call_id: str, content: str | list[Item], is_error: bool) -> Item:
        """A new result, for a call whose `ToolCall.kind` or own `type` is `kind`."""

    def content(self, result: Item) -> Any:
        """What a result says."""

    def addressed(self, result: Item, call: Item, call_id: str) -> Item:
        """The result with this call's id and type: the same object if it has them."""

    def merged(self, results: list[Item]) -> Item | None:
        """One result that says all that these do, if their type allows it."""

    def enclose(self, results: list[Item], replaced: list[Item]) -> list[Item]:
        """The messages that carry these results, in place of the `replaced` ones."""

    def same_turn(self, following: list[Item], last: bool) -> bool:
        """Whether items that follow calls can be the rest of the response that made them."""

    def links(self, message: Item) -> tuple[Iterable[str], Iterable[str]]:
        """The ids that a message introduces, and those of earlier messages that it needs."""

    def without_reasoning(self, messages: list[Item]) -> list[Item]:
        """The history with no reasoning in it."""


@cache
def rules_for(dialect: DialectName) -> Rules:
    """The rules of a dialect. They build on this package, so they are imported on use."""
    match dialect:
        case "responses":
            from turnfold.engine.dialects.responses import pairing as responses

            return responses
        case "chat":
            from turnfold.engine.dialects.chat import pairing as chat

            return chat
        case "anthropic":
            from turnfold.engine.dialects.anthropic import pairing as anthropic

            return anthropic
    raise UsageError(f"unknown dialect {dialect!r}: use 'responses', 'chat' or 'anthropic'")

"""What the repair algorithm asks of a dialect."""

from collections.abc import Iterable
from typing import Any, Protocol

from turnfold.engine.history.items import Item
from turnfold.engine.pairing.ledger import Ledger
from turnfold.engine.pairing.mending import BlockNote, Note
from turnfold.engine.results import ToolCall


class Rules(Protocol):
    """Where an API keeps calls and results. A *result* is a message, an item or a content block."""

    def scan(self, messages: list[Item], ledger: Ledger) -> None:
        """Enters a history into the ledger, and mends the faults that lie within one message."""

    def mend_names(self, message: Item, position: int, note: Note) -> Item:
        """Returns a message with tool names that the API takes. Repair does this before pairing."""

    def arrange(self, messages: list[Item], note: BlockNote) -> list[Item]:
        """Mends what the API would still refuse in a paired history, and keeps it paired."""

    def admit(self, output: list[Item]) -> tuple[list[Item], tuple[ToolCall, ...]]:
        """Returns the items of one response that are safe to keep, and the calls that they make."""

    def describe(self, call: Item, call_id: str) -> ToolCall:
        """Returns a call in the form that all dialects share."""

    def result(self, kind: str, call_id: str, content: str | list[Item], is_error: bool) -> Item:
        """Makes a result for a call whose `ToolCall.kind` or own `type` is `kind`."""

    def content(self, result: Item) -> Any:
        """Returns what a result says."""

    def addressed(self, result: Item, call: Item, call_id: str) -> Item:
        """Returns the result with this call's id and type: the same object if it has them."""

    def merged(self, results: list[Item]) -> Item | None:
        """Merges several results into one, if their type allows it."""

    def enclose(self, results: list[Item], replaced: list[Item]) -> list[Item]:
        """Returns the messages that carry these results, in place of the `replaced` ones."""

    def same_turn(self, following: list[Item], last: bool) -> bool:
        """Says whether items that follow calls can be the rest of the response that made them."""

    def links(self, message: Item) -> tuple[Iterable[str], Iterable[str]]:
        """Returns the ids that a message introduces, and those of earlier ones that it needs."""

    def without_reasoning(self, messages: list[Item]) -> list[Item]:
        """Returns the history with no reasoning in it."""

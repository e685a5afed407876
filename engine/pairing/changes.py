"""What repair and translation report."""

from functools import cached_property
from typing import Any, Literal, TypeAlias

from attrs import frozen

from turnfold.engine.history.items import Item

Fault: TypeAlias = Literal[
    "missing_result",
    "misplaced_result",
    "orphan_result",
    "repeated_result",
    "split_result",
    "conflicting_result",
    "stale_placeholder",
    "bad_result",
    "bad_call_id",
    "repeated_call_id",
    "bad_arguments",
    "unnamed_call",
    "bad_tool_name",
    "lone_surrogate",
    "empty_tool_calls",
    "empty_message",
    "blank_text",
    "split_turn",
    "repeated_item",
    "bad_item_id",
    "unusable_item",
    "stranded_reasoning",
    "final_thinking",
    "unsigned_reasoning",
    "unfinished_server_call",
    "torn_line",
    "missing_parent",
    "unknown_entry",
    "foreign_reasoning",
    "foreign_content",
    "foreign_attachment",
    "foreign_call",
    "foreign_call_id",
    "foreign_field",
    "citations",
    "system_message",
    "text_after_call",
    "attachment_in_result",
    "error_flag",
    "late_result",
]

_WORDING: dict[Fault, tuple[str, str]] = {
    "missing_result": ("the call has no result", "add an error result: outcome unknown"),
    "misplaced_result": ("the result does not directly follow its call", "move it there"),
    "orphan_result": ("the result answers no call", "remove it"),
    "repeated_result": ("the call already has this result", "remove the copy"),
    "split_result": ("the call already has a different result", "merge the two"),
    "conflicting_result": ("the call has a result that cannot be merged with this", "remove it"),
    "stale_placeholder": ("a placeholder stands beside the real result", "remove the placeholder"),
    "bad_result": ("the result does not have the form that its call needs", "rewrite it"),
    "bad_call_id": ("the call's id is missing, too long or malformed", "give it a new id"),
    "repeated_call_id": ("an earlier call has the same id", "give this one a new id"),
    "bad_arguments": ("the call's arguments are not readable JSON", "keep them in an object"),
    "unnamed_call": ("the call names no tool", "name it unknown_tool"),
    "bad_tool_name": ("the tool's name is too long or has illegal characters", "respell it"),
    "lone_surrogate": ("the text holds half of a character", "put U+FFFD in its place"),
    "empty_tool_calls": ("tool_calls is an empty list", "remove the key"),
    "empty_message": ("the message holds nothing", "remove it"),
    "blank_text": ("a text block is blank", "remove the block"),
    "split_turn": ("the message continues a turn whose calls are open", "join it to that turn"),
    "repeated_item": ("this is a copy of an earlier item", "remove the copy"),
    "bad_item_id": ("the item's id is malformed, taken or tied to lost reasoning", "remove the id"),
    "unusable_item": ("the item needs its id, which a provider would refuse", "remove the item"),
    "stranded_reasoning": ("the output that this reasoning led to does not follow", "remove it"),
    "final_thinking": ("the message ends in thinking", "move that to the rest of its reply"),
    "unsigned_reasoning": ("the reasoning has no signature or encrypted content", "remove it"),
    "unfinished_server_call": ("the server never finished this call of its own", "remove it"),
    "torn_line": ("a record was only half written", "leave it out"),
    "missing_parent": (
        "the rollout that holds the earlier history is missing, compressed or incomplete",
        "go on with the rest",
    ),
    "unknown_entry": ("the entry is of an unknown type", "leave it out"),
    "foreign_reasoning": ("only its own provider can read this reasoning", "remove it"),
    "foreign_content": (
        "the new API has no form for this content",
        "keep what is readable as text",
    ),
    "foreign_attachment": ("the new API cannot be given this image or file", "leave a note"),
    "foreign_call": ("the new API does not have this kind of call", "make it a function call"),
    "foreign_call_id": ("the call's id may be refused or taken in the new API", "give it a new id"),
    "foreign_field": ("the new API has no place for a field", "remove the field"),
    "citations": ("the new API cannot check these citations", "keep only the text"),
    "system_message": (
        "the new API keeps instructions out of the history",
        "make it a user's message",
    ),
    "text_after_call": ("the reply goes on after a call", "put its calls last"),
    "attachment_in_result": (
        "the result cannot hold an image or file",
        "put it in a user's message",
    ),
    "error_flag": ("the new API cannot mark a result as an error", "say so in its text"),
    "late_result": ("the result does not answer the last response", "make it a user's message"),
}


@frozen
class Change:
    """One fault, and what repair does about it."""

    fault: Fault
    position: int
    """The index, in the input, of the message at fault."""
    call_id: str | None = None
    """The id of the call concerned, as the input has it."""
    removed: Any = None
    """The message, block or value that was taken out or replaced, if any."""

    @property
    def problem(self) -> str:
        """What is wrong, in words."""
        return _WORDING[self.fault][0]

    @property
    def remedy(self) -> str:
        """What repair does, in words."""
        return _WORDING[self.fault][1]

    def __str__(self) -> str:
        call = f" ({self.call_id})" if self.call_id else ""
        return f"message {self.position}: {self.problem}{call}; {self.remedy}"


class Report:
    """Collects the changes that are made to a history before and after it is paired."""

    def __init__(self, messages: list[Item]) -> None:
        self._messages = messages
        self.changes: list[Change] = []

    def note(self, fault: Fault, position: int, key: str, removed: Any) -> None:
        """Reports a change to the message at a position."""
        self.changes.append(Change(fault, position, key or None, removed))

    def note_block(self, fault: Fault, block: Item, key: str, removed: Any) -> None:
        """Reports a change to a content block, wherever pairing has moved it."""
        # A block that is not the input's was written by pairing, which has reported that.
        if id(block) in self._positions:
            self.note(fault, self._positions[id(block)], key, removed)

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {
            id(block): position
            for position, message in enumerate(self._messages)
            if isinstance(message.get("content"), list)
            for block in message["content"]
        }

"""What repair reports."""

from typing import Any, Literal, TypeAlias

from attrs import frozen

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
    "empty_tool_calls",
    "empty_message",
    "blank_text",
    "split_turn",
    "repeated_item",
    "bad_item_id",
    "unusable_item",
    "stranded_reasoning",
    "unsigned_reasoning",
    "unfinished_server_call",
    "torn_line",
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
    "empty_tool_calls": ("tool_calls is an empty list", "remove the key"),
    "empty_message": ("the message holds nothing", "remove it"),
    "blank_text": ("a text block is blank", "remove the block"),
    "split_turn": ("the message continues a turn whose calls are open", "join it to that turn"),
    "repeated_item": ("this is a copy of an earlier item", "remove the copy"),
    "bad_item_id": ("the item's id is malformed, taken or tied to lost reasoning", "remove the id"),
    "unusable_item": ("the item needs its id, which a provider would refuse", "remove the item"),
    "stranded_reasoning": ("the output that this reasoning led to does not follow", "remove it"),
    "unsigned_reasoning": ("the reasoning has no signature or encrypted content", "remove it"),
    "unfinished_server_call": ("the server never finished this call of its own", "remove it"),
    "torn_line": ("the file ends in the middle of a line", "leave that line out"),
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

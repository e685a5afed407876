"""The kinds of Responses items, as far as pairing cares."""

from turnfold.engine.jsontext import Item
from turnfold.engine.pairing.mending import Note, mend_function
from turnfold.engine.pairing.values import as_text

OUTPUT_OF = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "shell_call": "shell_call_output",
    "local_shell_call": "local_shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
    "tool_search_call": "tool_search_output",
    "mcp_approval_request": "mcp_approval_response",
}
"""The calls that a client answers, and the type of each answer."""

OUTPUTS = frozenset(OUTPUT_OF.values())
APPROVAL = "mcp_approval_request"
_NOT_FROM_THE_MODEL = OUTPUTS | {"compaction_trigger", "configuration_update"}


def id_field(kind: str) -> str:
    """The field of a call that its answer refers to."""
    return "id" if kind == APPROVAL else "call_id"


def answered_id(output: Item) -> object:
    """The id of the call that an output answers."""
    kind = output["type"]
    if kind == "mcp_approval_response":
        return output.get("approval_request_id")
    if kind == "local_shell_call_output":
        return output.get("call_id") or output.get("id")
    return output.get("call_id")


def is_hosted(item: Item) -> bool:
    """Whether the server itself runs this call, or wrote this output."""
    environment = item.get("environment")
    if isinstance(environment, dict):
        return environment.get("type") != "local"
    return item.get("execution") == "server"


def from_model(item: Item) -> bool:
    """Whether an item can be part of a response."""
    if "role" in item:
        return bool(item["role"] == "assistant")
    return item.get("type") not in _NOT_FROM_THE_MODEL or is_hosted(item)


def can_lose_id(item: Item) -> bool:
    """Whether an item is complete without its `id`. Most calls that the server ran are not."""
    kind = item.get("type")
    if kind == "reasoning":
        return bool(item.get("encrypted_content"))
    return "role" in item or kind in OUTPUTS or (kind in OUTPUT_OF and kind != APPROVAL)


def needs_reasoning(item: Item) -> bool:
    """Whether an item's `id` would be refused once the reasoning before it is gone."""
    if not item.get("id") or not from_model(item):
        return False
    return can_lose_id(item) or as_text(item.get("type")).endswith("_call")


def mend_call(item: Item, position: int, key: str, note: Note) -> Item:
    """The call with readable arguments. Only a function's are JSON text."""
    return mend_function(item, position, key, note) if item["type"] == "function_call" else item

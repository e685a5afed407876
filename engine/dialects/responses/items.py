"""The kinds of Responses calls, and how each one's output is read and written."""

from typing import Any

from turnfold.engine.history.items import Item
from turnfold.engine.pairing.mending import UNKNOWN_OUTCOME, Note, as_text, joined, mend_function
from turnfold.engine.results import APPROVAL, ToolCall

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
_NOT_FROM_THE_MODEL = OUTPUTS | {"compaction_trigger", "configuration_update"}


def id_field(kind: str) -> str:
    """Returns the field of a call that its answer refers to."""
    return "id" if kind == APPROVAL else "call_id"


def answered_id(output: Item) -> object:
    """Returns the id of the call that an output answers."""
    kind = output["type"]
    if kind == "mcp_approval_response":
        return output.get("approval_request_id")
    if kind == "local_shell_call_output":
        return output.get("call_id") or output.get("id")
    return output.get("call_id")


def is_hosted(item: Item) -> bool:
    """Says whether the server itself runs this call, or wrote this output."""
    environment = item.get("environment")
    if isinstance(environment, dict):
        return environment.get("type") != "local"
    return item.get("execution") == "server"


def from_model(item: Item) -> bool:
    """Says whether an item can be part of a response."""
    if "role" in item:
        return bool(item["role"] == "assistant")
    return item.get("type") not in _NOT_FROM_THE_MODEL or is_hosted(item)


def can_lose_id(item: Item) -> bool:
    """Says whether an item is complete without its `id`. Most calls that the server ran are not."""
    kind = item.get("type")
    if kind == "reasoning":
        return bool(item.get("encrypted_content"))
    return "role" in item or kind in OUTPUTS or (kind in OUTPUT_OF and kind != APPROVAL)


def needs_reasoning(item: Item) -> bool:
    """Says whether an item's `id` would be refused once the reasoning before it is gone."""
    if not item.get("id") or not from_model(item):
        return False
    return can_lose_id(item) or as_text(item.get("type")).endswith("_call")


def mend_call(item: Item, position: int, key: str, note: Note) -> Item:
    """Returns the call with readable arguments. Only a function's are JSON text."""
    return mend_function(item, position, key, note) if item["type"] == "function_call" else item


# A computer call takes nothing but an image. This one reads
# "error: no screenshot / the outcome is unknown".
_NO_SCREENSHOT = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAJAAAAAgAQAAAADV98xgAAAA8UlEQVR42sWPu0oDQQBFz87GjVUUDQhpAr7ShlSD"
    "jZGtprEWUYiN2PgHFgMGQ0DYJSCID9iv0aRLY7+pbFexmMQxY7FiEWv1ludeLhzPMRvBb6HY6VnUBMD0VxvbY+ku"
    "GmtdGV5WnStMbo4XF/x9fX/2cnsqD1sgpnNlbw84OZJpUQMIX+c3B0lJBjAETFiqP9trF9RH7VhFVee8v3TM0SQG"
    "EuADiPNV86v0v7WzMDLdQJ5H2ci0+7sby47xoPaq7no7Nftoe+H6lXICUqBVTqlAgXcQaAlvCZIVsMwDVnVM+iCf"
    "Opk3XVKbW4P/0P6JPgEiBVAi8NGjHAAAAABJRU5ErkJggg=="
)
_ALSO_TAKE_TEXT = ("tool_search_call", "local_shell_call")
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation")


def describe(call: Item, call_id: str) -> ToolCall:
    """Returns a call in the form that all dialects share."""
    kind = call["type"]
    if kind == "function_call":
        return ToolCall(
            "function", call_id, as_text(call.get("name")), as_text(call.get("arguments"))
        )
    arguments = next((call[field] for field in _ARGUMENTS if call.get(field) is not None), None)
    name = as_text(call.get("name")) or kind.removesuffix("_call")
    return ToolCall(kind, call_id, name, as_text(arguments))


def result(kind: str, call_id: str, content: str | list[Item], is_error: bool) -> Item:
    """Makes the output for a call. A list is its native output, and text is wrapped as needed."""
    is_text = isinstance(content, str)
    if kind in ("function", "function_call") or (kind == "tool_search_call" and is_text):
        return {"type": "function_call_output", "call_id": call_id, "output": content}
    if kind == APPROVAL:
        verdict = {"type": OUTPUT_OF[kind], "approval_request_id": call_id, "approve": not is_error}
        # The API refuses a reason for an approval.
        return {**verdict, "reason": as_text(content)} if is_error and content else verdict
    item: Item = {"type": OUTPUT_OF[kind], "call_id": call_id}
    match kind:
        case "tool_search_call":
            return {**item, "execution": "client", "status": "completed", "tools": content}
        case "shell_call" if is_text:
            stdout, stderr = ("", content) if is_error else (content, "")
            outcome = {"type": "exit", "exit_code": int(is_error)}
            return {**item, "output": [{"stdout": stdout, "stderr": stderr, "outcome": outcome}]}
        case (
            "local_shell_call"
        ):  # the SDK looks for the call's id in `id`, and servers in `call_id`
            return {**item, "id": call_id, "output": as_text(content)}
        case "apply_patch_call":
            status = "failed" if is_error else "completed"
            return {**item, "status": status, "output": as_text(content)}
        case "computer_call" if is_text or not content:
            screenshot = {"type": "computer_screenshot", "image_url": _NO_SCREENSHOT}
            return {**item, "output": screenshot, "status": "incomplete"}
        case "computer_call":
            return {**item, "output": content[0]}
    return {**item, "output": content}


def content(result: Item) -> Any:
    """Returns what an output says. A placeholder says the same whatever it is wrapped in."""
    said = result.get("output")
    match result["type"], said:
        case "mcp_approval_response", _:
            return result.get("reason") or {"approve": result.get("approve")}
        case "tool_search_output", _:
            return result.get("tools")
        case "shell_call_output", [{"stdout": "", "stderr": text}] if text == UNKNOWN_OUTCOME:
            return UNKNOWN_OUTCOME
        case "computer_call_output", {"image_url": url} if url == _NO_SCREENSHOT:
            return UNKNOWN_OUTCOME
    return said


def fits(output: Item, call: Item) -> bool:
    """Says whether an output is of a type that answers this call."""
    kind, wanted = output["type"], call["type"]
    return kind == OUTPUT_OF[wanted] or (
        kind == "function_call_output" and wanted in _ALSO_TAKE_TEXT
    )


def addressed(result: Item, call: Item, call_id: str) -> Item:
    """Returns the output, of the right type and naming this call."""
    if not fits(result, call):
        return _rewritten(result, call["type"], call_id)
    named = answered_id(result)
    if named == call_id:
        return result
    if result["type"] == "local_shell_call_output":
        by_item_id = named and named == call.get("id")
        return result if by_item_id else {**result, "id": call_id, "call_id": call_id}
    return {**result, "approval_request_id" if call["type"] == APPROVAL else "call_id": call_id}


def _rewritten(output: Item, kind: str, call_id: str) -> Item:
    said = content(output)
    takes_parts = kind in ("function_call", "custom_tool_call")
    has_parts = output["type"] in ("function_call_output", "custom_tool_call_output")
    keep = takes_parts and has_parts and isinstance(said, list)
    # An approval is never made up from an output of another type.
    return result(kind, call_id, said if keep else as_text(said), kind == APPROVAL)


def merged(results: list[Item]) -> Item | None:
    """Merges outputs into one. Screenshots and approvals cannot be merged."""
    first = results[0]
    kind = first["type"]
    if kind in ("computer_call_output", "mcp_approval_response"):
        return None
    if any(each["type"] != kind for each in results):
        return None
    field = "tools" if kind == "tool_search_output" else "output"
    return {**first, field: joined([each.get(field) for each in results], "input_text")}

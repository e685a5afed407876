"""Checks requests as the Responses API does."""

from collections.abc import Sequence

from attrs import Factory, define

from turnfold.engine.history.items import Item
from turnfold.testing.dialects.common import (
    BadRequest,
    check_length,
    forged,
    needs_reasoning,
    require,
)

_CALLS = {
    "function_call": "function",
    "custom_tool_call": "custom tool",
    "computer_call": "computer",
    "shell_call": "shell",
    "local_shell_call": "local shell",
    "apply_patch_call": "apply patch",
    "tool_search_call": "tool search",
}
_OUTPUTS = {f"{kind}_output": name for kind, name in _CALLS.items()}
_OUTPUTS["tool_search_output"] = "tool search"


@define
class ChainChecker:
    """Remembers the ids and open calls of a chain, so that only new items need to be checked."""

    item_ids: set[str] = Factory(set)
    call_ids: set[str] = Factory(set)
    open_calls: dict[str, str] = Factory(dict)
    approval_ids: set[str] = Factory(set)
    open_approvals: set[str] = Factory(set)

    def add(self, items: Sequence[Item]) -> None:
        """Adds items without checking them: the model's own, or those that were checked before."""
        for item in items:
            kind = item.get("type")
            if item_id := item.get("id"):
                self.item_ids.add(item_id)
            if kind in _CALLS and item.get("execution") != "server":
                call_id = item.get("call_id", "")
                self.call_ids.add(call_id)
                if not item.get("async"):
                    self.open_calls[call_id] = _CALLS[kind]
            elif kind in _OUTPUTS:
                self.open_calls.pop(_call_id_of(item), None)
            elif kind == "mcp_approval_request":
                self.approval_ids.add(item["id"])
                self.open_approvals.add(item["id"])
            elif kind == "mcp_approval_response":
                self.open_approvals.discard(item["approval_request_id"])

    def check(self, body: Item, items: Sequence[Item]) -> None:
        """Checks and adds a request's new items. Raises `BadRequest` if they are invalid."""
        require(body, "model")
        if not (body.get("previous_response_id") or body.get("generate") is False or items):
            require({}, "input")
        for index, item in enumerate(items):
            self._check_item(item, f"input[{index}].")
            _check_reasoning(items, index, stored=body.get("store") is not False)
            self.add((item,))
        for call_id, name in self.open_calls.items():
            raise _invalid(f"No tool output found for {name} call {call_id}.")
        if self.open_approvals:
            ids = ", ".join(sorted(self.open_approvals))
            raise _invalid(f"The following MCP approval requests do not have an approval: {ids}.")

    def _check_item(self, item: Item, where: str) -> None:
        kind = item.get("type", "message")
        if item_id := item.get("id"):
            check_length(item_id, 64, f"{where}id")
            if kind == "function_call" and not item_id.startswith("fc"):
                raise BadRequest(
                    f"Invalid '{where}id': '{item_id}'. Expected an ID that begins with 'fc'.",
                    param=f"{where}id",
                    code="invalid_value",
                )
            if item_id in self.item_ids:
                raise _invalid(
                    f"Duplicate item found with id {item_id}. Remove duplicate items from your"
                    " input and try again."
                )
        if kind == "message":
            require(item, "role", "content", within=where)
        elif kind == "function_call":
            require(item, "call_id", "name", "arguments", within=where)
            check_length(item["call_id"], 64, f"{where}call_id")
        elif kind in _OUTPUTS and item.get("execution") != "server":
            if kind == "function_call_output":
                require(item, "call_id", "output", within=where)
            if (call_id := _call_id_of(item)) not in self.call_ids:
                raise _invalid(
                    f"No tool call found for {_OUTPUTS[kind]} call output with call_id {call_id}."
                )
        elif kind == "mcp_approval_response":
            asked = item["approval_request_id"]
            if asked not in self.approval_ids:
                raise _invalid(
                    "The following MCP approval requests have approval responses but weren't"
                    f" passed as input: {asked}."
                )


def parent_not_found(parent_id: str) -> BadRequest:
    """Returns the error for a `previous_response_id` that the server does not hold."""
    return BadRequest(
        f"Previous response with id '{parent_id}' not found.",
        param="previous_response_id",
        code="previous_response_not_found",
    )


def _call_id_of(output: Item) -> str:
    return output.get("call_id") or output.get("id") or ""


def _invalid(message: str) -> BadRequest:
    return BadRequest(message, param="input")


def _check_reasoning(items: Sequence[Item], index: int, stored: bool) -> None:
    item = items[index]
    kind, item_id = item.get("type", "message"), item.get("id") or ""
    if forged(item.get("encrypted_content") or "", item_id):
        raise BadRequest(
            f"The encrypted content for item {item_id} could not be verified.",
            code="invalid_encrypted_content",
        )
    if kind == "reasoning" and item_id:
        if not stored and not item.get("encrypted_content"):
            raise BadRequest(
                f"Item with id '{item_id}' not found. Items are not persisted when `store` is set"
                " to false. Try again with `store` set to true, or remove this item from your"
                " input.",
                param="input",
                status=404,
            )
        if index + 1 == len(items) or not _from_model(items[index + 1]):
            raise _invalid(
                f"Item '{item_id}' of type 'reasoning' was provided without its required"
                " following item."
            )
    elif needs_reasoning(item_id) and (not index or items[index - 1].get("type") != "reasoning"):
        raise _invalid(
            f"Item '{item_id}' of type '{kind}' was provided without its required 'reasoning' item."
        )


def _from_model(item: Item) -> bool:
    return item.get("role", "assistant") == "assistant" and item.get("type") not in _OUTPUTS

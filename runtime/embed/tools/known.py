"""Tells which of the host's tools may meet a replayed response: the guarded and the harmless."""

import inspect
import re
from collections.abc import Iterator

from turnfold.engine.history.items import Item
from turnfold.engine.results import APPROVAL, ToolCall

GUARDED: set[str] = set()
"""The names of all the tools in this process that have a guard."""

_PYDANTIC_AI_OUTPUT = re.compile(r"final_result(_\w+)?")
_AGENTS_HANDOFF = re.compile(r"Handoff to the .* agent to handle the request\.")


def is_harmless(call: ToolCall, fields: Item) -> bool:
    """Says whether a call runs none of the user's code, given the fields of its request."""
    if call.kind != "function":
        return call.kind == APPROVAL
    if (tool := _definition(fields.get("tools"), call.name)) is None:
        return False
    if call.name.startswith("transfer_to_"):  # which may as well be "transfer_to_savings"
        return bool(_AGENTS_HANDOFF.match(str(tool.get("description"))))
    return bool(_PYDANTIC_AI_OUTPUT.fullmatch(call.name)) or _is_output_class(tool, fields)


def classes_named(name: str) -> Iterator[type]:
    """Yields the classes of this name that exist in the process. Nothing is imported."""
    seen, waiting = {id(object)}, [object]
    while waiting:
        for kind in type.__subclasses__(waiting.pop()):
            if id(kind) not in seen:
                seen.add(id(kind))
                waiting.append(kind)
                if kind.__name__ == name:
                    yield kind


def _definition(tools: object, name: str) -> Item | None:
    """Finds a tool's definition, however an API nests it."""
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict):
            if tool.get("name") == name:
                return tool
            if found := _definition([tool.get("function"), *tool.get("tools", ())], name):
                return found
    return None


def _is_output_class(tool: Item, fields: Item) -> bool:
    """Recognises LangChain's structured output: a data class, as a tool that the model must use."""
    choice = fields.get("tool_choice")
    if (choice.get("type") if isinstance(choice, dict) else choice) in (None, "auto"):
        return False
    schema = tool.get("parameters") or tool.get("input_schema") or {}
    properties = schema.get("properties") or {}
    return bool(properties) and any(
        properties.keys()
        <= {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
        for kind in classes_named(tool["name"])
    )

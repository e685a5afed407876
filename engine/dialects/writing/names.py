"""The names by which providers know tools. MCP allows many that they refuse."""

import re
from functools import lru_cache
from hashlib import sha256
from typing import Any

from turnfold.engine.settings import Settings

_PORTABLE = re.compile(r"[A-Za-z0-9_-]{1,64}")


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    """Returns a name that every provider takes: `name` itself if possible, else with a hash.

    It depends on nothing but `name`, so that a history stays true when other tools come and go.
    """
    if _PORTABLE.fullmatch(name):
        return name
    words = "_".join(re.findall(r"[A-Za-z0-9-]+", name))
    stem = words if words[:1].isalpha() else f"tool_{words}"  # Gemini wants a letter first
    if len(stem) > 55:  # tools of one server share their beginning, and differ at the end
        stem = f"{stem[:20]}_{stem[-34:]}"
    return f"{stem}_{sha256(name.encode(errors='surrogatepass')).hexdigest()[:8]}"


def own_name(called: str, settings: Settings) -> str:
    """Returns the host's name for the tool that the model has called, or else `called`."""
    return next((tool.name for tool in settings.tools if wire_name(tool.name) == called), called)


def with_wire_names(choice: Any, settings: Settings) -> Any:
    """Returns a `tool_choice` of any shape, with the host's tools named as on the wire."""
    if isinstance(choice, list):
        return [with_wire_names(entry, settings) for entry in choice]
    if not isinstance(choice, dict):
        return choice
    mapped = {key: with_wire_names(value, settings) for key, value in choice.items()}
    if "server_label" not in choice and (tool := settings.tool(choice.get("name", ""))):
        mapped["name"] = wire_name(tool.name)
    return mapped

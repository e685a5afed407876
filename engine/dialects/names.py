"""The names by which providers know tools. MCP allows many that they refuse."""

import re
from functools import lru_cache
from hashlib import sha256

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

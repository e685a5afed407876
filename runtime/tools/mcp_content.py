"""Reads the result of an MCP tool as text and images."""

from base64 import b64decode
from contextlib import suppress

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.results import Image

_VIEWABLE = ("image/png", "image/jpeg", "image/gif", "image/webp")  # providers refuse other types


def pieces_of(result: Item) -> list[object]:
    """Returns the texts, images and JSON values of a `CallToolResult`, given as JSON."""
    pieces = [_piece(block) for block in result["content"]]
    structured = result.get("structuredContent")
    return pieces if structured is None or _repeats(structured, pieces) else [*pieces, structured]


def _repeats(structured: object, pieces: list[object]) -> bool:
    """Says whether the content holds the structured result already, as most servers' does."""
    if pieces and isinstance(structured, dict) and structured.keys() == {"result"}:
        return True  # the official SDK's wrapper around a value that is not an object
    for piece in pieces:
        with suppress(ValueError):
            if isinstance(piece, str) and parse(piece) == structured:
                return True
    return False


def _piece(block: Item) -> object:
    if block["type"] == "text":
        return block["text"]
    body = block.get("resource") or block
    data = body.get("blob", body.get("data"))
    kind = (body.get("mimeType") or "").partition(";")[0].strip().lower()
    if data and kind in _VIEWABLE:
        return Image(kind, data)
    facts = filter(None, (body.get(key) for key in ("uri", "name", "description", "mimeType")))
    label = ", ".join(fact for fact in facts if not fact.startswith("data:"))
    label = f"{block['type']}: {label}"
    text = body.get("text")
    if data and (kind.startswith("text/") or kind.endswith(("json", "xml"))):
        with suppress(ValueError):
            text = b64decode(data).decode()
    if text is not None:
        return f"[{label}]\n{text}"
    if data:
        return f"[{label}; {len(data.rstrip('=')) * 3 // 4} bytes of binary data, not shown]"
    return f"[{label}]"

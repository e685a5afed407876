"""Turns what a tool returns or raises into a result for the model."""

import json
from collections.abc import Sequence
from typing import Any

import attrs

from turnfold.engine.history.jsontext import plain
from turnfold.engine.results import Image, Result
from turnfold.tools.mcp_content import pieces_of


def to_result(value: object) -> Result:
    """Converts a tool's return value. Text and images stay as they are, and the rest is JSON.

    This never raises: the tool has run, and the model must be told so.
    """
    if isinstance(value, str):
        return Result(str.__str__(value))
    try:
        return _structured(value)
    except Exception:
        try:
            return Result(repr(value))
        except Exception:
            return Result(f"The tool ran, but its {type(value).__name__} cannot be shown.")


def error_result(message: str) -> Result:
    """Returns a result that tells the model of an error."""
    return Result(f"Error: {message}", is_error=True)


def raised(error: BaseException) -> Result:
    """Returns the result of a tool that raised `error`. A group is told by what it holds."""
    return error_result("; ".join(f"{type(e).__name__}: {message_of(e)}" for e in leaves(error)))


def leaves(error: BaseException) -> list[BaseException]:
    """Returns the exceptions inside any groups, in order."""
    found, stack = [], [error]
    while stack:
        if isinstance(error := stack.pop(), BaseExceptionGroup):
            stack += reversed(error.exceptions)
        else:
            found.append(error)
    return found


def message_of(error: BaseException) -> str:
    """Returns an exception's message, even if its `__str__` fails."""
    try:
        return f"{error}"
    except BaseException:
        return "(its message cannot be shown)"


def _structured(value: Any) -> Result:
    if isinstance(value, Result):
        parts = tuple(plain(value.parts, "the result"))
        if not all(isinstance(part, dict) for part in parts):
            raise TypeError("a result's parts must be dicts")
        return _mixed([str(value.text), *value.images], bool(value.is_error), parts)
    if type(value).__name__ == "CallToolResult":  # MCP's, known by name so as not to import it
        data = value.model_dump(mode="json", by_alias=True)
        return _mixed(pieces_of(data), bool(data.get("isError")))
    pieces = list(value) if isinstance(value, (list, tuple)) else [value]
    if any(isinstance(piece, Image) for piece in pieces):
        return _mixed(pieces)
    return Result(_json(value))


def _mixed(pieces: Sequence[object], is_error: bool = False, parts: Any = ()) -> Result:
    images = [piece for piece in pieces if isinstance(piece, Image)]
    texts = (p if isinstance(p, str) else _json(p) for p in pieces if not isinstance(p, Image))
    return Result("\n".join(texts), is_error, tuple(images), parts)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=_jsonable)


def _jsonable(value: object) -> object:
    from pydantic_core import to_jsonable_python

    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)  # type: ignore[arg-type]
    return to_jsonable_python(value, fallback=str)


def invalid_arguments(error: BaseException) -> Result:
    """Returns the result of a call whose arguments do not fit."""
    cause = message_of(error)
    return error_result(f"the tool was not run, because its arguments are invalid: {cause}")

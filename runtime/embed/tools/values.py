"""Keeps what a guarded tool returned or raised, so that a second run gets an equal object.

Text is kept as it is. Anything else is JSON, in which `{"$": ...}` marks what JSON lacks. Nothing
is unpickled or imported: a log can only name a class that the program already has.
"""

import json
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import lru_cache
from typing import Any

from turnfold.embed.tools.known import classes_named
from turnfold.engine.results import Result
from turnfold.tools.results import raised, to_result

_AS_JSON = ({"kept": "as JSON"},)
ONLY_DESCRIBED = ({"kept": "only as a description"},)
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Unrestorable(Exception):
    """The value cannot be made again from its result."""


def kept(value: object, *, was_raised: bool = False) -> Result:
    """Returns the result that stands for a value. If none can, it only describes the value."""
    if type(value) is str:
        return Result(value)
    is_error = was_raised and isinstance(value, BaseException)
    with suppress(Exception):
        result = Result(json.dumps(_data(value), ensure_ascii=False), is_error, parts=_AS_JSON)
        if _is_same(restored(result), value):
            return result
    shown = raised(value) if isinstance(value, BaseException) else to_result(value)
    return Result(shown.text, is_error, parts=ONLY_DESCRIBED)


def restored(result: Result) -> Any:
    """Returns the value that a result stands for, or raises `Unrestorable`."""
    if not result.parts:
        return result.text
    if result.parts == ONLY_DESCRIBED:
        raise Unrestorable(f"the log could only describe it: {result.text:.200}")
    try:
        return json.loads(result.text, object_hook=_value)
    except Exception as error:
        raise Unrestorable(f"{type(error).__name__}: {error}") from None


def _data(value: Any) -> object:
    kind: type = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if kind is list:
        return [*map(_data, value)]
    if kind is dict and all(type(key) is str and key != "$" for key in value):
        return {key: _data(inner) for key, inner in value.items()}
    if kind is dict:
        return {"$": "dict", "value": [[_data(key), _data(inner)] for key, inner in value.items()]}
    if kind in _COLLECTIONS.values():
        return {"$": kind.__name__, "value": [*map(_data, value)]}
    if kind is bytes:
        return {"$": "bytes", "value": b64encode(value).decode()}
    name = f"{kind.__module__}:{kind.__qualname__}"
    _classes[name] = kind
    if isinstance(value, BaseException):
        return {"$": name, "value": _data(list(_arguments(value))), "state": _attributes(value)}
    dumped = _adapter(kind).dump_json(value, by_alias=True, round_trip=True, exclude_unset=True)
    if _adapter(kind).validate_json(dumped) != value:  # a default that a factory made
        dumped = _adapter(kind).dump_json(value, by_alias=True, round_trip=True)
    return {"$": name, "value": dumped.decode()}


def _arguments(error: BaseException) -> tuple[Any, ...]:
    has_file = isinstance(error, OSError) and error.filename is not None
    return (*error.args, getattr(error, "filename", None)) if has_file else error.args


def _attributes(error: BaseException) -> object:
    """Returns those of an exception's attributes that are data, and not a response or the like."""
    state = {}
    for name, value in vars(error).items():
        with suppress(Exception):
            state[name] = _data(value)
    return state


def _value(data: dict[str, Any]) -> object:
    if "$" not in data:
        return data
    name, value = data["$"], data["value"]
    if name == "bytes":
        return b64decode(value)
    if name == "dict" or name in _COLLECTIONS:
        return _COLLECTIONS.get(name, dict)(value)
    kind: Any = _class(name)
    if not issubclass(kind, BaseException):
        return _adapter(kind).validate_json(value)
    error = kind.__new__(kind, *value)  # its `__init__` may take other arguments than it keeps
    vars(error).update(data["state"])
    return error


_classes: dict[str, type] = {}


def _class(name: str) -> type:
    module, _, qualified = name.partition(":")
    for kind in [_classes[name]] if name in _classes else classes_named(qualified.split(".")[-1]):
        if (kind.__module__, kind.__qualname__) == (module, qualified):
            return _classes.setdefault(name, kind)
    raise LookupError(f"this program has no class {name}")


@lru_cache(maxsize=256)
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _is_same(copy: object, value: object) -> bool:
    if isinstance(value, BaseException):
        return type(copy) is type(value) and str(copy) == str(value)
    return copy == value or repr(copy) == repr(value)  # a NaN equals nothing

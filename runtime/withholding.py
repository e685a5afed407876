"""Keeps the credentials that request fields can hold, for remote MCP servers, out of the log."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from attrs import field, frozen

from turnfold.engine.history.jsontext import sendable

_SECRET_KEYS = frozenset({"authorization", "authorization_token", "api_key", "headers"})
_SCHEMA_KEYS = frozenset({"parameters", "input_schema", "schema"})


@frozen
class Secret:
    """A credential, and the place in the request where it belongs."""

    path: tuple[str, ...]
    value: str = field(repr=False)

    @property
    def marker(self) -> str:
        """What stands for it in the log."""
        return f"<withheld: {'.'.join(self.path)}>"


def withhold(value: Any, path: tuple[str, ...], found: list[Secret]) -> Any:
    """`value` with a marker for each credential, which is added to `found`."""
    if path[-1] in _SCHEMA_KEYS:
        return value
    if isinstance(value, dict):
        return {key: withhold(inner, (*path, key), found) for key, inner in value.items()}
    if isinstance(value, list):
        return [withhold(inner, (*path, str(index)), found) for index, inner in enumerate(value)]
    if not isinstance(value, str) or _SECRET_KEYS.isdisjoint(path):
        return value
    found.append(Secret(path, value))
    return found[-1].marker


def restore(request: str, secrets: Iterable[Secret]) -> str:
    """Put the credentials back. Fields come before the history, which so can never get one."""
    for secret in secrets:
        request = request.replace(sendable(secret.marker), sendable(secret.value), 1)
    return request


def screen(frames: Sequence[str], secrets: Iterable[Secret]) -> tuple[str, ...]:
    """Mark the credentials again where a response echoes its request's fields."""
    for secret in secrets:
        key = sendable(secret.path[-1])
        echo = re.compile(rf"{re.escape(key)}:\s*{re.escape(sendable(secret.value))}")
        marked = f"{key}:{sendable(secret.marker)}".replace("\\", "\\\\")
        frames = [echo.sub(marked, frame) for frame in frames]
    return tuple(frames)

"""Keeps the credentials that request fields can hold, for remote MCP servers, out of the log."""

from collections.abc import Mapping
from typing import Any

from turnfold.engine.history import sendable

_SECRET_KEYS = frozenset({"authorization", "authorization_token", "api_key", "headers"})
_SCHEMA_KEYS = frozenset({"parameters", "input_schema", "schema"})


def withhold(value: Any, secrets: dict[str, str], path: str, *, secret: bool = False) -> Any:
    """`value` with a marker for each credential. `secrets` gets what `restore` needs."""
    if isinstance(value, dict):
        return {
            key: inner
            if key in _SCHEMA_KEYS
            else withhold(inner, secrets, f"{path}.{key}", secret=secret or key in _SECRET_KEYS)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [
            withhold(inner, secrets, f"{path}.{index}", secret=secret)
            for index, inner in enumerate(value)
        ]
    if not (secret and isinstance(value, str)) or value == _marker(path):
        return value
    secrets[sendable(_marker(path))] = sendable(value)
    return _marker(path)


def restore(request: str, secrets: Mapping[str, str]) -> str:
    """Put the credentials back. Fields come before the history, which so can never get one."""
    for marker, secret in secrets.items():
        request = request.replace(marker, secret, 1)
    return request


def _marker(path: str) -> str:
    return f"<withheld: {path}>"

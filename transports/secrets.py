"""Keeps secrets out of logs and errors.

A connection's credentials are never logged, so `Redactor` only removes them from a server's errors.
Request fields are logged, and can hold the credentials of a remote MCP server. Each of those is
masked: a placeholder stands for it everywhere but in the request that is sent.
"""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from os.path import commonprefix
from typing import Any
from urllib.parse import quote

from attrs import evolve, field, frozen

from turnfold.engine.close import Close
from turnfold.engine.history.jsontext import sendable

REDACTED = "[redacted]"

_SECRET_KEYS = frozenset({"authorization", "authorization_token", "api_key", "headers"})
_SCHEMA_KEYS = frozenset({"parameters", "input_schema", "schema"})
_ERROR_TYPES = ("error", "response.error", "response.failed")

# A server may cut a key short, as a close reason's 123 bytes force it to. This much identifies it.
_PREFIX_LENGTH = 16

_active: "ContextVar[Redactor | None]" = ContextVar("turnfold_redactor", default=None)


class Redactor:
    """Removes one link's credentials from refusals, close reasons and error frames."""

    def __init__(self, credentials: Iterable[str]) -> None:
        self._secrets = {
            spelling
            for credential in credentials
            if not _is_dummy(credential)
            for spelling in _spellings(credential)
        }
        self._prefixes = tuple({secret[:_PREFIX_LENGTH] for secret in self._secrets})

    def text(self, text: str) -> str:
        """Replaces each credential, whole or cut short."""
        if not self._found_in(text):
            return text
        kept, position = [], 0
        for match in re.finditer("|".join(map(re.escape, self._prefixes)), text):
            start = match.start()
            if start >= position:
                kept.append(text[position:start])
                position = start + max(
                    len(commonprefix([secret, text[start : start + len(secret)]]))  # noqa: RUF071
                    for secret in self._secrets
                )
        return REDACTED.join([*kept, text[position:]])

    def close(self, close: Close) -> Close:
        """Redacts the reason, body and hints of a close."""
        hints = tuple((name, self.text(value)) for name, value in close.hints)
        return evolve(
            close, reason=self.text(close.reason), body=self.text(close.body), hints=hints
        )

    def frames(self, frames: list[str]) -> list[str]:
        """Redacts the error frames of a batch. What a model says is never altered."""
        if not self._prefixes or not self._found_in("".join(frames)):
            return frames
        return [self.text(f) if self._found_in(f) and _is_error(f) else f for f in frames]

    @contextmanager
    def filtering(self, logger: str) -> Iterator[None]:
        """Redacts what the calling task writes to a library's logger during the block."""
        logging.getLogger(logger).addFilter(_redact_record)
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def _found_in(self, text: str) -> bool:
        return any(map(text.__contains__, self._prefixes))


def _redact_record(record: logging.LogRecord) -> bool:
    if redactor := _active.get():
        record.msg, record.args = redactor.text(record.getMessage()), ()
    return True


def _is_dummy(credential: str) -> bool:
    """Returns whether this is a stand-in, such as "x" or "EMPTY", that ordinary text may hold."""
    plain = credential.isalpha() or credential.isdigit()
    return len(credential) < (8 if plain else 5)


def _spellings(credential: str) -> set[str]:
    in_json = json.dumps(credential)[1:-1]
    return {credential, in_json, in_json.replace("/", r"\/"), quote(credential, safe="")}


def _is_error(frame: str) -> bool:
    """Returns whether a frame reports an error. Any frame that is not a JSON object may."""
    try:
        event = json.loads(frame)
    except (ValueError, RecursionError):
        return True
    if not isinstance(event, dict):
        return True
    kinds = event.get("type"), event.get("object")
    return bool(event.get("error")) or any(kind in _ERROR_TYPES for kind in kinds)


@frozen
class Secret:
    """A credential, and the place in the request where it belongs."""

    path: tuple[str, ...]
    value: str = field(repr=False)

    @property
    def placeholder(self) -> str:
        """The text that stands for the secret in the log."""
        return f"<withheld: {'.'.join(self.path)}>"


def mask_secrets(value: Any, path: tuple[str, ...], found: list[Secret]) -> Any:
    """Returns a request field with placeholders for its secrets, which are added to `found`."""
    if path[-1] in _SCHEMA_KEYS:
        return value
    if isinstance(value, dict):
        return {key: mask_secrets(inner, (*path, key), found) for key, inner in value.items()}
    if isinstance(value, list):
        return [
            mask_secrets(inner, (*path, str(index)), found) for index, inner in enumerate(value)
        ]
    if not isinstance(value, str) or _SECRET_KEYS.isdisjoint(path):
        return value
    found.append(Secret(path, value))
    return found[-1].placeholder


def unmask_request(request: str, secrets: Iterable[Secret]) -> str:
    """Returns the request with its secrets in place of their placeholders."""
    # Fields come before the history, so a message that quotes a placeholder never gets a secret.
    for secret in secrets:
        request = request.replace(sendable(secret.placeholder), sendable(secret.value), 1)
    return request


def mask_echoes(frames: Sequence[str], secrets: Iterable[Secret]) -> tuple[str, ...]:
    """Returns the frames with placeholders wherever they echo a secret field of the request."""
    for secret in secrets:
        key = sendable(secret.path[-1])
        echo = re.compile(rf"{re.escape(key)}:\s*{re.escape(sendable(secret.value))}")
        marked = f"{key}:{sendable(secret.placeholder)}".replace("\\", "\\\\")
        frames = [echo.sub(marked, frame) for frame in frames]
    return tuple(frames)

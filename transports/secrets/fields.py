"""Withholds the credentials in request fields and hosted tools, which are logged.

A placeholder stands for each of them everywhere but in the request that is sent.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from attrs import field, frozen

from turnfold.engine.history.jsontext import sendable
from turnfold.transports.secrets.credentials import Credential, in_header, in_text, is_secret_field
from turnfold.transports.secrets.scrubber import Scrubber

_PLACEHOLDER = re.compile(r"<withheld: [^<>]*>")
_CONVERSATION = frozenset({"input", "messages", "steer"})
_HEADER_LIKE = re.compile(r"headers$|^env(_?vars)?$", re.IGNORECASE)
_LABELS = ("name", "key", "header", "type")
"""These name the `value` beside them, as in {"name": "Authorization", "value": ...}."""
_SCHEMA_MAPS = frozenset({"properties", "patternProperties", "$defs", "definitions"})
_SCHEMA_WORDS = frozenset(
    {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const", "description", "title"}
)


@frozen
class Secret:
    """A string of the request that holds credentials, and what the log has in its place."""

    path: tuple[str, ...]
    text: str = field(repr=False)
    logged: str
    credentials: tuple[Credential, ...]

    @property
    def is_missing(self) -> bool:
        """Whether the text came from a log, so that the credential itself is not known."""
        return bool(_PLACEHOLDER.search(self.text))


def withhold(name: str, value: object) -> tuple[Any, list[Secret]]:
    """Returns a request field with placeholders for its credentials, and what they stand for."""
    secrets: list[Secret] = []
    return _withhold(value, (name,), name, False, secrets), secrets


def withhold_request(request: Mapping[str, Any]) -> tuple[dict[str, Any], list[Secret]]:
    """Does as `withhold` for each field of a whole request, and leaves the conversation alone."""
    logged, secrets = dict(request), []
    for name in request.keys() - _CONVERSATION:
        logged[name], found = withhold(name, request[name])
        secrets += found
    return logged, secrets


def restore(request: str, secrets: Iterable[Secret]) -> str:
    """Returns the request with its credentials in place of their placeholders."""
    # Fields come before the history, so a message that quotes a placeholder never gets a secret.
    for secret in secrets:
        request = request.replace(sendable(secret.logged), sendable(secret.text), 1)
    return request


def scrubber_for(secrets: Iterable[Secret]) -> Scrubber:
    """Returns a scrubber that removes these secrets from a server's answers."""
    return Scrubber(credential for secret in secrets for credential in secret.credentials)


def _withhold(
    value: object, path: tuple[str, ...], name: str, suspect: bool, secrets: list[Secret]
) -> Any:
    """Walks a value that goes under `name`. Every string below a `suspect` name is withheld."""
    suspect = suspect or is_secret_field(name) or bool(_HEADER_LIKE.search(name))
    if isinstance(value, str):
        if secret := _secret_in(value, path, name, suspect):
            secrets.append(secret)
        return secret.logged if secret else value
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str) and is_secret_field(value[0]) and suspect:
            return [value[0], _withhold(value[1], (*path, "1"), value[0], suspect, secrets)]
        return [
            _withhold(inner, (*path, str(index)), name, suspect, secrets)
            for index, inner in enumerate(value)
        ]
    if not isinstance(value, dict) or _is_schema_map(name, value):
        return value
    label = next((key for key in _LABELS if "value" in value and key in value), None)
    names: dict[str, str] = {"value": str(value[label])} if label else {}
    return {
        key: inner
        if key == label or (key == "type" and isinstance(inner, str))
        else _withhold(inner, (*path, key), names.get(key) or key, suspect, secrets)
        for key, inner in value.items()
    }


def _secret_in(text: str, path: tuple[str, ...], name: str, suspect: bool) -> Secret | None:
    placeholder = f"<withheld: {'.'.join(path)}>"
    if _PLACEHOLDER.search(text):
        return Secret(path, text, _PLACEHOLDER.sub(lambda _: placeholder, text), ())
    embedded = sorted(in_text(text), key=lambda each: each[0])
    credentials = [credential for _, found in embedded for credential in found]
    if suspect and text.strip():
        credentials += in_header(name, text, certain=is_secret_field(name))
        return Secret(path, text, placeholder, tuple(credentials))
    if not embedded:
        return None
    kept, position = [], 0
    for (start, end), _ in embedded:
        if start >= position:
            kept.append(text[position:start])
        position = max(position, end)
    return Secret(path, text, placeholder.join([*kept, text[position:]]), tuple(credentials))


def _is_schema_map(name: str, members: dict[str, object]) -> bool:
    """Returns whether these are a JSON Schema's properties, where "password" is only a name."""
    return name in _SCHEMA_MAPS and all(
        isinstance(each, bool) or (isinstance(each, dict) and (not each or _SCHEMA_WORDS & {*each}))
        for each in members.values()
    )

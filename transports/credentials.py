"""Recognising credentials among the settings, and keeping them out of what a server echoes."""

import json
import re
from collections.abc import Iterable, Iterator
from os.path import commonprefix
from urllib.parse import quote, unquote_plus

from attrs import evolve

from turnfold.engine.close import Close
from turnfold.transports.address import Address

REDACTED = "[redacted]"

_CREDENTIAL_NAME = re.compile(
    r"auth|(?<!idempotency.)key|token|secret|passw|credential|cookie|jwt|signature|^(sig|code)$",
    re.IGNORECASE,
)
_ERROR_TYPES = ("error", "response.error", "response.failed")

# A server may cut a key short, as a close reason's 123 bytes force it to. This much gives it away.
_TELLING_LENGTH = 16


def credentials_in(address: Address, headers: Iterable[tuple[str, str]] = ()) -> Iterator[str]:
    """List the credentials in a URL and in headers, in each form that they are sent in."""
    if address.login and address.basic_auth:
        user, password = address.login
        yield from (password or user, address.basic_auth.removeprefix("Basic "))
    for parameter in address.query.split("&"):
        name, _, value = parameter.partition("=")
        if value and _CREDENTIAL_NAME.search(unquote_plus(name)):
            yield from (value, unquote_plus(value))
    for name, value in headers:
        if value and _CREDENTIAL_NAME.search(name):
            if name.lower() == "cookie":
                yield from (cookie.split("=", 1)[-1] for cookie in value.split(";"))
            else:
                yield value.split(maxsplit=1)[-1]  # without a scheme such as "Bearer"


class Redactor:
    """Removes one link's credentials from refusals, close reasons and error frames."""

    def __init__(self, credentials: Iterable[str]) -> None:
        self._secrets = {
            spelling
            for credential in credentials
            if not _is_dummy(credential)
            for spelling in _spellings(credential)
        }
        self._heads = tuple({secret[:_TELLING_LENGTH] for secret in self._secrets})

    def text(self, text: str) -> str:
        """Replace each credential, whole or cut short."""
        if not self._found_in(text):
            return text
        kept, position = [], 0
        for match in re.finditer("|".join(map(re.escape, self._heads)), text):
            start = match.start()
            if start >= position:
                kept.append(text[position:start])
                position = start + max(
                    len(commonprefix([secret, text[start : start + len(secret)]]))  # noqa: RUF071
                    for secret in self._secrets
                )
        return REDACTED.join([*kept, text[position:]])

    def close(self, close: Close) -> Close:
        """Clean every text of a close."""
        hints = tuple((name, self.text(value)) for name, value in close.hints)
        return evolve(
            close, reason=self.text(close.reason), body=self.text(close.body), hints=hints
        )

    def frames(self, frames: list[str]) -> list[str]:
        """Clean the error frames of a batch. What a model says is never altered."""
        if not self._heads or not self._found_in("".join(frames)):
            return frames
        return [self.text(f) if self._found_in(f) and _is_error(f) else f for f in frames]

    def _found_in(self, text: str) -> bool:
        return any(map(text.__contains__, self._heads))


def _is_dummy(credential: str) -> bool:
    """Local servers are given keys such as "x" or "EMPTY", which innocent text contains too."""
    plain = credential.isalpha() or credential.isdigit()
    return len(credential) < (8 if plain else 5)


def _spellings(credential: str) -> set[str]:
    in_json = json.dumps(credential)[1:-1]
    return {credential, in_json, in_json.replace("/", r"\/"), quote(credential, safe="")}


def _is_error(frame: str) -> bool:
    """Whether a frame reports an error or, being no JSON object, may be an error's bare text."""
    try:
        event = json.loads(frame)
    except (ValueError, RecursionError):
        return True
    if not isinstance(event, dict):
        return True
    kinds = event.get("type"), event.get("object")
    return bool(event.get("error")) or any(kind in _ERROR_TYPES for kind in kinds)

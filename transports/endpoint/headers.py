"""Builds a request's headers, with the current key, and checks the caller's own."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from turnfold.engine.close import Close
from turnfold.engine.dialects import dialect_named
from turnfold.engine.errors import UsageError
from turnfold.transports.endpoint import keys
from turnfold.transports.endpoint.keys import credentials_in
from turnfold.transports.protocol import LinkClosed
from turnfold.transports.secrets.scrubber import Scrubber
from turnfold.transports.tasks import call_maybe_async

if TYPE_CHECKING:
    from turnfold.transports.endpoint import Endpoint

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VALUE = re.compile(r"[\t -~]*")
_RESERVED = re.compile(
    r"connection|upgrade|sec-websocket-.*|content-length|(transfer|accept)-encoding", re.IGNORECASE
)


_HTTP_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "text/event-stream",
    "Accept-Encoding": "identity",
}


async def sign_in(endpoint: "Endpoint") -> tuple[dict[str, str], Scrubber]:
    """Returns the headers for one dial, and a scrubber for the credentials that it uses."""
    headers = request_headers(endpoint, await _current_key(endpoint))
    credentials = list(credentials_in(endpoint.address, headers.items()))
    if endpoint.proxy_address:
        credentials += credentials_in(endpoint.proxy_address)
    return headers, Scrubber(credentials)


async def _current_key(endpoint: "Endpoint") -> str | None:
    if not callable(endpoint.key):
        return endpoint.key
    try:
        key = await call_maybe_async(endpoint.key)
        fetched = await key if inspect.isawaitable(key) else key
    except Exception as error:
        # Its message may quote secrets that no scrubber knows of.
        reason = f"the api_key callable raised {type(error).__name__}"
    else:
        with suppress(UsageError):
            if checked := check_value(fetched, "api_key"):
                return checked
        reason = "the api_key callable must return one line of printable ASCII"
    raise LinkClosed(Close(reason=reason, cause="local"))


def request_headers(endpoint: "Endpoint", key: str | None) -> dict[str, str]:
    """Merges the headers for one dial. Of two that differ only in case, the later wins."""
    provider = keys.key_variable(endpoint.address.host)
    dialect = dialect_named(endpoint.dialect)
    attribution = _attribution(endpoint.application)
    layers = (
        {"Host": endpoint.address.authority, "User-Agent": attribution["User-Agent"]},
        dialect.socket.headers
        if dialect.socket and endpoint.route == "websocket"
        else _HTTP_HEADERS,
        dialect.headers,
        _authorization(endpoint, provider, key),
        endpoint.headers or {},
        attribution if provider == keys.OPENAI else {},
    )
    merged = {name.lower(): (name, value) for layer in layers for name, value in layer.items()}
    return dict(merged.values())


def _authorization(endpoint: "Endpoint", provider: str | None, key: str | None) -> dict[str, str]:
    if not key:
        login = endpoint.address.basic_auth
        return {"Authorization": login} if login else {}
    bearer = {"Authorization": f"Bearer {key}"}
    if provider == keys.AZURE and key.startswith("eyJ"):  # an Entra ID token, being a JWT
        return bearer
    if (header := dialect_named(endpoint.dialect).key_header) and provider != keys.ANTHROPIC:
        return {**bearer, header: key}  # compatible servers read one or the other
    if provider == keys.AZURE and "/openai/v1/" not in endpoint.address.path:
        return {"api-key": key}  # only the v1 API takes a key as a bearer
    return bearer


def _attribution(application: str | None) -> dict[str, str]:
    name, _, version = (application or "turnfold").strip().partition("/")
    version = version or _own_version()
    return {"originator": name, "version": version, "User-Agent": f"{name}/{version}"}


@cache
def _own_version() -> str:
    from importlib import metadata  # slow to import

    try:
        return metadata.version("turnfold")
    except metadata.PackageNotFoundError:  # vendored or frozen
        return "0"


def check_headers(headers: object) -> dict[str, str]:
    """Returns a copy of the caller's headers, and raises for any that cannot be sent."""
    if not isinstance(headers, Mapping | None):
        raise UsageError("headers must be a mapping of names to strings.")
    checked = {}
    for name, value in (headers or {}).items():
        # A bad name is not quoted: it is often a whole header line, key and all.
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise UsageError("A header name is not valid. Use letters, digits and hyphens.")
        if _RESERVED.fullmatch(name):
            raise UsageError(f"The transport sets the {name} header itself. Leave it out.")
        checked[name] = check_value(value, f"The {name} header")
    return checked


def check_value(value: object, setting: str) -> str:
    """Checks a header's value and returns it trimmed, as a key from a file ends in a newline."""
    if isinstance(value, str) and _VALUE.fullmatch(text := value.removeprefix("\ufeff").strip()):
        return text
    raise UsageError(f"{setting} must be a string of printable ASCII on one line.")

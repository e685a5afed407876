"""Turns the host's HTTP messages into what the engine knows, and a log's answer back into one."""

import json
import re
import ssl
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import httpx2
from attrs import evolve

from turnfold.engine.close import HINT_HEADERS, Close
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.embedding import Request
from turnfold.engine.events import Form, ResponseBegan
from turnfold.engine.history.items import History, Item
from turnfold.engine.history.jsontext import check_depth, dump, may_be_too_deep, parse, sendable
from turnfold.engine.settings import Settings
from turnfold.transports import Endpoint
from turnfold.transports.endpoint.address import parse_address
from turnfold.transports.endpoint.keys import credentials_in
from turnfold.transports.failures import MAX_BODY, describe
from turnfold.transports.secrets.credentials import is_secret_field, is_secret_parameter
from turnfold.transports.secrets.fields import Secret, withhold_request
from turnfold.transports.secrets.scrubber import Scrubber

# These describe the bytes as they travelled, and the host gets them decoded.
_OF_THE_LINK = frozenset({"content-encoding", "content-length", "transfer-encoding"})
_ABOUT_THE_BODY = re.compile(r"accept|\w+-(beta|version)")


def read_request(
    sent: httpx2.Request, settings: Settings, within: str | None
) -> tuple[Request, tuple[Secret, ...]] | None:
    """Returns a request for a model's response, under `settings`, or `None` for any other.

    Its fields have placeholders for their credentials, which are returned with it.
    """
    path = sent.url.path.rstrip("/")
    dialect = next((each for each in DIALECTS.values() if path.endswith(each.path)), None)
    if dialect is None or sent.method != "POST":
        return None
    try:
        body = json.loads(sent.content)
        if not isinstance(body, dict) or (items := dialect.history_in(body)) is None:
            return None
        body.pop(dialect.history_field, None)
        history, (fields, secrets) = _history(items), _without_secrets(body)
    except (ValueError, RecursionError, httpx2.RequestNotRead):
        return None
    settings = evolve(
        settings,
        model=str(body.get("model") or ""),
        dialect=dialect.name,
        url=f"{sent.url.scheme}://{sent.url.netloc.decode()}{sent.url.path}",
        fields=fields,
        hold=settings.hold if body.get("stream") else True,
    )
    return Request(settings, history, within), secrets


def _history(items: list[Item]) -> History:
    """Returns the items as a history. Raises `ValueError` if one is too deep for a log."""
    texts = list(map(sendable, items))
    for item, text in zip(items, texts, strict=True):
        if may_be_too_deep(text):  # to walk them all would cost a third
            check_depth(item)
    return History().plus_texts(texts)


def _without_secrets(body: Item) -> tuple[Item, tuple[Secret, ...]]:
    fields = dict(body)
    secrets: tuple[Secret, ...] = ()
    for name, value in body.items():
        if isinstance(value, (str, list, dict)) and (withheld := _withheld(name, dump(value))):
            fields[name], secrets = withheld[0], (*secrets, *withheld[1])
    return fields, secrets


@lru_cache(maxsize=64)  # a program sends the same tools with every request
def _withheld(name: str, value: str) -> tuple[Any, list[Secret]] | None:
    logged, secrets = withhold_request({name: parse(value)})
    return (logged[name], secrets) if secrets else None


def scrubber_for(sent: httpx2.Request, secrets: tuple[Secret, ...]) -> Scrubber:
    """Returns a scrubber for the credentials in a request's URL, headers and fields."""
    signing = tuple(pair for pair in sent.headers.multi_items() if _is_secret(pair[0]))
    return _scrubber(str(sent.url), signing, secrets)


_is_secret = lru_cache(maxsize=256)(is_secret_parameter)


@lru_cache(maxsize=64)
def _scrubber(
    url: str, headers: tuple[tuple[str, str], ...], secrets: tuple[Secret, ...]
) -> Scrubber:
    address = parse_address(url, ("https", "http"), "the request's URL")
    in_fields = (credential for secret in secrets for credential in secret.credentials)
    return Scrubber([*credentials_in(address, headers), *in_fields])


def with_body(sent: httpx2.Request, text: str) -> httpx2.Request:
    """Returns the host's request with another body."""
    headers = [pair for pair in sent.headers.multi_items() if pair[0] not in _OF_THE_LINK]
    return httpx2.Request(
        "POST", sent.url, headers=headers, content=text, extensions=sent.extensions
    )


def elsewhere(
    sent: httpx2.Request, endpoint: Endpoint, signed: dict[str, str], text: str
) -> httpx2.Request:
    """Returns a request to a fallback. Of the host's headers it has only those about the body."""
    headers = httpx2.Headers(signed)
    headers.update({k: v for k, v in sent.headers.items() if _ABOUT_THE_BODY.fullmatch(k)})
    headers.update(endpoint.headers)
    timeout = {name: value for name, value in sent.extensions.items() if name == "timeout"}
    return httpx2.Request("POST", endpoint.url, headers=headers, content=text, extensions=timeout)


def joined(frames: Iterable[str], form: Form) -> bytes:
    """Returns the body that carries these frames."""
    pieces = frames if form == "json" else (_event(frame, form) for frame in frames)
    return "".join(pieces).encode(errors="replace")


def _event(frame: str, form: Form) -> str:
    name = None
    if form == "named_events":
        with suppress(ValueError, AttributeError):
            name = parse(frame).get("type")
    heading = f"event: {name}\n" if isinstance(name, str) and name.isprintable() else ""
    return heading + "".join(f"data: {line}\n" for line in frame.split("\n")) + "\n"


def headers_of(response: httpx2.Response) -> list[tuple[bytes, bytes]]:
    """Returns the headers that still hold once a response's body is decoded."""
    return [pair for pair in response.headers.raw if pair[0].lower().decode() not in _OF_THE_LINK]


def head_of(
    response: httpx2.Response, attempt: int, form: Form, scrubber: Scrubber
) -> ResponseBegan:
    """Returns a response's status and headers as the log keeps them, without credentials."""
    headers = {name: value for name, value in response.headers.items() if _is_kept(name)}
    values = scrubber.frames(list(headers.values()))
    return ResponseBegan(
        attempt, response.status_code, dict(zip(headers, values, strict=True)), form
    )


@lru_cache(maxsize=256)
def _is_kept(header: str) -> bool:
    return header not in _OF_THE_LINK and not is_secret_field(header)


def refusal(reason: str, response: httpx2.Response, body: bytes) -> Close:
    """Describes a response that holds no answer, by its status, hints and body."""
    return Close(
        reason=reason,
        status=response.status_code,
        body=body[:MAX_BODY].decode(errors="replace"),
        hints=tuple(pair for pair in response.headers.items() if pair[0] in HINT_HEADERS),
    )


def loss(error: httpx2.RequestError) -> Close:
    """Describes a failure of the host's client. Its message may quote the request, so is unused."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    if cause and isinstance(error, httpx2.ConnectError):
        return describe(cause)
    ours = (httpx2.LocalProtocolError, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects)
    return Close(
        reason=type(error).__name__, cause="local" if isinstance(error, ours) else "network"
    )

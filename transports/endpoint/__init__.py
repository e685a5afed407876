"""The settings of a connection to a provider, which are checked before anything is dialled."""

import os
import re
import ssl
from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import Literal, TypeAlias

from attrs import evolve, field, frozen

from turnfold.engine.dialects import DIALECTS, dialect_named
from turnfold.engine.errors import UsageError
from turnfold.engine.settings import DialectName, Route
from turnfold.transports.endpoint.address import Address, parse_address
from turnfold.transports.endpoint.headers import check_headers, check_value
from turnfold.transports.endpoint.keys import credentials_in, key_variable
from turnfold.transports.endpoint.proxy import choose_proxy
from turnfold.transports.endpoint.tls import Tls, check_tls, context_for

DEFAULT_URL = "wss://api.openai.com/v1/responses"

ApiKey: TypeAlias = str | Callable[[], str | Awaitable[str]]


@frozen(repr=False, eq=False)
class Endpoint:
    """A provider's URL, with the key, headers, TLS and proxy that reach it.

    Settings that cannot work, or that would expose a credential, raise `UsageError` here.
    """

    url: str = DEFAULT_URL
    """The full URL. Its scheme chooses the transport, and its path the dialect."""
    api_key: ApiKey | None = None
    """A key, or a plain or async callable that is asked for one at each dial."""
    headers: Mapping[str, str] | None = None
    """Extra headers. They replace ours of the same name, in any case."""
    tls: Tls | ssl.SSLContext | None = None
    """By default the system's authorities are trusted."""
    proxy: str | Literal[False] | None = None
    """A proxy's URL, or False for none. By default the usual variables decide."""
    allow_insecure_key: bool = False
    """Let credentials travel unencrypted beyond this machine."""
    application: str | None = None
    """The "name" or "name/version" that the server is told in place of turnfold's."""
    _dialect: DialectName | None = None
    ping_interval: float | None = 20
    """Seconds between a socket's pings, or None for no pings."""
    pong_timeout: float | None = 60
    """Seconds after a ping within which the peer must respond, or None for no limit."""
    max_frame_size: int = 128 * 2**20
    """The most bytes that one incoming message or event may have."""

    address: Address = field(init=False)
    """The URL, taken apart."""
    proxy_address: Address | None = field(init=False)
    """The proxy in use, whether given or found in the environment."""
    key: ApiKey | None = field(init=False)
    """The key in use, whether given or found in the environment."""

    def __attrs_post_init__(self) -> None:
        settle = object.__setattr__  # how a frozen class fills in what it derives
        settle(self, "address", parse_address(self.url, ("wss", "ws", "https", "http"), "url"))
        settle(self, "headers", MappingProxyType(check_headers(self.headers)))
        settle(self, "_dialect", self._choose_dialect())
        settle(self, "proxy_address", choose_proxy(self.address, self.proxy))
        settle(self, "key", self._choose_key())
        if self.application is not None and not check_value(self.application, "application"):
            raise UsageError('application must be a name such as "my-agent/1.2", or None.')
        self._check_limits()
        self._check_encryption()
        check_tls(self.tls)
        if self.tls is not None and self.address.secure:
            context_for(self.tls)  # a bad file is reported now, not at the first dial

    def __repr__(self) -> str:
        return f"Endpoint({self.public_url!r}, dialect={self.dialect!r})"

    @property
    def dialect(self) -> DialectName:
        """The API that the server speaks."""
        assert self._dialect is not None
        return self._dialect

    @property
    def route(self) -> Route:
        """The kind of transport that the scheme asks for."""
        return "websocket" if self.address.scheme in ("ws", "wss") else "http"

    @property
    def public_url(self) -> str:
        """The URL without login, query or fragment, which is safe to log."""
        return f"{self.address.scheme}://{self.address.authority}{self.address.path}"

    @property
    def refreshable(self) -> bool:
        """Whether another dial may bring another key."""
        return callable(self.key)

    def over_http(self) -> "Endpoint":
        """Returns the same endpoint with the http or https scheme."""
        url = re.sub(r"(?i)^\s*ws", "http", self.url)
        return evolve(self, url=url, api_key=self.key or self.api_key)

    def _choose_dialect(self) -> DialectName:
        path = self.address.path.rstrip("/")
        by_path = (name for name, each in DIALECTS.items() if path.endswith(each.path))
        dialect = self._dialect or next(by_path, None)
        if dialect is None:
            base = f"http{'s' * self.address.secure}://{self.address.authority}{path or '/v1'}"
            urls = ", ".join(base + each.path for each in DIALECTS.values())
            raise UsageError(
                f"The URL's path does not say which API the server speaks. Give the full URL, "
                f"such as {urls}; or name the API with dialect=."
            )
        if dialect_named(dialect).socket is None and self.route == "websocket":
            raise UsageError(f"The {dialect} API has no WebSocket form. Use an http(s):// URL.")
        return dialect

    def _choose_key(self) -> ApiKey | None:
        key = self.api_key
        if key is not None and not callable(key):
            key = check_value(key, "api_key")
        if key and self.address.login:
            raise UsageError("api_key and the URL's login both fill Authorization. Give only one.")
        variable = key_variable(self.address.host)
        if key or variable is None or self._has_own_authorization():
            return key or None
        if not self.address.secure:
            raise UsageError(f"{variable} is only sent over TLS. Use a wss:// or https:// URL.")
        if self.api_key is not None:
            raise UsageError(f"api_key is empty. Give a key, or leave it out to use {variable}.")
        if key := check_value(os.environ.get(variable, ""), variable):
            return key
        raise UsageError(f"{self.address.host} needs a key. Set {variable}, or pass api_key=.")

    def _has_own_authorization(self) -> bool:
        """Returns whether the URL or a header signs in. A gateway's own token does not count."""
        names = {name.lower() for name in self.headers or ()}
        by_header = not names.isdisjoint(
            {"authorization", "api-key", "x-api-key", "x-goog-api-key"}
        )
        return by_header or any(credentials_in(self.address))

    def _check_limits(self) -> None:
        for name in ("ping_interval", "pong_timeout"):
            seconds = getattr(self, name)
            if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
                raise UsageError(f"{name} must be a number of seconds above 0, or None.")
        if not (isinstance(self.max_frame_size, int) and self.max_frame_size > 0):
            raise UsageError("max_frame_size must be a whole number of bytes above 0.")

    def _check_encryption(self) -> None:
        if self.address.secure or self.allow_insecure_key is True:
            return
        if not (self.key or any(credentials_in(self.address, (self.headers or {}).items()))):
            return
        for hop in (self.address, self.proxy_address):
            if hop is not None and not hop.loopback:
                raise UsageError(
                    f"A credential would travel unencrypted to {hop.host}. Use a wss:// or "
                    "https:// URL, or pass allow_insecure_key=True if you trust the network."
                )

"""Parses and checks URLs."""

import re
from base64 import b64encode
from collections.abc import Collection
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import quote, unquote, urlsplit

from attrs import field, frozen

from turnfold.engine.errors import UsageError

_HOST = re.compile(r"[a-z0-9_.:%-]+")
_LEGAL_IN_TARGET = "%/:?@!$&'()*+,;=[]"


@frozen
class Address:
    """Where a server or a proxy is. The host, path and query are ASCII, ready to send."""

    scheme: str
    host: str
    given_port: int | None
    path: str
    query: str = field(repr=False)
    login: tuple[str, str] | None = field(repr=False)

    @property
    def secure(self) -> bool:
        """Whether the scheme calls for TLS."""
        return self.scheme in ("wss", "https")

    @property
    def port(self) -> int:
        """The port to dial."""
        return self.given_port or (443 if self.secure else 80)

    @property
    def authority(self) -> str:
        """The host, with the port if the URL gave one."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.given_port}" if self.given_port else host

    @property
    def host_and_port(self) -> str:
        """The host, always with its port."""
        return self.authority if self.given_port else f"{self.authority}:{self.port}"

    @property
    def target(self) -> str:
        """The path and query, as a request line has them."""
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def ip(self) -> IPv4Address | IPv6Address | None:
        """The host as an IP address, unless it is a name."""
        try:
            return ip_address(self.host)
        except ValueError:
            return None

    @property
    def loopback(self) -> bool:
        """Whether traffic stays on this machine, as it does for the 0.0.0.0 that servers print."""
        ip = self.ip
        return self.host == "localhost" if ip is None else ip.is_loopback or ip.is_unspecified

    @property
    def basic_auth(self) -> str | None:
        """The login as the value of an authorization header."""
        if self.login is None:
            return None
        return "Basic " + b64encode(":".join(self.login).encode()).decode()


def parse_address(url: object, schemes: Collection[str], setting: str) -> Address:
    """Parses the URL given as `setting`. An error never quotes it, as it may hold a key."""
    if isinstance(url, str):
        with suppress(ValueError):
            return _parse(url.strip(), schemes)
    raise UsageError(
        f"{setting} is not a usable URL. Give a string that starts with "
        f"{' or '.join(f'{scheme}://' for scheme in schemes)} and has a valid host and port; "
        "percent-encode any punctuation in a password."
    )


def _parse(url: str, schemes: Collection[str]) -> Address:
    parts = urlsplit(url)
    host = (parts.hostname or "").encode("idna").decode()
    if not (url.isprintable() and parts.scheme in schemes and _HOST.fullmatch(host)):
        raise ValueError
    if parts.port == 0:
        raise ValueError
    login = unquote(parts.username or ""), unquote(parts.password or "")
    return Address(
        scheme=parts.scheme,
        host=host,
        given_port=parts.port,
        path=quote(parts.path or "/", _LEGAL_IN_TARGET),
        query=quote(parts.query, _LEGAL_IN_TARGET),
        login=login if any(login) else None,
    )

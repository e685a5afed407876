"""Chooses the proxy for a server, from the settings or the environment."""

import os

from turnfold.engine.errors import UsageError
from turnfold.transports.endpoint.address import Address, parse_address


def choose_proxy(server: Address, setting: str | bool | None) -> Address | None:
    """Returns the proxy. `setting` is a URL, False for none, or None for the usual variables."""
    if setting is False:
        return None
    if isinstance(setting, str):
        return _parse_proxy(setting, "proxy")
    if setting is not None:
        raise UsageError("proxy must be a URL, False for no proxy, or None for the environment's.")
    if server.loopback or not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    return _from_environment(server)


def _from_environment(server: Address) -> Address | None:
    from urllib import request  # slow to import, and most processes have no proxy

    proxies = request.getproxies_environment()
    for scheme in ("https" if server.secure else "http", "all"):
        if scheme in proxies:
            if request.proxy_bypass(server.host_and_port) or request.proxy_bypass(server.host):
                return None
            setting = f"{scheme.upper()}_PROXY (which proxy=False would ignore)"
            return _parse_proxy(proxies[scheme], setting)
    return None


def _parse_proxy(url: str, setting: str) -> Address:
    return parse_address(url if "://" in url else f"http://{url}", ("http", "https"), setting)

"""The providers that stand in for the host's own. They get none of its keys."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from attrs import Factory, define

from turnfold.engine.errors import UsageError
from turnfold.engine.settings import DialectName, Provider, Settings
from turnfold.options import Setup
from turnfold.options.targets import Target, with_fallbacks
from turnfold.transports import Endpoint
from turnfold.transports.secrets.fields import Secret


@define
class Fallbacks:
    """Those of one dialect, in order."""

    providers: list[Provider] = Factory(list)
    endpoints: list[Endpoint] = Factory(list)
    secrets: list[Sequence[Secret]] = Factory(list)


def by_dialect(targets: Iterable[Target]) -> dict[DialectName, Fallbacks]:
    """Checks a client's fallbacks, and sorts them by the API that they speak."""
    setup, ways = with_fallbacks(Setup(Settings()), targets, None)
    found: dict[DialectName, Fallbacks] = defaultdict(Fallbacks)
    each = zip(setup.settings.fallbacks, ways, setup.fallback_secrets, strict=True)
    for provider, way, secrets in each:
        if not isinstance(way, Endpoint) or way.route != "http":
            raise UsageError("an embed client's fallback needs an http(s):// URL, and no transport")
        if way.tls is not None or way.proxy is not None:
            raise UsageError("a fallback is reached with the client's own verify= and proxy=")
        found[provider.dialect].providers.append(provider)
        found[provider.dialect].endpoints.append(way)
        found[provider.dialect].secrets.append(secrets)
    return dict(found)

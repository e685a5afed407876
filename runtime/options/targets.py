"""Where a session's requests go: to its own provider, and to the fallbacks that stand in for it."""

from collections.abc import Iterable, Mapping
from typing import Any

from attrs import evolve, fields_dict

from turnfold.engine.errors import UsageError
from turnfold.engine.settings import DialectName, Provider, Settings
from turnfold.options import Setup
from turnfold.options.keywords import ENDPOINT_OPTIONS, SETTINGS
from turnfold.transports import Endpoint, Transport
from turnfold.transports.endpoint import ApiKey

NO_KEY = {"api_key": "unused", "allow_insecure_key": True}
"""The options for an endpoint that a replay describes, and never dials."""


class Target:
    """A model at an endpoint. It shares no key, header or request field with any other.

    It takes the keywords of `open_session` that describe an endpoint or a model, such as
    `headers`, `dialect`, `context_window` and `price`. Any other keyword is a request field.
    """

    def __init__(
        self,
        *,
        model: str,
        url: str | None = None,
        api_key: ApiKey | None = None,
        transport: Transport | None = None,
        **options: Any,
    ) -> None:
        if not (model and isinstance(model, str)) or not (url or transport):
            raise UsageError("a Target needs a model, and a url or a transport")
        for name in options.keys() & (
            SETTINGS - {"context_window"} | {"tools", "output", "before_step"}
        ):
            raise UsageError(f"{name}= belongs to the whole session: give it to open_session")
        self.model, self.url, self.transport = model, url, transport
        self.options: dict[str, Any] = options | {"api_key": api_key}

    def __repr__(self) -> str:
        return f"<Target {self.model!r}>"


def reach(
    settings: Settings,
    url: str | None,
    transport: Transport | None,
    options: Mapping[str, Any],
    *,
    http_fallback: bool,
) -> tuple[Settings, Endpoint | Transport]:
    """Returns the settings for a URL or a transport, and the endpoint or transport to dial."""
    if transport is not None:
        spoken: DialectName = options.get("dialect") or getattr(
            transport, "dialect", settings.dialect
        )
        return evolve(settings, dialect=spoken, route=transport.route), transport
    endpoint = Endpoint(url, **options) if url else Endpoint(**options)
    settings = evolve(
        settings,
        dialect=endpoint.dialect,
        url=endpoint.public_url,
        route=endpoint.route,
        http_fallback=http_fallback and endpoint.route == "websocket",
        refreshable_key=endpoint.refreshable,
    )
    return settings, endpoint


def with_fallbacks(
    setup: Setup, targets: Iterable[Target], own: Transport | None
) -> tuple[Setup, list[Endpoint | Transport]]:
    """Adds fallbacks to a setup, and returns it with what to dial for each."""
    given = list(targets) if isinstance(targets, Iterable) else [None]
    replays = own if getattr(own, "serves_fallbacks", False) else None
    providers, secrets, dialled = [], [], []
    for target in given:
        if not isinstance(target, Target):
            raise UsageError("fallbacks must be a list of Target(model=..., url=...)")
        options = dict(target.options)
        http_fallback = options.pop("http_fallback", True)
        endpoint_options = {name: options.pop(name) for name in ENDPOINT_OPTIONS & options.keys()}
        if replays:
            endpoint_options |= NO_KEY
        settings, way = reach(
            Settings(), target.url, target.transport, endpoint_options, http_fallback=http_fallback
        )
        made = Setup(settings).with_options(options | {"model": target.model})
        providers.append(
            Provider(*(getattr(made.settings, name) for name in fields_dict(Provider)))
        )
        secrets.append(made.secrets)
        dialled.append(replays or way)
    settings = evolve(setup.settings, fallbacks=tuple(providers))
    return evolve(setup, settings=settings, fallback_secrets=tuple(secrets)), dialled

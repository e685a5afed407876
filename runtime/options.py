"""Turns a host's arguments into settings, which are logged, and the parts that never are."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from attrs import Factory, evolve, fields, frozen

from turnfold.engine.errors import UsageError
from turnfold.engine.history.jsontext import plain
from turnfold.engine.settings import RetryPolicy, Settings
from turnfold.tools.definitions import PreparedTool, Tool, prepare
from turnfold.transports import Endpoint
from turnfold.transports.secrets import Secret, mask_secrets

if TYPE_CHECKING:
    from turnfold.tools.schemas import Shape

ToolLike: TypeAlias = Tool | Callable[..., Any] | Mapping[str, Any]

ENDPOINT_OPTIONS = frozenset(field.alias for field in fields(Endpoint) if field.init)

_SETTINGS = frozenset(
    {
        "model",
        "instructions",
        "retry",
        "max_steps",
        "idle_timeout",
        "connect_timeout",
        "warm_up_timeout",
        "rotate_after",
        "fallback_cooldown",
    }
)

_FIXED_AT_OPENING = ENDPOINT_OPTIONS | {
    "history",
    "http_fallback",
    "listeners",
    "log_seed",
    "store",
    "transport",
}

# Options of the providers' SDKs. As request fields they would be logged and sent to no purpose.
_MISTAKES = {
    "base_url": "url=, with the full path",
    "default_headers": "headers=",
    "extra_headers": "headers=",
    "extra_body": "fields=",
    "max_retries": "retry=RetryPolicy(max_retries=...)",
    "timeout": "idle_timeout= or connect_timeout=",
    "verify": "tls=Tls(ca=...); verification cannot be switched off",
    "ssl": "tls=",
    "endpoint": "url=",
    "api_base": "url=, with the full path",
    "auth_token": "api_key=",
    "openai_api_key": "api_key=",
    "key": "api_key=",
    "apikey": "api_key=",
    "token": "api_key=",
}


@frozen
class Setup:
    """A session's settings, with the code and the credentials that belong to them."""

    settings: Settings
    tools: Mapping[str, PreparedTool] = Factory(dict)
    output: "Shape | None" = None
    secrets: tuple[Secret, ...] = ()

    def with_options(self, options: Mapping[str, Any]) -> "Setup":
        """Returns this setup with `options` applied. Any unknown name is a request field."""
        options = dict(options)
        setup = self
        if "tools" in options:
            setup = setup._with_tools(options.pop("tools") or ())
        if "output" in options:
            setup = setup._with_output(options.pop("output"))
        ours = {name: options.pop(name) for name in _SETTINGS & options.keys()}
        if not isinstance(ours.get("retry", RetryPolicy()), RetryPolicy):
            raise UsageError("retry must be a RetryPolicy")
        for name in _MISTAKES.keys() & options.keys():
            raise UsageError(f"{name}= is not an option: use {_MISTAKES[name]}")
        for name in _FIXED_AT_OPENING & options.keys():
            raise UsageError(f"{name}= cannot change now: give it to open_session")
        explicit = options.pop("fields", None) or {}
        for name, value in {**options, **explicit}.items():
            setup = setup._with_field(name, value)
        return evolve(setup, settings=evolve(setup.settings, **ours))

    def _with_tools(self, given: Iterable[ToolLike]) -> "Setup":
        if not isinstance(given, Iterable) or isinstance(given, (str, Mapping)):
            raise UsageError("tools must be a list of functions, Tools or provider definitions")
        given = list(given)
        prepared = [prepare(tool) for tool in given if not isinstance(tool, Mapping)]
        hosted = plain([dict(tool) for tool in given if isinstance(tool, Mapping)], "a tool")
        hosted, secrets = self._masked("tools", hosted)
        specs = tuple(tool.spec for tool in prepared)
        settings = evolve(self.settings, tools=specs, hosted_tools=tuple(hosted))
        tools = {tool.spec.name: tool for tool in prepared}
        return evolve(self, settings=settings, tools=tools, secrets=secrets)

    def _with_output(self, kind: type | None) -> "Setup":
        if kind is None:
            return evolve(self, settings=evolve(self.settings, output_schema=None), output=None)
        from turnfold.tools.schemas import output_shape

        if not isinstance(kind, type):
            raise UsageError("output must be a pydantic model, a dataclass or a TypedDict")
        shape = output_shape(kind)
        return evolve(
            self, settings=evolve(self.settings, output_schema=shape.schema), output=shape
        )

    def _with_field(self, name: str, value: object) -> "Setup":
        value, secrets = self._masked(name, plain(value, f"the request field {name!r}"))
        settings = evolve(self.settings, fields={**self.settings.fields, name: value})
        return evolve(self, settings=settings, secrets=secrets)

    def _masked(self, name: str, value: object) -> tuple[Any, tuple[Secret, ...]]:
        secrets = [secret for secret in self.secrets if secret.path[0] != name]
        return mask_secrets(value, (name,), secrets), tuple(secrets)

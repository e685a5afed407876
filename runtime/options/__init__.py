"""Turns a host's arguments into settings, which are logged, and the parts that never are."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from attrs import Factory, evolve, frozen

from turnfold.engine.dialects.writing.defaults import unfenced
from turnfold.engine.dialects.writing.schemas import with_maps
from turnfold.engine.errors import UsageError
from turnfold.engine.history.jsontext import plain
from turnfold.engine.settings import Budget, Price, RetryPolicy, Settings
from turnfold.options.keywords import SETTINGS, check_field_keywords
from turnfold.options.models import ModelFacts, look_up
from turnfold.tools.definitions import PreparedTool, Tool, prepare
from turnfold.transports.secrets.fields import Secret, scrubber_for, withhold
from turnfold.transports.secrets.scrubber import Scrubber

if TYPE_CHECKING:
    from turnfold.tools.schemas import Shape

ToolLike: TypeAlias = Tool | Callable[..., Any] | Mapping[str, Any]

_DERIVED = frozenset({"context_window", "price", "output_retries"})


@frozen
class Setup:
    """A session's settings, with the code and the credentials that belong to them."""

    settings: Settings
    tools: Mapping[str, PreparedTool] = Factory(dict)
    output: "Shape | None" = None
    secrets: tuple[Secret, ...] = ()
    fallback_secrets: tuple[tuple[Secret, ...], ...] = ()
    hook: Callable[[Any], object] | None = None
    chosen: Mapping[str, Any] = Factory(dict)
    """The options that the host gave, of those whose defaults depend on the model or the output."""

    @cached_property
    def scrubber(self) -> Scrubber:
        """Removes the secrets from what the provider sends back."""
        return scrubber_for(sum(self.fallback_secrets, self.secrets))

    def with_options(self, options: Mapping[str, Any]) -> "Setup":
        """Returns this setup with `options` applied. Any unknown name is a request field."""
        options = dict(options)
        setup = self
        if "tools" in options:
            setup = setup._with_tools(options.pop("tools") or ())
        if "output" in options:
            setup = setup._with_output(options.pop("output"))
        if "before_step" in options:
            setup = setup._with_hook(options.pop("before_step"))
        same_model = options.get("model", self.settings.model) == self.settings.model
        chosen = {
            name: value for name, value in self.chosen.items() if same_model or name != "price"
        }
        chosen |= {name: options.pop(name) for name in _DERIVED & options.keys()}
        ours = {name: options.pop(name) for name in SETTINGS & options.keys()}
        if not isinstance(ours.get("retry", RetryPolicy()), RetryPolicy):
            raise UsageError("retry must be a RetryPolicy")
        if not isinstance(ours.get("budget"), Budget | None):
            raise UsageError("budget must be a Budget, such as Budget(tokens=100_000)")
        explicit = options.pop("fields", None) or {}
        if not isinstance(explicit, Mapping) or not all(isinstance(key, str) for key in explicit):
            raise UsageError("fields must be a dict of request fields, by name")
        check_field_keywords(options)
        # Fields that come from a log are checked too: they may lack their credentials.
        held = {secret.path[0] for secret in self.secrets}
        kept = {name: value for name, value in self.settings.fields.items() if name not in held}
        for name, value in {**kept, **options, **explicit}.items():
            setup = setup._with_field(name, value)
        return evolve(setup, settings=evolve(setup.settings, **ours), chosen=chosen)._with_derived()

    def parse_reply(self, text: str) -> Any:
        """Returns a reply as the output type, if there is one. Raises `ValueError` for a misfit."""
        return self.output and self.output.parse(with_maps(unfenced(text), self.output.schema))

    def secrets_for(self, target: int) -> tuple[Secret, ...]:
        """Returns the secrets in the request fields of one provider, numbered as in `Dialing`."""
        return (self.secrets, *self.fallback_secrets)[target]

    def _with_derived(self) -> "Setup":
        settings, price = self.settings, self.chosen.get("price")
        window, retries = self.chosen.get("context_window"), self.chosen.get("output_retries", 2)
        if not isinstance(price, Price | None):
            raise UsageError("price must be a Price, such as Price(input=2.5, output=15)")
        if not isinstance(retries, int) or retries < 0 or not isinstance(window, int | None):
            raise UsageError("output_retries and context_window must be whole numbers")
        named = settings.model and isinstance(settings.model, str)
        known = look_up(settings.model, settings.url) if named else ModelFacts()
        settings = evolve(
            settings,
            context_window=known.context_window if window is None else window,
            prices=(price,) if price else known.prices,
            output_retries=retries if self.output else 0,
        )
        return evolve(self, settings=settings)

    def _with_hook(self, hook: Callable[[Any], object] | None) -> "Setup":
        if hook is not None and not callable(hook):
            raise UsageError("before_step must be a function that takes the session")
        return evolve(self, settings=evolve(self.settings, before_step=hook is not None), hook=hook)

    def _with_tools(self, given: Iterable[ToolLike]) -> "Setup":
        if not isinstance(given, Iterable) or isinstance(given, (str, Mapping)):
            raise UsageError("tools must be a list of functions, Tools or provider definitions")
        given = list(given)
        prepared = [prepare(tool) for tool in given if not isinstance(tool, Mapping)]
        hosted = plain([dict(tool) for tool in given if isinstance(tool, Mapping)], "a tool")
        hosted, secrets = self._withheld("tools", hosted)
        specs = tuple(tool.spec for tool in prepared)
        settings = evolve(self.settings, tools=specs, hosted_tools=tuple(hosted))
        tools = {tool.spec.name: tool for tool in prepared}
        return evolve(self, settings=settings, tools=tools, secrets=secrets)

    def _with_output(self, kind: Any) -> "Setup":
        if kind is None:
            return evolve(self, settings=evolve(self.settings, output_schema=None), output=None)
        from turnfold.tools.schemas import output_shape

        shape = output_shape(kind)
        return evolve(
            self, settings=evolve(self.settings, output_schema=shape.schema), output=shape
        )

    def _with_field(self, name: str, value: object) -> "Setup":
        value, secrets = self._withheld(name, plain(value, f"the request field {name!r}"))
        settings = evolve(self.settings, fields={**self.settings.fields, name: value})
        return evolve(self, settings=settings, secrets=secrets)

    def _withheld(self, name: str, value: object) -> tuple[Any, tuple[Secret, ...]]:
        logged, found = withhold(name, value)
        if missing := [".".join(secret.path) for secret in found if secret.is_missing]:
            raise UsageError(
                f"credentials are never stored, and this session needs {', '.join(missing)}: "
                f"give {name}= again with the real value, or {name}=None to go on without it"
            )
        return logged, (*(secret for secret in self.secrets if secret.path[0] != name), *found)

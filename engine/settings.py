"""Everything configurable that a decision depends on. It enters the log as an event."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from attrs import Attribute, Factory, asdict, evolve, field, frozen

from turnfold.engine.errors import UsageError
from turnfold.engine.history.items import Item

DialectName: TypeAlias = str
"""The name of a registered dialect: "responses", "chat" or "anthropic"."""
Route: TypeAlias = Literal["websocket", "http"]
Gate: TypeAlias = Literal["approval", "result"]
"""What the host must give before a call can finish."""


def _is_amount(value: object) -> bool:
    return isinstance(value, (int, float)) and 0 <= value < 1e300


def _positive(_: object, attribute: "Attribute[Any]", value: object) -> None:
    if not _is_amount(value) or value == 0:
        raise UsageError(f"{attribute.name} must be a finite number above 0, not {value!r}")


def _limit(settings: object, attribute: "Attribute[Any]", value: object) -> None:
    if value is not None:  # which switches the limit off
        _positive(settings, attribute, value)


def _delays(seconds: Iterable[float]) -> tuple[float, ...]:
    delays = tuple(seconds) if isinstance(seconds, Iterable) else ()
    if not delays or not all(map(_is_amount, delays)):
        raise UsageError(f"delays must list seconds, such as (1, 2, 4), not {seconds!r}")
    return delays


@frozen
class RetryPolicy:
    """How often, and after how long, a failed request or connection is tried again."""

    max_retries: int = 5
    delays: tuple[float, ...] = field(default=(1, 2, 4, 8, 16), converter=_delays)
    """Seconds before each retry. The last one repeats."""
    jitter: float = 0.2
    """Each delay grows by a random share of itself, up to this one."""
    max_wait: float = field(default=120, validator=_positive)
    """The longest wait that a server may ask for. A longer one fails the turn at once."""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.max_retries, int) or self.max_retries < 0:
            raise UsageError(f"max_retries must be 0 or more, not {self.max_retries!r}")
        if not _is_amount(self.jitter):
            raise UsageError(f"jitter must be 0 or more, not {self.jitter!r}")


@frozen
class Budget:
    """The most that one turn may use. The request that would begin past it is not made."""

    tokens: int | None = field(default=None, validator=_limit)
    """Input and output together, over all the turn's responses."""
    cost: float | None = field(default=None, validator=_limit)
    """In US dollars."""


def _rate(_: object, attribute: "Attribute[Any]", value: object) -> None:
    if value is not None and not _is_amount(value):
        raise UsageError(f"{attribute.name} must be a finite number, 0 or more, not {value!r}")


@frozen
class Price:
    """What a model costs, in US dollars for a million tokens."""

    input: float = field(validator=_rate)
    output: float = field(validator=_rate)
    cache_read: float | None = field(default=None, validator=_rate)
    """By default the same as `input`, as `cache_write` is."""
    cache_write: float | None = field(default=None, validator=_rate)
    above: int = 0
    """In a list of prices, the last one holds whose `above` the request's input tokens exceed."""


@frozen
class Provider:
    """The settings that belong to one model at one endpoint. `Settings` describes them."""

    model: str
    dialect: DialectName
    url: str
    route: Route
    fields: Item = Factory(dict)
    context_window: int | None = field(default=None, validator=_limit)
    prices: tuple[Price, ...] = ()
    http_fallback: bool = False
    refreshable_key: bool = False


@frozen
class ToolSpec:
    """What the engine knows of a tool. Its code stays with the host."""

    name: str
    description: str = ""
    parameters: Item = Factory(lambda: {"type": "object", "properties": {}})
    idempotent: bool = False
    timeout: float | None = field(default=None, validator=_limit)
    gate: Gate | None = None
    max_output: int | None = field(default=None, validator=_limit, kw_only=True)
    """The characters of a result that the model sees."""
    concurrent: bool = False
    """Whether its calls may overlap with neighbours that are concurrent too."""
    check: Literal["arguments", "approval"] | None = None
    """What the host checks on `CheckCall`: the arguments, or also whether they need approval."""
    reports_beginning: bool = False
    """Whether the host reports `ToolBegan`. If so, `timeout` counts from that."""


@frozen
class Settings:
    """The settings of a session. They hold no credential and no header."""

    model: str = ""
    dialect: DialectName = "responses"
    url: str = ""
    route: Route = "websocket"
    instructions: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    hosted_tools: tuple[Item, ...] = ()
    """Tool definitions in the provider's own form, passed through."""
    output_schema: Item | None = None
    fields: Item = Factory(dict)
    """Other request fields. `None` removes one that would be sent by default."""
    retry: RetryPolicy = RetryPolicy()
    max_steps: int | None = field(default=500, validator=_limit)
    """Responses in one turn."""
    idle_timeout: float | None = field(default=300, validator=_limit)
    response_timeout: float | None = field(default=2 * 3600, validator=_limit)
    """How long one response may last, however lively it is."""
    connect_timeout: float | None = field(default=20, validator=_limit)
    warm_up_timeout: float | None = field(default=8, validator=_limit)
    rotate_after: float | None = field(default=50 * 60, validator=_limit)
    """The age at which a socket is replaced, before the next request."""
    http_fallback: bool = False
    fallback_cooldown: float = field(default=60, validator=_positive)
    refreshable_key: bool = False
    context_window: int | None = field(default=None, validator=_limit)
    """In tokens. Without one, it is learnt from the first overflow."""
    auto_compact: bool = False
    prices: tuple[Price, ...] = ()
    budget: Budget | None = None
    fallbacks: tuple[Provider, ...] = ()
    before_step: bool = False
    """Whether the host is consulted before each step."""
    output_retries: int = 0
    """How often a reply that does not fit the host's output type is asked for again."""
    embedded: bool = False
    """Whether another runtime makes each request, whose `fields` are then sent as they are."""
    hold: bool | None = None
    """Whether that runtime gets a response only when it is whole. `None` waits for any text."""

    def for_target(self, target: int) -> "Settings":
        """Returns the settings for the fallback with this number, from 1, or for 0 these."""
        if not target:
            return self
        own = evolve(self, hosted_tools=(), **asdict(self.fallbacks[target - 1], recurse=False))
        if self.embedded:  # the host's fields are its instructions and tools too
            return evolve(own, fields={**self.fields, **own.fields, "model": own.model})
        return own

    @property
    def held(self) -> list[object]:
        """The values that a logged request may refer to. Their order is part of the log format."""
        tools = [value for tool in self.tools for value in (tool.description, tool.parameters)]
        fields = self.fields.values()
        return [self.instructions, self.output_schema, *tools, *self.hosted_tools, *fields]

    def tool(self, name: str) -> ToolSpec | None:
        """Returns the tool with this name."""
        for tool in self.tools:
            if tool.name == name:
                return tool
        return None

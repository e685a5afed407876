"""Tools: the host's functions, and how the model sees them."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, TypedDict, Unpack, overload

from attrs import evolve, field, frozen

from turnfold.engine.errors import UsageError
from turnfold.engine.history.jsontext import parse, plain
from turnfold.engine.settings import Gate, ToolSpec

Function = Callable[..., Any]

_MAX_NAME = 256  # MCP's 128, and room for a prefix


@frozen
class Tool:
    """A function with what the model and the engine need to know of it. `tool` makes one."""

    function: Function | None = field(repr=False)
    name: str = field()
    description: str | None = None
    parameters: Mapping[str, Any] | None = None
    idempotent: bool = False
    timeout: float | None = None
    gate: Gate | None = None
    max_output: int | None = field(default=None, kw_only=True)
    concurrent: bool = False
    needs_approval: Function | None = field(default=None, repr=False)
    """The rule that says which of its calls wait at the gate. With none, all do."""

    @name.validator
    def _check_name(self, _: object, name: str) -> None:
        is_text = isinstance(name, str) and name.isprintable() and name.strip()
        if not is_text or len(name) > _MAX_NAME or name == "<lambda>":
            raise UsageError(
                f"{name!r:.80} cannot name a tool: give tool(name=...) "
                f"1 to {_MAX_NAME} printable characters"
            )

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Calls the function itself."""
        if self.function is None:
            raise UsageError(f"tool {self.name!r} has no function: the host supplies its results")
        return self.function(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        """Binds a decorated method to its instance, as a plain method would be."""
        if instance is None or self.function is None:
            return self
        return evolve(self, function=self.function.__get__(instance, owner))

    @cached_property
    def _prepared(self) -> "PreparedTool":
        return _prepare(self)


@frozen
class PreparedTool:
    """A tool that is ready to run."""

    spec: ToolSpec
    function: Any = field(repr=False)
    parse: Callable[[str], dict[str, Any]]
    positional: tuple[str, ...] = ()
    needs_approval: Function | None = field(default=None, repr=False)

    def read(self, text: str) -> dict[str, Any]:
        """Returns the model's arguments by name. Raises `ValueError` if they do not fit."""
        keywords = self.parse(text.strip() or "{}")
        if fixed := keywords.keys() & _unwrapped(self.function)[1]:
            raise ValueError(f"{min(fixed)} cannot be set")
        return keywords

    def bind(self, text: str) -> Callable[[], Any]:
        """Turns the model's arguments into a call. Raises as `read` does."""
        keywords = self.read(text)
        return partial(self.function, *[keywords.pop(name) for name in self.positional], **keywords)


class CallOptions(TypedDict, total=False):
    """The options of `tool` that say how its calls are run."""

    idempotent: bool
    timeout: float | None
    max_output: int | None
    needs_approval: bool | Function
    concurrent: bool


class ToolOptions(CallOptions, total=False):
    """All the options of `tool`."""

    name: str | None
    description: str | None
    parameters: Mapping[str, Any] | None


@overload
def tool(function: Function, /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Function], Tool]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    idempotent: bool = False,
    timeout: float | None = None,
    max_output: int | None = None,
    needs_approval: bool | Function = False,
    concurrent: bool = False,
) -> Tool | Callable[[Function], Tool]:
    """Makes a tool of a function, with options. It works as a decorator too.

    `parameters` is a JSON schema to use in place of the signature, as MCP tools bring; the
    function then gets the arguments as keywords, unchecked. An `idempotent` tool is run again
    when a crash has left its outcome unknown. `timeout` is in seconds. With `needs_approval` the
    turn pauses until the host approves or denies the call. It may be a plain or async function,
    which gets the arguments that it names and says whether they need that. Calls run one at a
    time, in the model's order, but neighbours that are `concurrent` overlap.
    Of a result longer than `max_output` characters, the model sees the start and the end.
    """

    def make(function: Function) -> Tool:
        if not callable(function):
            raise UsageError(f"a tool must be a function or a dict, not {type(function).__name__}")
        if isinstance(_unwrapped(function)[0], Tool):
            # Its own options, approval above all, would be lost without a word.
            raise UsageError("this is a Tool already: wrap its .function, and give every option")
        gate: Gate | None = "approval" if needs_approval else None
        title = name or _name_of(function)
        rule = needs_approval if callable(needs_approval) else None
        return Tool(
            function,
            title,
            description,
            parameters,
            idempotent,
            timeout,
            gate,
            concurrent,
            rule,
            max_output=max_output,
        )

    return make if function is None else make(function)


def external_tool(
    name: str, description: str = "", parameters: Mapping[str, Any] | None = None
) -> Tool:
    """Makes a tool with no function. A call pauses the turn until the host supplies its result."""
    return Tool(None, name, description, parameters or ToolSpec(name).parameters, gate="result")


def prepare(given: Tool | Function) -> PreparedTool:
    """Works out a tool's schema, and how to call it."""
    tool_ = given if isinstance(given, Tool) else tool(given)
    # A signature is read once for all sessions. A schema that the host gave may have changed.
    return tool_._prepared if tool_.parameters is None else _prepare(tool_)


def _prepare(tool_: Tool) -> PreparedTool:
    positional: tuple[str, ...]
    if tool_.parameters is not None:
        schema = plain(dict(tool_.parameters), f"the schema of tool {tool_.name!r}")
        description, read, positional = "", _parse_object, ()
    else:
        from turnfold.tools.schemas import signature_of

        function = tool_.function or tool_
        signature = signature_of(function, *_unwrapped(function), tool_.name)
        description, schema = signature.description, signature.arguments.schema
        read, positional = signature.arguments.parse, signature.positional
    spec = ToolSpec(
        tool_.name,
        description if tool_.description is None else tool_.description,
        schema,
        tool_.idempotent,
        tool_.timeout,
        tool_.gate,
        max_output=tool_.max_output,
        concurrent=bool(tool_.concurrent),
        check="approval" if tool_.needs_approval else "arguments" if tool_.gate else None,
        reports_beginning=tool_.timeout is not None,
    )
    return PreparedTool(spec, tool_.function, read, positional, tool_.needs_approval)


def _parse_object(text: str) -> dict[str, Any]:
    arguments = parse(text)
    if not isinstance(arguments, dict):
        raise ValueError("they must be a JSON object")
    return arguments


def _unwrapped(function: Any) -> tuple[Any, set[str]]:
    """Returns the function inside any partials, and the keywords that they bind."""
    bound: set[str] = set()
    while isinstance(function, partial):
        bound |= function.keywords.keys()
        function = function.func
    return function, bound


def _name_of(function: Function) -> str:
    inner = _unwrapped(function)[0]
    return getattr(inner, "__name__", type(inner).__name__)

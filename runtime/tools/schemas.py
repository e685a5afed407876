"""JSON schemas and validation from Python's own annotations. Importing this loads pydantic."""

import inspect
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, get_origin, get_type_hints

import docstring_parser
from attrs import evolve, frozen
from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from turnfold.engine.errors import UsageError
from turnfold.engine.history.items import Item

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # By default it evaluates every annotation, even those that the model never sees.
    _inspect = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _inspect = partial(inspect.signature)

Parameter = inspect.Parameter


class _Untitled(GenerateJsonSchema):
    """Leaves out titles, which repeat the names and cost tokens in every request."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


@frozen
class Shape:
    """A type, as a schema for the model and as a validator of what the model writes."""

    schema: Item
    adapter: TypeAdapter[Any]
    field: str | None = None
    """The one field that holds the value, if that is no object itself."""

    def parse(self, text: str) -> Any:
        """Returns the value in `text`, or raises a `ValueError` that a model can act on."""
        try:
            value = self.adapter.validate_json(text)
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, fault['loc'])) or 'the whole'}: {fault['msg']}"
                for fault in error.errors()
            )
            raise ValueError("; ".join(faults)) from None
        return value if self.field is None else value[self.field]


@frozen
class Signature:
    """A function, as the model sees it."""

    description: str
    arguments: Shape
    positional: tuple[str, ...]


def signature_of(
    function: Callable[..., object], documented: Callable[..., object], bound: set[str], name: str
) -> Signature:
    """Describes a function. `documented` is the one inside any partials, which bind `bound`."""
    try:
        offered = tuple(
            _resolved(parameter, documented)
            for parameter in _inspect(function).parameters.values()
            if parameter.name not in bound and parameter.kind != parameter.VAR_POSITIONAL
        )
        build = _signature if _hashable(offered) else _signature.__wrapped__
        return build(offered, repr(offered), inspect.getdoc(documented) or "")
    except NameError as error:
        raise UsageError(
            f"tool {name!r} has an annotation that cannot be resolved ({error}): define that type "
            "at the top level of its module, and not under TYPE_CHECKING"
        ) from None
    except (PydanticUserError, TypeError, ValueError) as error:
        raise UsageError(
            f"tool {name!r} has a parameter that JSON cannot describe: {error}"
        ) from None


def _resolved(parameter: Parameter, function: Callable[..., object]) -> Parameter:
    """Evaluates one annotation. The function's others may name types that do not exist."""
    if parameter.annotation is parameter.empty:
        return parameter
    defined = inspect.unwrap(function)
    if not hasattr(defined, "__globals__"):  # a callable object, or a class
        defined = defined.__init__ if inspect.isclass(defined) else type(defined).__call__
    holder = SimpleNamespace(__annotations__={"kind": parameter.annotation})
    hints = get_type_hints(holder, getattr(defined, "__globals__", {}), include_extras=True)
    return parameter.replace(annotation=hints["kind"])


@lru_cache(maxsize=1024)
def _signature(parameters: tuple[Parameter, ...], cache_key: str, docstring: str) -> Signature:
    """Builds a signature. `cache_key` tells apart defaults that are equal, as `1` and `True`."""
    doc = docstring_parser.parse(docstring)
    described = {entry.arg_name: entry.description for entry in doc.params}
    fields = {
        parameter.name: _field(parameter, described.get(parameter.name))
        for parameter in parameters
        if parameter.kind != parameter.VAR_KEYWORD
    }
    config = ConfigDict(extra="allow" if len(fields) < len(parameters) else "forbid")
    arguments: Any = TypedDict("Arguments", fields)  # type: ignore[misc]
    description = "\n\n".join(filter(None, (doc.short_description, doc.long_description)))
    positional = tuple(p.name for p in parameters if p.kind == p.POSITIONAL_ONLY)
    return Signature(description, _shape(with_config(config)(arguments)), positional)


def _field(parameter: Parameter, description: str | None) -> object:
    kind: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
    if description:
        kind = Annotated[kind, Field(description=description)]
    default = parameter.default
    if default is parameter.empty:
        return kind
    if isinstance(default, FieldInfo):
        return Annotated[kind, default]
    return NotRequired[Annotated[kind, Field(default=default)]]


def output_shape(kind: Any) -> Shape:
    """Returns the shape of a structured reply. Each dialect makes its own strict form of it."""
    if not isinstance(kind, type) and get_origin(kind) is None:
        raise UsageError(
            f"output must be a type, such as a dataclass or a list of one, not {kind!r:.60}"
        )
    return (_output_shape if _hashable(kind) else _output_shape.__wrapped__)(kind)


@lru_cache(maxsize=256)
def _output_shape(kind: Any) -> Shape:
    try:
        shape = _shape(kind)
        if shape.schema.get("type") == "object":
            return shape
        # Providers want an object at the root.
        return evolve(_shape(TypedDict("Output", {"value": kind})), field="value")  # type: ignore[operator]
    except PydanticUserError as error:
        raise UsageError(f"output is not a type that JSON can describe: {error}") from None


def _shape(kind: Any) -> Shape:
    adapter = TypeAdapter(kind)
    schema = adapter.json_schema(schema_generator=_Untitled)
    if reference := schema.pop("$ref", None):  # a recursive type
        schema |= schema["$defs"][reference.rpartition("/")[2]]
    schema.pop("title", None)
    return Shape(schema, adapter)


def _hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True

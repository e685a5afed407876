"""Rewrites a JSON schema into the subset that a provider's strict mode accepts.

Every object is closed, and all its properties are required. A constraint that the provider would
refuse moves into the description, where the model can still read it. The provider does not enforce
those, so a reply must be validated against the original.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from attrs import frozen

from turnfold.engine.errors import UsageError
from turnfold.engine.history.items import Item

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
# Lookaround, flags, back-references, word boundaries and Unicode classes.
_ADVANCED_PATTERN = re.compile(r"\(\?[^:]|\\[1-9bBkpP]")

_DROPPED = {"$defs", "definitions", "$schema", "$id", "$comment", "default", "discriminator"}
_ANNOTATIONS = {"title", "description"}
_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "enum", "const"}
_ENTRIES = "map_entries"
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class NotStrict(UsageError):
    """A schema has no strict form. The message says where, and why."""


@frozen
class SchemaRules:
    """What one provider's strict mode accepts, beyond types, properties, items and unions."""

    constraints: Mapping[str, Callable[[Any], bool]]
    """For each keyword that it enforces, a test of the keyword's value."""
    allows_recursion: bool
    lists_maps: bool = False
    """Whether a map is asked for as a list of entries, since nothing looser can be sent."""


_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems")

OPENAI = SchemaRules(
    {
        **dict.fromkeys((*_BOUNDS, *_SIZES), lambda limit: type(limit) in (int, float)),
        "format": lambda name: name in _FORMATS,
        "pattern": lambda pattern: not _ADVANCED_PATTERN.search(pattern),
    },
    allows_recursion=True,
)
ANTHROPIC = SchemaRules(
    {"format": lambda name: name in (*_FORMATS, "uri"), "minItems": lambda count: count in (0, 1)},
    allows_recursion=False,
    lists_maps=True,
)


def strict_schema(schema: Item, rules: SchemaRules) -> Item:
    """Returns the strict form of a schema, or raises `NotStrict`. `schema` is left as it is."""
    try:
        return _Rewriter(schema, rules).rewrite()
    except RecursionError:
        raise NotStrict("the schema is nested too deeply, or is defined as itself") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise NotStrict(f"the schema is malformed: {error!r}") from None


def strictest(schema: Item, rules: SchemaRules) -> Item:
    """Returns the fields `schema` and `strict`: the strict form if there is one, else `schema`."""
    try:
        return {"schema": strict_schema(schema, rules), "strict": True}
    except NotStrict:
        return {"schema": schema, "strict": False}


def with_maps(reply: str, schema: Item) -> str:
    """Returns a reply in which each list of entries that was asked for is a map again."""
    if _ENTRIES not in reply or _names_entries(schema):
        return reply
    if not _names_entries(strictest(schema, ANTHROPIC)):
        return reply

    def to_map(value: Item) -> Item:
        if value.keys() != {_ENTRIES}:
            return value
        return {entry["key"]: entry["value"] for entry in value[_ENTRIES]}

    try:
        return json.dumps(json.loads(reply, object_hook=to_map))
    except (LookupError, RecursionError, TypeError, ValueError):
        return reply  # validation will say what is wrong with it


def _names_entries(schema: Item) -> bool:
    return f'"{_ENTRIES}"' in json.dumps(schema)


class _Rewriter:
    """Rewrites one schema. Whatever it refers to, anywhere in itself, ends up under `$defs`."""

    def __init__(self, root: Item, rules: SchemaRules) -> None:
        self._root, self._rules = root, rules
        self._lists_maps = rules.lists_maps and not _names_entries(root)
        self._names: dict[str, str] = {}  # by reference
        self._definitions: dict[str, Item | None] = {}  # by name; None while it is being rewritten

    def rewrite(self) -> Item:
        root = self._node(self._inlined(self._root, "#"), "#")
        if root.get("type") != "object":
            raise NotStrict("# is not an object")
        definitions = dict(sorted(self._definitions.items()))
        return {"$defs": definitions, **root} if definitions else root

    def _node(self, given: Item | bool, place: str) -> Item:
        if isinstance(given, bool):
            raise NotStrict(f"{place} has no type")
        node = {key: value for key, value in given.items() if key not in _DROPPED}
        if "allOf" in node:
            parts = node.pop("allOf")
            parts = parts if len(parts) == 1 else [self._inlined(part, place) for part in parts]
            return self._node(_merged([*parts, node], place), place)
        if "$ref" in node:
            if node.keys() & {*_STRUCTURE, "anyOf", "oneOf"}:
                return self._node(self._inlined(node, place), place)
            reference = self._reference(node.pop("$ref"), place)
            # Nothing may stand beside a reference, but it may beside a union of one.
            return self._described(node, {"anyOf": [reference]}) if node else reference
        if "anyOf" in node or "oneOf" in node:
            return self._union(node, place)
        if "enum" in node or "const" in node:
            return self._literals(node, place)
        return self._typed(node, place)

    def _union(self, node: Item, place: str) -> Item:
        keyword = "anyOf" if "anyOf" in node else "oneOf"
        if node.keys() & _STRUCTURE - {"type"}:
            raise NotStrict(f"{place} has {keyword} beside a shape of its own")
        shared = {"type": node.pop("type")} if "type" in node else {}
        branches = [
            self._node(branch if "$ref" in branch else shared | branch, f"{place}/{keyword}/{n}")
            for n, branch in enumerate(node.pop(keyword))
        ]
        return self._described(node, {"anyOf": branches})

    def _literals(self, node: Item, place: str) -> Item:
        by_type: dict[str, list[object]] = {}
        for value in [node["const"]] if "const" in node else node["enum"]:
            if type(value) not in _TYPES:
                raise NotStrict(f"{place} has an array or an object as a constant")
            by_type.setdefault(_TYPES[type(value)], []).append(value)
        if len(by_type) == 1:
            literals: Item = {key: node[key] for key in ("const", "enum") if key in node}
            return self._described(node, {**literals, "type": next(iter(by_type))})
        if not by_type:
            raise NotStrict(f"{place} allows no value")
        branches = [{"enum": values, "type": kind} for kind, values in by_type.items()]
        return self._described(node, {"anyOf": branches})

    def _typed(self, node: Item, place: str) -> Item:
        kind = node.get("type", "object" if "properties" in node else None)
        if not kind:
            raise NotStrict(f"{place} has no type")
        shape: Item = {"type": kind}
        kinds = kind if isinstance(kind, list) else [kind]
        if "object" in kinds:
            shape |= self._object(node, place)
        if "array" in kinds:
            shape["items"] = self._node(_item_schema(node), f"{place}/items")
        for keyword, accepts in self._rules.constraints.items():
            if keyword in node and accepts(node[keyword]):
                shape[keyword] = node[keyword]
        return self._described(node, shape)

    def _object(self, node: Item, place: str) -> Item:
        if self._lists_maps and (listed := _as_entries(node)):
            node = listed
        properties = node.get("properties", {})
        has_others = node.get("additionalProperties", "properties" not in node) is not False
        is_map = not properties and (has_others or "patternProperties" in node)
        if is_map or set(node.get("required", ())) - properties.keys():
            raise NotStrict(f"{place} is an object whose keys are not all listed")
        strict = {
            name: self._node(value, f"{place}/properties/{name}")
            for name, value in properties.items()
        }
        return {"properties": strict, "required": list(strict), "additionalProperties": False}

    def _described(self, node: Item, shape: Item) -> Item:
        """Returns `shape`, in the node's order, with the node's other keywords in words."""
        kept = {key: node[key] for key in node if key in shape or key in _ANNOTATIONS}
        rest = {key: node[key] for key in node if key not in kept and key not in _STRUCTURE}
        if rest:
            note = f"Must also meet this JSON schema: {json.dumps(rest, ensure_ascii=False)}"
            kept["description"] = "\n\n".join(filter(None, [node.get("description"), note]))
        return kept | shape

    def _reference(self, reference: str, place: str) -> Item:
        name = self._names.get(reference)
        if name is None:
            name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2], flags=re.ASCII)
            if name in self._definitions:
                name = f"{name}_{len(self._definitions)}_"
            self._names[reference], self._definitions[name] = name, None
            self._definitions[name] = self._node(self._target(reference, place), reference)
        elif self._definitions[name] is None and not self._rules.allows_recursion:
            raise NotStrict(f"{reference} contains itself")
        return {"$ref": f"#/$defs/{name}"}

    def _inlined(self, node: Item, place: str) -> Item:
        """Returns the node with what it refers to in place of its reference."""
        if "$ref" not in node:
            return node
        target = self._inlined(self._target(node["$ref"], place), place)
        return _merged([target, {key: node[key] for key in node if key != "$ref"}], place)

    def _target(self, reference: str, place: str) -> Any:
        start, *steps = reference.split("/")
        if start != "#":
            raise NotStrict(f"{place} refers to {reference}, which is outside the schema")
        target: Any = self._root
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
        return target


def _merged(parts: list[Item], place: str) -> Item:
    """Returns one schema that demands all that `parts` do."""
    merged: Item = {}
    for part in parts:
        for key, value in part.items():
            if key not in merged or key in _ANNOTATIONS | _DROPPED:
                merged[key] = value
            elif key == "required":
                merged[key] = [*merged[key], *value]
            elif key == "properties":
                both = merged[key].keys() & value.keys()
                joint = {name: {"allOf": [merged[key][name], value[name]]} for name in both}
                merged[key] = merged[key] | value | joint
            elif merged[key] != value:
                raise NotStrict(f"{place} joins schemas that differ in {key}")
    return merged


def _as_entries(node: Item) -> Item | None:
    """Returns the schema of a map as a list of its entries, or None for any other object."""
    value = node.get("additionalProperties")
    if not isinstance(value, dict) or node.keys() & {"properties", "patternProperties", "required"}:
        return None
    key = {"type": "string", **node.get("propertyNames", {})}
    entry = {"properties": {"key": key, "value": value}}
    return {"properties": {_ENTRIES: {"type": "array", "items": entry}}}


def _item_schema(array: Item) -> Item | bool:
    """Returns one schema for all of an array's items. For a tuple, that is their union."""
    if isinstance(array.get("items"), list):  # a tuple, as drafts before 2020 spell it
        array["prefixItems"] = array.pop("items")
    kinds = [*array.get("prefixItems", ()), *filter(None, [array.get("items")])]
    distinct: list[Item] = list({repr(kind): kind for kind in kinds}.values())
    if len(distinct) > 1:
        return {"anyOf": distinct}
    return distinct[0] if distinct else True

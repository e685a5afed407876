"""Checks what every API checks beside the history: tool names, strict schemas and encoding."""

import json
import re
from collections.abc import Iterator

from turnfold.engine.history.items import Item
from turnfold.engine.settings import DialectName
from turnfold.testing.dialects.common import BadRequest, check_length

_NAME = re.compile("[a-zA-Z0-9_-]+")
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_UNSUPPORTED = {"oneOf", "uniqueItems", "prefixItems"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems"}


def check_fields(dialect: DialectName, body: Item) -> None:
    """Raises `BadRequest` for a lone surrogate, an illegal tool name or an unsupported schema."""
    try:
        json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise BadRequest(
            "The request body is not valid JSON: no low surrogate in string", code="invalid_json"
        ) from None
    for index, tool in enumerate(body.get("tools") or ()):
        if tool.get("type", "function") not in ("function", "custom"):
            continue
        where = f"tools[{index}]"
        if dialect == "chat":
            kind = tool.get("type", "function")
            tool, where = tool[kind], f"{where}.{kind}"
        _check_name(tool["name"], 64 if dialect == "chat" else 128, f"{where}.name")
        if tool.get("strict"):
            _check_schema(dialect, tool.get("parameters") or tool.get("input_schema") or {}, where)
    if dialect == "chat":
        where, output = "response_format", (body.get("response_format") or {}).get("json_schema")
    else:
        holder = "text" if dialect == "responses" else "output_config"
        where, output = f"{holder}.format", (body.get(holder) or {}).get("format")
    if output and (output.get("strict") or dialect == "anthropic"):
        _check_schema(dialect, output["schema"], where)


def _check_name(name: str, limit: int, param: str) -> None:
    check_length(name, limit, param)
    if not _NAME.fullmatch(name):
        raise BadRequest(
            f"Invalid '{param}': string does not match pattern '^{_NAME.pattern}$'.",
            param=param,
            code="invalid_value",
        )


def _check_schema(dialect: DialectName, schema: Item, param: str) -> None:
    waiting = [schema]
    while waiting:
        node = waiting.pop()
        for objection in _objections(node, anthropic=dialect == "anthropic"):
            raise BadRequest(
                f"Invalid schema for {param}: {objection}.", param=param, code="invalid_json_schema"
            )
        children = [node.get("items"), *node.get("anyOf", ()), *node.get("allOf", ())]
        for name in ("properties", "$defs", "definitions"):
            children += node.get(name, {}).values()
        waiting += (child for child in children if isinstance(child, dict))


def _objections(node: Item, anthropic: bool) -> Iterator[str]:
    for keyword in sorted(node.keys() & (_UNSUPPORTED | _BOUNDS if anthropic else _UNSUPPORTED)):
        yield f"'{keyword}' is not permitted"
    if "format" in node and node["format"] not in (_FORMATS | {"uri"} if anthropic else _FORMATS):
        yield f"'{node['format']}' is not a valid format"
    if node.get("type") == "object" and node.get("additionalProperties") is not False:
        yield "'additionalProperties' is required to be supplied and to be false"
    if anthropic:
        if node.get("minItems", 0) > 1:
            yield "'minItems' values other than 0 or 1 are not supported"
        return
    if "$ref" in node and len(node) > 1:
        yield f"$ref cannot have keywords {sorted(node.keys() - {'$ref'})}"
    for name in node.get("properties", ()):
        if name not in node.get("required", ()):
            yield f"'required' must include every key in properties. Missing '{name}'"

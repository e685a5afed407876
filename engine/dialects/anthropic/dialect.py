"""Anthropic's Messages API."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from attrs import evolve

from turnfold.engine.dialects.anthropic import frames, pairing, view
from turnfold.engine.dialects.anthropic.scan import blocks_of
from turnfold.engine.dialects.pieces import Piece, call_pieces, content_pieces, part_pieces
from turnfold.engine.dialects.protocol import Dialect
from turnfold.engine.dialects.reading.signals import count
from turnfold.engine.dialects.writing.defaults import Default, output_defaults, with_schema
from turnfold.engine.dialects.writing.names import wire_name
from turnfold.engine.dialects.writing.schemas import ANTHROPIC, strictest
from turnfold.engine.events import Remedy
from turnfold.engine.history.items import Item
from turnfold.engine.results import Image, Result, ToolCall
from turnfold.engine.settings import Route, Settings

# The API demands a limit. The smaller one is the most that its oldest models allow.
_ANSWER_TOKENS, _FEWER_ANSWER_TOKENS = 8192, 4096


class Anthropic(Dialect):
    """A history is a list of messages whose content blocks hold the calls and results."""

    name = "anthropic"
    path = "/messages"
    provider = "anthropic"
    # Compatible servers know this version, and the later one rejects `temperature`.
    headers: ClassVar[Mapping[str, str]] = {"anthropic-version": "2023-06-01"}
    key_header = "x-api-key"
    no_calls: ClassVar[object] = {"type": "none"}
    schema_rules = ANTHROPIC
    defaults: ClassVar[Mapping[str, Default]] = {
        "cache_control": Default("cache_control", "cache.?control|prompt.caching"),
        "large_max_tokens": Default("max_tokens", "max.?tokens"),
        **output_defaults("output_config", "output.?(config|format)"),
    }
    carried_fields = ("container",)

    essential = re.compile('"(content_block_(start|delta)|message_(start|delta|stop))"')
    error_codes: ClassVar[Mapping[Remedy, str]] = {
        "back_off": "rate_limit_error|overloaded_error|api_error|timeout_error",
    }
    error_phrases: ClassVar[Mapping[Remedy, str]] = {
        "drop_reasoning": "Invalid `signature`|bound to a different conversation"
        "|blocks.{0,60} cannot be modified",
        "repair": "found without (a corresponding|`tool_result`)|unexpected `tool_use_id`"
        "|must have a single result|ids must be unique",
    }

    view = view
    pairing = pairing
    proofs = ("tool_use", "tool_result", "server_tool_use", "redacted_thinking")
    hints = ("thinking", "image", "document", "mcp_tool_use")

    read = staticmethod(frames.read)
    is_last = staticmethod(frames.is_last)
    assemble = staticmethod(frames.assemble)
    without_repeats = staticmethod(frames.without_repeats)

    def default_fields(self, settings: Settings, route: Route, waived: Collection[str]) -> Item:
        functions = [
            {
                "name": wire_name(tool.name),
                "description": tool.description,
                "input_schema": tool.parameters,
            }
            for tool in settings.tools
        ]
        schema = settings.output_schema
        form = strictest(schema, self.schema_rules) if schema else {}
        enforced = form.get("strict") and "json_schema" not in waived
        output = {"type": "json_schema", "schema": form["schema"]} if enforced else None
        answer_tokens = _FEWER_ANSWER_TOKENS if "large_max_tokens" in waived else _ANSWER_TOKENS
        fields = {
            "model": settings.model,
            "stream": True,
            "max_tokens": answer_tokens + count(settings.fields, "thinking", "budget_tokens"),
            "cache_control": {"type": "ephemeral"},
            "system": with_schema(settings.instructions, None if enforced else schema),
            "tools": [*functions, *settings.hosted_tools] or None,
            "output_config": output and {"format": output},
        }
        if schema and not enforced and "system" in settings.fields:  # which would replace ours
            fields["messages"] = [{"role": "user", "content": with_schema(None, schema)}]
        return fields

    def carrying(self, fields: Item, field: str, value: object) -> Item:
        if isinstance(given := fields.get(field), dict):  # the caller has listed its skills
            return fields | {field: {"id": value} | given}
        return super().carrying(fields, field, value)

    def unforced(self, choice: Any) -> Any:
        if not isinstance(choice, dict) or choice.get("type") not in ("any", "tool"):
            return choice
        return {key: choice[key] for key in choice if key != "name"} | {"type": "auto"}

    def with_toolsets(self, calls: Sequence[ToolCall], items: Sequence[Item]) -> Sequence[ToolCall]:
        blocks = (block for item in items for block in blocks_of(item))
        names = {b["id"]: b.get("toolset_name") for b in blocks if b["type"] == "tool_use"}
        return [
            evolve(call, toolset=str(name)) if (name := names.get(call.id)) else call
            for call in calls
        ]

    def answer(self, results: Sequence[tuple[ToolCall, Result]]) -> list[Item]:
        items = super().answer(results)
        blocks = (block for item in items for block in item["content"])
        for block, (call, _) in zip(blocks, results, strict=True):
            if call.toolset:
                block["toolset_name"] = call.toolset
        return items

    def is_chained(self, request: Item) -> bool:
        return isinstance(thread := request.get("thread"), dict) and "previous_message_id" in thread

    def wrote(self, request: Item) -> bool:
        return "system" in request

    def part(self, content: str | Image) -> Item:
        if isinstance(content, str):
            return {"type": "text", "text": content}
        source = {"type": "base64", "media_type": content.media_type, "data": content.base64}
        return {"type": "image", "source": source}

    def pieces(self, items: Sequence[Item], position: int) -> Iterator[Piece]:
        content, replies = items[position].get("content"), self.from_model(items[position])
        if not isinstance(content, list):
            yield from super().pieces(items, position)
            return
        if replies:
            yield Piece("item", (position,))
        for number, block in enumerate(content):
            path = position, "content", number
            if block["type"] == "tool_result":
                yield from content_pieces(
                    block.get("content"), (*path, "content"), "result", self.part
                )
            elif block["type"] == "tool_use":
                yield from call_pieces(path, "input", dict)
            elif block["type"] in ("thinking", "redacted_thinking"):
                yield Piece("reasoning", path)
            else:
                yield from part_pieces(block, path, "reply" if replies else "prompt", self.part)

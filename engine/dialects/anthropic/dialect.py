"""Anthropic's Messages API."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from turnfold.engine.dialects.anthropic import frames, pairing, view
from turnfold.engine.dialects.names import wire_name
from turnfold.engine.dialects.pieces import Piece, call_pieces, content_pieces, part_pieces
from turnfold.engine.dialects.protocol import Dialect
from turnfold.engine.dialects.schemas import ANTHROPIC, strictest
from turnfold.engine.events import Remedy
from turnfold.engine.history.items import Item
from turnfold.engine.results import Image
from turnfold.engine.settings import Route, Settings

_DEFAULT_MAX_TOKENS = 8192  # the API demands a value


class Anthropic(Dialect):
    """A history is a list of messages whose content blocks hold the calls and results."""

    name = "anthropic"
    path = "/messages"
    provider = "anthropic"
    # Compatible servers know this version, and the later one rejects `temperature`.
    headers: ClassVar[Mapping[str, str]] = {"anthropic-version": "2023-06-01"}
    key_header = "x-api-key"
    schema_rules = ANTHROPIC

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
    assemble = staticmethod(frames.assemble)

    def default_fields(self, settings: Settings, route: Route) -> Item:
        functions = [
            {
                "name": wire_name(tool.name),
                "description": tool.description,
                "input_schema": tool.parameters,
            }
            for tool in settings.tools
        ]
        if schema := settings.output_schema:
            schema = strictest(schema, self.schema_rules)["schema"]
        return {
            "model": settings.model,
            "stream": True,
            "max_tokens": _DEFAULT_MAX_TOKENS,
            "system": settings.instructions,
            "tools": [*functions, *settings.hosted_tools] or None,
            "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
        }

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

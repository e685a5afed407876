"""The Chat Completions API, as OpenAI and its many clones speak it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import ClassVar

from turnfold.engine.dialects.chat import frames, pairing, view
from turnfold.engine.dialects.pieces import Piece, call_pieces, content_pieces
from turnfold.engine.dialects.protocol import Dialect
from turnfold.engine.dialects.view.fitting import ATTACHED
from turnfold.engine.dialects.writing.defaults import (
    Default,
    json_mode,
    output_defaults,
    with_schema,
)
from turnfold.engine.dialects.writing.names import wire_name
from turnfold.engine.dialects.writing.schemas import strictest
from turnfold.engine.events import Remedy
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.engine.results import Image, Result, ToolCall
from turnfold.engine.settings import Route, Settings


class Chat(Dialect):
    """A history is a list of messages, with a "tool" message for each result."""

    name = "chat"
    path = "/chat/completions"
    defaults: ClassVar[Mapping[str, Default]] = {
        "stream_options": Default("stream_options", "stream.?options|include.?usage"),
        **output_defaults("response_format", "responseFormat"),
    }

    essential = re.compile('"choices"')
    error_codes: ClassVar[Mapping[Remedy, str]] = {
        # Groq blames the request when the model has written badly. It may do better next time.
        "back_off": "tool_use_failed|output_parse_failed|json_validate_failed",
    }
    error_phrases: ClassVar[Mapping[Remedy, str]] = {
        "repair": "did not have response messages|must be a response to a prece"
        "|Unexpected role .user. after role",
    }

    view = view
    pairing = pairing
    proofs = ("tool", "tool_calls")
    hints = ("function", "image_url", "file")

    read = staticmethod(frames.read)
    is_last = staticmethod(frames.is_last)
    assemble = staticmethod(frames.assemble)
    without_repeats = staticmethod(frames.without_repeats)

    def default_fields(self, settings: Settings, route: Route, waived: Collection[str]) -> Item:
        functions = [
            {
                "type": "function",
                "function": {
                    "name": wire_name(tool.name),
                    "description": tool.description,
                    "parameters": tool.parameters,
                },
            }
            for tool in settings.tools
        ]
        schema, instructions = settings.output_schema, settings.instructions
        output: Item | None
        if schema and "json_schema" not in waived:
            named = {"name": "output", **strictest(schema, self.schema_rules)}
            output = {"type": "json_schema", "json_schema": named}
        else:
            output, instructions = json_mode(settings, waived), with_schema(instructions, schema)
        return {
            "model": settings.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "tools": [*functions, *settings.hosted_tools] or None,
            "response_format": output,
            "messages": [{"role": "system", "content": instructions}] if instructions else [],
        }

    def part(self, content: str | Image) -> Item:
        if isinstance(content, str):
            return {"type": "text", "text": content}
        return {"type": "image_url", "image_url": {"url": content.data_url}}

    def answer(self, results: Sequence[tuple[ToolCall, Result]]) -> list[Item]:
        # A tool message holds only text, so a user message brings the rest.
        attached: list[Item] = []
        for call, result in results:
            if result.images or result.parts:
                attached += self.parts(ATTACHED.format(call.id), result)
        items = super().answer([(call, Result(result.text)) for call, result in results])
        return [*items, {"role": "user", "content": attached}] if attached else items

    def pieces(self, items: Sequence[Item], position: int) -> Iterator[Piece]:
        item = items[position]
        if item.get("role") == "tool":
            yield from content_pieces(item["content"], (position, "content"), "result", self.part)
            return
        yield from super().pieces(items, position)
        for number, call in enumerate(item.get("tool_calls") or ()):
            if "function" in call:
                path = position, "tool_calls", number, "function"
                yield from call_pieces(path, "arguments", dump)
        for field in filter(item.__contains__, (*pairing.REASONING, "extra_content")):
            yield Piece("reasoning", (position, field))

    def in_strict_order(self, items: list[Item]) -> list[Item]:
        # Mistral's models refuse a user's message straight after a tool's.
        ordered = items[:1]
        for before, item in pairwise(items):
            if before.get("role") == "tool" and item.get("role") == "user":
                ordered.append({"role": "assistant", "content": "I have the results."})
            ordered.append(item)
        return ordered

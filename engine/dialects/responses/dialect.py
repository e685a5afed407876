"""OpenAI's Responses API, over a WebSocket or HTTP."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import ClassVar

from turnfold.engine.dialects.pieces import NOTES, Piece, call_pieces, content_pieces
from turnfold.engine.dialects.protocol import Dialect
from turnfold.engine.dialects.responses import frames, pairing, view
from turnfold.engine.dialects.responses.items import (
    OUTPUT_OF,
    OUTPUTS,
    answered_id,
    can_lose_id,
    from_model,
    needs_reasoning,
)
from turnfold.engine.dialects.writing.defaults import (
    SHORT_ITEMS,
    Default,
    json_mode,
    output_defaults,
    with_schema,
)
from turnfold.engine.dialects.writing.names import wire_name
from turnfold.engine.dialects.writing.schemas import strictest
from turnfold.engine.events import Remedy
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump, sendable
from turnfold.engine.results import APPROVAL, Image
from turnfold.engine.settings import Route, Settings

_STEER_KEYS = frozenset({"type", "role", "content"})
# Without `store: false` a host may keep the conversation, so the plain word is not enough.
_NAMES_STORE = (
    r"""(^|[\n'"`.]|: |(field|param(eter)?|argument|property|key|option|support)s? )store\b"""
    r"(?!` is set)|\bstore (field|param|argument|property|option|is (not |un))"
)


class ResponsesSocket:
    """The WebSocket mode of the Responses API."""

    headers: Mapping[str, str] = {"OpenAI-Beta": "responses-websocket=v1"}

    def chain_fields(self, parent: str | None, warm_up: bool) -> Item:
        return {"previous_response_id": parent, "generate": False if warm_up else None}

    def steer(self, settings: Settings, response_id: str, items: Sequence[Item]) -> str | None:
        plain = all(item.get("role") == "user" and item.keys() <= _STEER_KEYS for item in items)
        if not plain or settings.fields.get("context_management"):
            return None
        frame = {"type": "response.steer", "previous_response_id": response_id, "input": items}
        return sendable(frame)


class Responses(Dialect):
    """A history is a flat list of items: messages, reasoning, calls and their outputs."""

    name = "responses"
    path = "/responses"
    socket = ResponsesSocket()
    history_field = "input"
    defaults: ClassVar[Mapping[str, Default]] = {
        "include": Default(
            "include", r"\binclude\b|reasoning\.encrypted|encrypted.content.{0,20}support"
        ),
        "store": Default("store", _NAMES_STORE),
        **output_defaults("text", r"""text\W{1,4}format|['"`]text['"`]"""),
        "strict": Default("tools", r"\bstrict\b"),
        SHORT_ITEMS: Default("input", r"type of \W*item|item\[\W*content"),
    }

    essential = re.compile(r'"response\.(completed|incomplete|failed|done|output_item\.done)"')
    echoed_fields = ("instructions", "tools", "format")
    unreported_limit = "max_output_tokens"
    error_codes: ClassVar[Mapping[Remedy, str]] = {
        "give_up": "insufficient_quota|billing_.*|credit_balance_exhausted|.*_spend_limit_exceeded"
        "|organization_usage_limit_exceeded|usage_limit_reached|context_length_exceeded",
        "resend": "previous_response_not_found",
        "rotate": "websocket_(connection|stream)_limit_reached",
        "drop_reasoning": "invalid_encrypted_content",
        "back_off": "rate_limit_exceeded|slow_down|server_is_overloaded|server_error"
        "|conversation_locked|vector_store_timeout",
    }
    error_phrases: ClassVar[Mapping[Remedy, str]] = {
        "resend": "Invalid `previous_response_id`",
        "drop_reasoning": "Items are not persisted when",
        "repair": "No tool (output|call) found for|provided without its required"
        "|Duplicate item found|Expected an ID that begins with",
    }

    view = view
    pairing = pairing
    pairs_at_any_distance = True
    proofs = ("input_text", "output_text", "item")
    hints = ("input_image", "input_file")

    read = staticmethod(frames.read)
    assemble = staticmethod(frames.assemble)
    without_repeats = staticmethod(frames.without_repeats)

    def default_fields(self, settings: Settings, route: Route, waived: Collection[str]) -> Item:
        functions = [
            {
                "type": "function",
                "name": wire_name(tool.name),
                "description": tool.description,
                "parameters": tool.parameters,
                **({} if "strict" in waived else {"strict": False}),
            }
            for tool in settings.tools
        ]
        schema, instructions = settings.output_schema, settings.instructions
        output: Item | None
        if schema and "json_schema" not in waived:
            output = {"type": "json_schema", "name": "output"}
            output |= strictest(schema, self.schema_rules)
        else:
            output, instructions = json_mode(settings, waived), with_schema(instructions, schema)
        return {
            **({"type": "response.create"} if route == "websocket" else {"stream": True}),
            "model": settings.model,
            "store": False,
            # Reasoning that the server does not store can only go back encrypted.
            "include": None if settings.fields.get("store") else ["reasoning.encrypted_content"],
            "instructions": instructions,
            "tools": [*functions, *settings.hosted_tools] or None,
            "text": output and {"format": output},
        }

    def history_in(self, request: Item) -> list[Item] | None:
        if request.get("background"):
            return None
        if isinstance(given := request.get("input"), str):
            return [{"role": "user", "content": given}]
        return [] if given is None else super().history_in(request)

    def is_chained(self, request: Item) -> bool:
        return bool(request.get("previous_response_id") or request.get("conversation"))

    def wrote(self, request: Item) -> bool:
        return not isinstance(request.get("messages"), list)

    def resemblance(self, marks: Collection[str]) -> int:
        # Anthropic's replies have the type "message" too, but their parts are called "text".
        return super().resemblance(marks) or int("message" in marks and "text" not in marks)

    def compaction_start(self, items: Sequence[Item]) -> int | None:
        for position, item in enumerate(items):
            if "call_id" in item:
                break
            if item.get("type") == "compaction":
                return position
        return None

    def part(self, content: str | Image) -> Item:
        if isinstance(content, str):
            return {"type": "input_text", "text": content}
        return {"type": "input_image", "image_url": content.data_url, "detail": "auto"}

    def is_part(self, item: Item) -> bool:
        return "role" not in item and str(item.get("type")).startswith("input_")

    def awaits_reply(self, item: Item) -> bool:
        kind = str(item.get("type"))
        return item.get("role") == "user" or kind.endswith(("_output", "_approval_response"))

    def from_model(self, item: Item) -> bool:
        return from_model(item)

    def spelled_out(self, item: Item) -> Item:
        if item.get("role") == "assistant":
            content = item.get("content")
            parts = [{"type": "output_text", "text": content}] if type(content) is str else content
            return item | {"type": "message", "content": parts}
        if item.get("type") == "reasoning" and not item.get("content"):
            summary = item.get("summary") or []
            text = "\n\n".join(part.get("text", "") for part in summary)
            return item | {
                "summary": summary,
                "content": [{"type": "reasoning_text", "text": text}],
            }
        return item

    def pieces(self, items: Sequence[Item], position: int) -> Iterator[Piece]:
        item, kind = items[position], items[position].get("type")
        if kind == "reasoning":
            # The server refuses the ids of items whose reasoning is gone. The next has its own.
            run = takewhile(
                lambda n: from_model(items[n]) and items[n].get("type") != "reasoning",
                range(position + 1, len(items)),
            )
            ids = tuple(
                (n, "id") for n in run if needs_reasoning(items[n]) and can_lose_id(items[n])
            )
            yield Piece("reasoning", (position,), also_remove=ids)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            yield from content_pieces(item.get("output"), (position, "output"), "result", self.part)
        elif kind in OUTPUTS and not from_model(item):
            call = next(call for call, output in OUTPUT_OF.items() if output == kind)
            if call != APPROVAL:
                note = pairing.result(call, str(answered_id(item)), NOTES["result"], True)
                yield Piece("result", (position,), note)
        else:
            yield from super().pieces(items, position)
            if kind == "function_call":
                yield from call_pieces((position,), "arguments", dump)

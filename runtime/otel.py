"""OpenTelemetry spans for turns, model requests and tool calls, by the GenAI conventions."""

import json
from collections.abc import Mapping
from time import time_ns
from typing import Any
from urllib.parse import urlsplit

from turnfold.engine import events
from turnfold.engine.dialects import dialect_named
from turnfold.engine.errors import TurnfoldError
from turnfold.engine.events import Event
from turnfold.engine.history.items import Item
from turnfold.engine.results import Failure, Usage
from turnfold.engine.settings import Settings
from turnfold.engine.state import Call, State
from turnfold.engine.transitions import calls as tool_calls
from turnfold.transports.endpoint.keys import key_variable


class ExtraMissing(TurnfoldError, ImportError):
    """This module was imported without the `otel` extra."""


try:
    from opentelemetry import trace
    from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, TracerProvider
except ModuleNotFoundError as error:
    raise ExtraMissing("spans need OpenTelemetry: pip install 'turnfold[otel]'") from error

__all__ = ["SpanListener"]

_PROVIDERS: dict[str | None, str] = {
    "AZURE_OPENAI_API_KEY": "azure.ai.openai",
    "DEEPSEEK_API_KEY": "deepseek",
    "GEMINI_API_KEY": "gcp.gemini",
    "GROQ_API_KEY": "groq",
    "MISTRAL_API_KEY": "mistral_ai",
    "XAI_API_KEY": "x_ai",
}
_REQUEST_FIELDS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "seed")},
    **{name: name for name in ("frequency_penalty", "presence_penalty")},
    **dict.fromkeys(("max_tokens", "max_output_tokens", "max_completion_tokens"), "max_tokens"),
}
_TOKENS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}


class SpanListener:
    """A listener that makes spans. One may serve any number of sessions, on any threads.

    Spans hold nothing that a user, model or tool said unless `capture_content` is set.
    """

    def __init__(
        self, tracer_provider: TracerProvider | None = None, *, capture_content: bool = False
    ) -> None:
        self._tracer = trace.get_tracer("turnfold", tracer_provider=tracer_provider)
        self._capture_content = capture_content
        self._turns: dict[str, _Turn] = {}

    def __call__(self, event: Event, state: State) -> None:
        """Begins and ends the spans that this event calls for."""
        uid = state.conversation.uid
        if (turn := self._turns.get(uid)) and not turn.follow(event, state):
            del self._turns[uid]
        if uid not in self._turns and state.turn.status == "running":
            self._turns[uid] = _Turn(self._tracer, self._capture_content, event, state)

    def release(self, state: State) -> None:
        """Ends the open spans of a session that could not log its own end."""
        if turn := self._turns.pop(state.conversation.uid, None):
            turn.abort()


class _Turn:
    """The open spans of one running turn."""

    def __init__(self, tracer: Tracer, capture_content: bool, event: Event, state: State) -> None:
        self._tracer = tracer
        self._capture_content = capture_content
        self._first = self._state = state
        self._request: Span | None = None
        self._tools: dict[str, Span] = {}
        self._input: list[Item] = []
        self._context = None  # which means the caller's current span
        attributes = {
            **_request_attributes(state.settings),
            "turnfold.turn.number": state.turn.number,
        }
        self._span = self._start("invoke_agent", "", attributes)
        self._context = trace.set_span_in_context(self._span)
        self.follow(event, state)

    def follow(self, event: Event, state: State) -> bool:
        """Takes in one event, and says whether the turn goes on."""
        before, self._state = self._state, state
        if isinstance(event, events.InputAdded) and self._capture_content:
            self._input += map(_message, event.items)
        self._follow_calls(event, before)
        if self._request:
            self._follow_request(self._request, event, before)
        if isinstance(event, events.TurnEnded) or state.turn.status != "running":
            self._finish(event.status if isinstance(event, events.TurnEnded) else None, before)
            return False
        answering = state.draft is not None and state.draft.purpose != "warm_up"
        if not self._request and (answering or state.connection.status == "connecting"):
            attributes = _request_attributes(state.settings) | {
                "gen_ai.request.stream": state.settings.fields.get("stream", True) is True,
                "turnfold.route": state.connection.route,
                "turnfold.retries": state.connection.retries,
            }
            self._request = self._start("chat", state.settings.model, attributes, SpanKind.CLIENT)
        return True

    def abort(self) -> None:
        """Ends every span at the present time, since no event gives one."""
        for span in filter(None, (*self._tools.values(), self._request, self._span)):
            self._mark_error(span, "session_failed")
            span.end(time_ns())

    def _follow_calls(self, event: Event, before: State) -> None:
        if not isinstance(
            event, (events.ToolStarted, events.ToolFinished, events.CallClosed, events.CallDenied)
        ):
            return
        call = tool_calls.find(before, event.key)
        if call is None or call.result:
            return
        span = self._tools.pop(call.key, None) or self._start_tool(call)
        if isinstance(event, events.ToolStarted):
            self._tools[call.key] = span
            return
        result = tool_calls.result_of(event)
        self._capture(span, "gen_ai.tool.call.result", result.text)
        if isinstance(event, events.CallClosed):
            self._end(span, event.reason)
        elif isinstance(event, events.CallDenied):
            self._end(span, "denied")
        else:
            self._end(span, "tool_error" if result.is_error else None)

    def _start_tool(self, call: Call) -> Span:
        # The name of a tool that does not exist is whatever the model made up.
        name = (
            call.name if self._capture_content or call.skip_reason != "no_such_tool" else "unknown"
        )
        attributes = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call.request.id,
            "turnfold.call.key": call.key,
        }
        span = self._start("execute_tool", name, attributes)
        self._capture(span, "gen_ai.tool.call.arguments", call.arguments)
        return span

    def _follow_request(self, span: Span, event: Event, before: State) -> None:
        state, failure = self._state, self._state.connection.last_failure
        response = state.turn.response
        if response and state.conversation.responses > before.conversation.responses:
            span.set_attribute("gen_ai.response.id", response.id)
            if response.model:
                span.set_attribute("gen_ai.response.model", _encodable(response.model))
            self._report_answer(span, state, before.usage)
            self._end(span)
        elif isinstance(event, events.ProbeAnswered):  # either answer is what it was sent for
            span.set_attribute("turnfold.probe", "accepted" if event.accepted else "refused")
            span.set_attributes(_tokens(state.usage, before.usage))
            self._end(span)
        elif isinstance(event, events.Summarised):
            span.set_attributes({"turnfold.summary": True, **_tokens(state.usage, before.usage)})
            self._end(span)
        elif failure is not before.connection.last_failure:
            self._end(span, failure)
        elif not state.connection.live or (before.draft and not state.draft):
            self._end(span, "cancelled")
        else:
            return
        self._request = None

    def _finish(self, ending: events.Ending | None, before: State) -> None:
        for child in filter(None, (*self._tools.values(), self._request)):
            self._end(child, "cancelled")
        span = self._span
        span.set_attribute("turnfold.turn.status", ending or "interrupted")
        self._capture(span, "gen_ai.input.messages", self._input)
        if instructions := before.settings.instructions:
            self._capture(span, "gen_ai.system_instructions", [_text(instructions)])
        if ending is None or ending == "failed":
            span.set_attributes(_tokens(before.usage, self._first.usage))
            self._end(span, self._state.turn.failure if ending else "cancelled")
        else:
            self._report_answer(span, before, self._first.usage)
            self._end(span)

    def _report_answer(self, span: Span, state: State, earlier: Usage) -> None:
        span.set_attributes(_tokens(state.usage, earlier))
        if response := state.turn.response:
            calls = state.conversation.calls
            reason = response.reason or ("tool_call" if calls else "stop")
            span.set_attribute("gen_ai.response.finish_reasons", [reason])
            parts = [*([_text(response.text)] if response.text else ()), *map(_call, calls)]
            message = {"role": "assistant", "parts": parts, "finish_reason": reason}
            self._capture(span, "gen_ai.output.messages", [message])

    def _start(
        self,
        operation: str,
        subject: str,
        attributes: Mapping[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        common = {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": self._state.conversation.uid,
        }
        name = f"{operation} {subject}".rstrip()
        return self._tracer.start_span(
            name, self._context, kind, {**common, **attributes}, start_time=self._now()
        )

    def _end(self, span: Span, error: Failure | str | None = None) -> None:
        if isinstance(error, Failure):
            # A provider's message may quote the request.
            message = _encodable(error.message) if self._capture_content else None
            self._mark_error(
                span, str(error.code or error.type or error.status or error.kind), message
            )
        elif error:
            self._mark_error(span, error)
        span.end(self._now())

    @staticmethod
    def _mark_error(span: Span, kind: str, message: str | None = None) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, message)

    def _capture(self, span: Span, name: str, content: str | list[Item]) -> None:
        if self._capture_content and content:
            text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
            span.set_attribute(name, _encodable(text))

    def _now(self) -> int:
        return round(self._state.at * 1e9)


def _request_attributes(settings: Settings) -> dict[str, Any]:
    """Returns the attributes that describe the provider, the model and the request."""
    url = urlsplit(settings.url)
    by_dialect = dialect_named(settings.dialect).provider
    attributes: dict[str, Any] = {
        "gen_ai.provider.name": _PROVIDERS.get(key_variable(url.hostname or ""), by_dialect),
        "gen_ai.request.model": settings.model,
    }
    if url.hostname:
        attributes["server.address"] = url.hostname
        attributes["server.port"] = url.port or (443 if url.scheme in ("wss", "https") else 80)
    for field, name in _REQUEST_FIELDS.items():
        if isinstance(value := settings.fields.get(field), (int, float)):
            attributes[f"gen_ai.request.{name}"] = value
    return attributes


def _tokens(now: Usage, earlier: Usage) -> dict[str, int]:
    return {name: getattr(now, field) - getattr(earlier, field) for field, name in _TOKENS.items()}


def _message(item: Item) -> Item:
    content = item.get("content")
    pieces = content if isinstance(content, list) else [content]
    return {"role": item.get("role", "user"), "parts": list(map(_part, filter(None, pieces)))}


def _part(piece: Any) -> Item:
    """Converts one part of a message. Of an image or a file, only the type is kept."""
    if not isinstance(piece, dict):
        return _text(str(piece))
    return _text(piece["text"]) if "text" in piece else {"type": piece.get("type")}


def _text(text: str) -> Item:
    return {"type": "text", "content": text}


def _call(call: Call) -> Item:
    identity = {"id": call.request.id, "name": call.name}
    return {"type": "tool_call", **identity, "arguments": call.arguments}


def _encodable(text: str) -> str:
    """Escapes lone surrogates, one of which would make an exporter drop its whole batch."""
    return text.encode(errors="backslashreplace").decode()

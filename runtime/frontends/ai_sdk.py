"""The UI message stream of the Vercel AI SDK, version 7, which `useChat` reads."""

import json
from collections.abc import Iterable
from contextlib import suppress

from turnfold.engine.errors import UsageError
from turnfold.engine.history.messages import Attachment, ImagePart, TextPart
from turnfold.engine.state.calls import Call
from turnfold.engine.updates import Reply, Update
from turnfold.frontends.chats import Chat
from turnfold.frontends.encoding import SSE_HEADERS, BaseEncoder, Events, Json, Part, denial

HEADERS = SSE_HEADERS | {"x-vercel-ai-ui-message-stream": "v1"}
"""The headers of a response whose body is `Encoder.sse`."""

_FINISH_REASONS = {
    **dict.fromkeys(["max_output_tokens", "max_tokens", "length"], "length"),
    **dict.fromkeys(["content_filter", "refusal"], "content-filter"),
}


class Encoder(BaseEncoder):
    """Turns one turn's updates into the chunks of one assistant message."""

    _TRAILER = ("data: [DONE]\n\n",)

    def __init__(
        self, key: str, *, past: Iterable[Update] = (), reveal_errors: bool = False
    ) -> None:
        """`key` is the id of the user's message. The `past` updates are sent first."""
        super().__init__(reveal_errors)
        self._id = f"{key}:reply"
        self._past = past
        self._steps = 0

    def start(self) -> list[Json]:
        """Returns the chunk that opens the message, and those of the past updates."""
        past = (chunk for update in self._past for chunk in self.encode(update))
        return [{"type": "start", "messageId": self._id}, *past]

    def _step_started(self) -> Events:
        yield from self._step_finished()
        self._steps += 1
        yield {"type": "start-step"}

    def _step_finished(self) -> Events:
        return [{"type": "finish-step"}] if self._steps else []

    def _step_reset(self) -> Events:
        yield {"type": "reset-step"}

    def _part_started(self, part: Part) -> Events:
        yield {"type": f"{part}-start", "id": part}

    def _delta(self, part: Part, text: str) -> Events:
        yield {"type": f"{part}-delta", "id": part, "delta": text}

    def _part_ended(self, part: Part) -> Events:
        yield {"type": f"{part}-end", "id": part}

    def _call(self, call: Call) -> Events:
        # The client runs each call that is not marked as executed elsewhere.
        is_for_client = call.gate == "result" and not call.result
        yield {
            "type": "tool-input-available",
            "toolCallId": call.key,
            "toolName": call.name,
            "input": _parsed(call.arguments or "{}"),
            "providerExecuted": not is_for_client,
        }

    def _progress(self, call: Call, text: str) -> Events:
        yield _about(call, "tool-output-available", output=text, preliminary=True)

    def _result(self, call: Call) -> Events:
        assert call.result
        if (reason := denial(call)) is not None:
            # A denied part must hold its approval, and this client may not have seen the request.
            yield _about(call, "tool-approval-request", approvalId=call.key)
            response = {"type": "tool-approval-response", "approvalId": call.key, "approved": False}
            yield response | ({"reason": reason} if reason else {})
            yield _about(call, "tool-output-denied")
        elif call.result.is_error:
            yield _about(call, "tool-output-error", errorText=self._result_text(call))
        else:
            yield _about(call, "tool-output-available", output=_parsed(call.result.text))

    def _notice(self, notice: Json) -> Json:
        return {"type": "data-notice", "data": notice, "transient": True}

    def _replied(self, reply: Reply) -> Events:
        for call in reply.pending:
            if call.gate == "approval":
                yield _about(call, "tool-approval-request", approvalId=call.key)
        yield from self._ending(reply.status)
        if reply.status == "stopped":
            yield {"type": "abort"}
        else:
            usual = {"completed": "stop", "paused": "tool-calls"}.get(reply.status, "other")
            yield {"type": "finish", "finishReason": _FINISH_REASONS.get(reply.reason or "", usual)}

    def _failed(self, kind: str, message: str) -> Events:
        yield from self._ending("failed")
        yield {"type": "error", "errorText": message}

    def _ending(self, status: str) -> Events:
        yield from self._step_finished()
        yield {"type": "message-metadata", "messageMetadata": {"status": status}}


def rejoin(chat: Chat, *, reveal_errors: bool = False) -> Encoder:
    """Returns an encoder that sends the last turn again. Give it the updates after the cursor."""
    if not chat.turns:
        raise UsageError("this chat has no turn to rejoin: answer 204 unless `chat.running`")
    turn = chat.turns[-1]
    return Encoder(turn.key, past=turn.replay(), reveal_errors=reveal_errors)


def messages(chat: Chat, *, reveal_errors: bool = False) -> list[Json]:
    """Returns a chat as the `UIMessage`s that a page starts with."""
    found: list[Json] = []
    for turn in chat.turns:
        if turn.input:
            found.append({"id": turn.key, "role": "user", "parts": [*map(_user_part, turn.input)]})
        if turn.updates or turn.outcome:
            encoder = Encoder(turn.key, past=turn.replay(), reveal_errors=reveal_errors)
            found.append(_assembled(encoder.start()))
    return found


def _assembled(chunks: Events) -> Json:
    """Returns the message that the client makes of the chunks of a turn's replay."""
    parts: list[Json] = []
    message: Json = {"role": "assistant", "parts": parts}
    calls: dict[str, Json] = {}
    for chunk in chunks:
        fields = dict(chunk)
        call = calls.get(fields.get("toolCallId") or fields.pop("approvalId", ""), {})
        match fields.pop("type").split("-", 1):
            case ["start"]:
                message["id"] = fields["messageId"]
            case ["message", "metadata"]:
                message["metadata"] = fields["messageMetadata"]
            case ["start", "step"]:
                parts.append({"type": "step-start"})
            case ["reset", "step"]:
                while parts[-1]["type"] != "step-start":
                    parts.pop()
            case [("text" | "reasoning") as kind, "start"]:
                named = fields if kind == "reasoning" else {}
                parts.append({"type": kind, **named, "text": "", "state": "streaming"})
            case [_, "delta"]:
                parts[-1]["text"] += fields["delta"]
            case [_, "end"]:
                parts[-1]["state"] = "done"
            case ["tool", "input-available"]:
                call = {"type": f"tool-{fields.pop('toolName')}", "state": "input-available"}
                parts.append(calls.setdefault(fields["toolCallId"], call | fields))
            case ["tool", "approval-request"]:
                call.update(state="approval-requested", approval={"id": fields["approvalId"]})
            case ["tool", "approval-response"]:
                call["approval"] |= fields
            case ["tool", state]:
                call.pop("errorText", None)  # A real result may follow a placeholder.
                call.update(fields, state=state)
    return message


def _user_part(part: TextPart | Attachment) -> Json:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    unknown = "image/*" if isinstance(part, ImagePart) else "application/octet-stream"
    return {"type": "file", "mediaType": part.media_type or unknown, "url": part.url}


def _about(call: Call, kind: str, **fields: object) -> Json:
    return {"type": kind, "toolCallId": call.key, **fields}


def _parsed(text: str) -> object:
    """Returns the object or array that the text holds, if the client can read it, or the text."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
            plain = json.dumps(value, allow_nan=False)
            # The client drops the whole stream at a key that could pollute a prototype.
            if '"__proto__":' not in plain and '"prototype":' not in plain:
                return value
    return text

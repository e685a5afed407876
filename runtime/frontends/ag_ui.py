"""The events of the AG-UI protocol, version 1."""

import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

from turnfold.engine.errors import UsageError
from turnfold.engine.history.messages import Attachment, ImagePart, TextPart
from turnfold.engine.state.calls import Call
from turnfold.engine.updates import Reply, TurnFinished, Update
from turnfold.frontends.chats import Chat, Turn
from turnfold.frontends.encoding import SSE_HEADERS, BaseEncoder, Events, Json, Part

HEADERS = dict(SSE_HEADERS)
"""The headers of a response whose body is `Encoder.sse`."""

_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class Encoder(BaseEncoder):
    """Turns one turn's updates into the events of one run.

    Only a snapshot of all messages can take text back, so it keeps a copy of the client's.
    """

    def __init__(
        self,
        thread_id: str,
        run_id: str,
        messages: Iterable[Mapping[str, Any]],
        *,
        past: Iterable[Update] | None = None,
        reveal_errors: bool = False,
    ) -> None:
        """The first three are from the run's input. `past` updates are sent as one snapshot."""
        super().__init__(reveal_errors)
        self._run = {"threadId": thread_id, "runId": run_id}
        self._past = past
        self._pieces: list[str] = []  # of the open part, which its message lacks so far
        try:
            self._messages = {given["id"]: deepcopy(dict(given)) for given in messages}
            known = self._messages.values()
            self._announced = {call["id"] for m in known for call in m.get("toolCalls") or ()}
            self._key = next((m["id"] for m in reversed(known) if m["role"] == "user"), run_id)
            own = re.compile(re.escape(self._key) + r":(\d{1,9})")
            steps = filter(None, map(own.match, self._messages))
            self._step = max((int(step[1]) for step in steps), default=0)
        except (KeyError, TypeError, ValueError):
            raise UsageError("messages must be AG-UI's, as dicts with an id and a role") from None

    def start(self) -> list[Json]:
        """Returns the event that opens the run, and those that bring a client up to date."""
        events: list[Json] = [{"type": "RUN_STARTED", **self._run}]
        if self._past is None:
            return events
        ending = self._catch_up(self._past)
        events.append(self._snapshot())
        if self._part:
            events += self._part_started(self._part)
        return events + ending

    def _catch_up(self, past: Iterable[Update]) -> list[Json]:
        """Takes in past updates, and returns the event that ends the run if they hold one."""
        for update in past:
            events = self.encode(update)
            if isinstance(update, TurnFinished):
                return events[-1:]
        return []

    def _id(self, part: Part) -> str:
        """Returns an id that every encoder of this turn would give, as a rejoining client needs."""
        return f"{self._key}:{self._step}" + (":reasoning" if part == "reasoning" else "")

    def _message(self, part: Part) -> Json:
        id, role = self._id(part), "assistant" if part == "text" else part
        return self._messages.setdefault(id, {"id": id, "role": role})

    def _flush(self, part: Part) -> None:
        message = self._message(part)
        message["content"] = message.get("content", "") + "".join(self._pieces)
        self._pieces.clear()

    def _snapshot(self) -> Json:
        if self._part:
            self._flush(self._part)
        return {"type": "MESSAGES_SNAPSHOT", "messages": deepcopy(list(self._messages.values()))}

    def _step_started(self) -> Events:
        self._step += 1
        return ()

    def _step_reset(self) -> Events:
        self._messages.pop(self._id("text"), None)
        # A client keeps its reasoning unless the snapshot has some, so ours stays, with no text.
        if self._id("reasoning") in self._messages:
            self._message("reasoning")["content"] = ""
        yield self._snapshot()

    def _part_started(self, part: Part) -> Events:
        named = {"messageId": self._id(part)}
        if part == "text":
            yield {"type": "TEXT_MESSAGE_START", **named, "role": "assistant"}
        else:
            yield {"type": "REASONING_START", **named}
            yield {"type": "REASONING_MESSAGE_START", **named, "role": "reasoning"}

    def _delta(self, part: Part, text: str) -> Events:
        self._pieces.append(text)
        kind = "TEXT_MESSAGE_CONTENT" if part == "text" else "REASONING_MESSAGE_CONTENT"
        yield {"type": kind, "messageId": self._id(part), "delta": text}

    def _part_ended(self, part: Part) -> Events:
        self._flush(part)
        ends = ["TEXT_MESSAGE"] if part == "text" else ["REASONING_MESSAGE", "REASONING"]
        return [{"type": f"{kind}_END", "messageId": self._id(part)} for kind in ends]

    def _call(self, call: Call) -> Events:
        parent, named = self._message("text"), {"toolCallId": call.key}
        function = {"name": call.name, "arguments": call.arguments or "{}"}
        parent["toolCalls"] = calls = parent.get("toolCalls") or []
        calls.append({"id": call.key, "type": "function", "function": function})
        start = {"type": "TOOL_CALL_START", **named, "toolCallName": call.name}
        yield start | {"parentMessageId": parent["id"]}
        yield {"type": "TOOL_CALL_ARGS", **named, "delta": function["arguments"]}
        yield {"type": "TOOL_CALL_END", **named}

    def _progress(self, call: Call, text: str) -> Events:
        value = {"toolCallId": call.key, "text": text}
        yield {"type": "CUSTOM", "name": "progress", "value": value}

    def _result(self, call: Call) -> Events:
        assert call.result
        id = f"{call.key}:result"
        fields = {"role": "tool", "toolCallId": call.key, "content": self._result_text(call)}
        result = fields | {"metadata": {"isError": call.result.is_error}}
        self._messages[id] = {"id": id, **result}
        yield {"type": "TOOL_CALL_RESULT", "messageId": id, **result}

    def _notice(self, notice: Json) -> Json:
        return {"type": "CUSTOM", "name": "notice", "value": notice}

    def _replied(self, reply: Reply) -> Events:
        outcome: Json = {"type": "cancelled" if reply.status == "stopped" else "success"}
        if asked := [call.key for call in reply.pending if call.gate == "approval"]:
            question = {"reason": "tool_call", "responseSchema": _APPROVAL}
            interrupts = [{"id": key, "toolCallId": key, **question} for key in asked]
            outcome = {"type": "interrupt", "interrupts": interrupts}
        elif reply.pending:
            outcome["pendingToolCallIds"] = [call.key for call in reply.pending]
        metadata = {"status": reply.status}
        yield {"type": "RUN_FINISHED", **self._run, "outcome": outcome, "metadata": metadata}

    def _failed(self, kind: str, message: str) -> Events:
        yield {"type": "RUN_ERROR", "message": message, "code": kind}


def rejoin(chat: Chat, thread_id: str, run_id: str, *, reveal_errors: bool = False) -> Encoder:
    """Returns an encoder that opens with the whole chat. Give it the updates after the cursor."""
    *earlier, last = chat.turns or [Turn("", outcome=Reply("", "completed"))]
    before = messages(Chat(earlier, chat.cursor), reveal_errors=reveal_errors)
    return _encoder_of(last, thread_id, run_id, before, reveal_errors)


def messages(chat: Chat, *, reveal_errors: bool = False) -> list[Json]:
    """Returns a chat as the messages that an agent starts with."""
    encoders = (_encoder_of(turn, "", "", [], reveal_errors) for turn in chat.turns)
    return [message for encoder in encoders for message in encoder.start()[1]["messages"]]


def _encoder_of(
    turn: Turn, thread_id: str, run_id: str, before: list[Json], reveal_errors: bool
) -> Encoder:
    parts = [_user_part(part) for part in turn.input]
    content = parts[0].get("text", parts) if len(parts) == 1 else parts
    said = [{"id": turn.key, "role": "user", "content": content}] if parts else []
    past = turn.replay()
    encoder = Encoder(thread_id, run_id, before + said, past=past, reveal_errors=reveal_errors)
    encoder._key, encoder._step = turn.key, 0  # also where the user said nothing
    return encoder


def _user_part(part: TextPart | Attachment) -> Json:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    inline = {"type": "data", "value": part.base64, "mimeType": part.media_type}
    source = inline if part.base64 else {"type": "url", "value": part.url}
    return {"type": "image" if isinstance(part, ImagePart) else "document", "source": source}

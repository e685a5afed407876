"""Rewrites a message so that an API takes all of it, and reports each thing that this changes."""

import re
from base64 import b64decode
from collections.abc import Iterable
from typing import Any

from attrs import evolve, frozen

from turnfold.engine.dialects.view.protocol import Abilities
from turnfold.engine.dialects.view.reading import BOOKKEEPING
from turnfold.engine.dialects.view.writing import unfitted
from turnfold.engine.history.messages import (
    Attachment,
    CallPart,
    Content,
    FilePart,
    ImagePart,
    Message,
    OpaquePart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
)
from turnfold.engine.pairing.changes import Fault
from turnfold.engine.pairing.mending import Note, as_object, as_text, without
from turnfold.engine.results import APPROVAL

ATTACHED = "Attached to the result of call {}:"
"""Introduces, in a user's message, what a result could not hold."""

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_is_web_address = re.compile("https?://", re.IGNORECASE).match
_is_pdf_address = re.compile(r"https?://[^?#]*\.pdf($|[?#])", re.IGNORECASE).match
_is_text_type = re.compile(r"text/.*|application/(json|xml|yaml)").fullmatch
_is_binary = re.compile(r"(data:[^,]*,)?[A-Za-z0-9+/_=-]{200,}").fullmatch
_says_error = re.compile(r"\W*(tool_use_)?error", re.IGNORECASE).match


@frozen
class Fitting:
    """The fitting of one message to the API named `dialect`."""

    message: Message
    dialect: str
    can: Abilities
    note: Note

    def messages(self) -> list[Message]:
        """Returns what takes the message's place: usually one message, and none if it is empty."""
        message = self.message
        if message.role == "tool":
            return self._results()
        if not message.parts:
            self._report("empty_message")
        parts = self._without_blanks(self._fitted(message.parts))
        if not parts:
            # Without the prompt, the model would have nothing to answer.
            return [Message("user", (TextPart("[empty]"),))] if message.role == "user" else []
        if message.role == "assistant":
            parts = self._with_calls_last(parts)
        elif message.role == "system" and not self.can.system_messages:
            self._report("system_message")
            text = "\n\n".join(part.text for part in parts if isinstance(part, TextPart))
            return [Message("user", (TextPart(f"<system>\n{text}\n</system>"),))]
        return [Message(message.role, tuple(parts))]

    def _report(self, fault: Fault, removed: Any = None, call_id: str = "") -> None:
        self.note(fault, self.message.position, call_id, removed)

    def _fitted(self, parts: Iterable[Part]) -> list[Part]:
        fitted: list[Part] = []
        for part in _with_whole_sentences(parts):
            if part.extra and isinstance(part, ReasoningPart):
                self._report("foreign_field", part.extra)
            if isinstance(part, ReasoningPart):
                if self.message.dialect == self.dialect:
                    fitted.append(part)
                else:
                    self._report("foreign_reasoning", part.item)
            elif isinstance(part, CallPart) and self.message.role == "assistant":
                fitted.append(self._call(part))
            elif isinstance(part, CallPart | ResultPart):
                raise unfitted(part)
            else:
                fitted.append(self._content(part))
        return fitted

    def _without_blanks(self, parts: list[Part]) -> list[Part]:
        kept = []
        for part in parts:
            if isinstance(part, TextPart) and not part.text.strip():
                self._report("blank_text", part.text)
            else:
                kept.append(part)
        return kept

    def _with_calls_last(self, parts: list[Part]) -> list[Part]:
        calls: list[Part] = [part for part in parts if isinstance(part, CallPart)]
        others: list[Part] = [part for part in parts if not isinstance(part, CallPart)]
        # The API that made a reply takes it as it is, and may have signed its order.
        if self.message.dialect == self.dialect or parts == others + calls:
            return parts
        self._report("text_after_call")
        return others + calls

    def _call(self, call: CallPart) -> CallPart:
        if call.extra:
            self._report("foreign_field", call.extra, call.id)
        arguments = as_object(call.arguments)
        unparsed = arguments == {"unparsed_arguments": call.arguments}
        if call.kind != "function":
            self._report("foreign_call", call.kind, call.id)
            if unparsed or call.kind == "custom_tool_call":
                arguments = {"input": call.arguments}
            # An approval must not pass for a call of the host's own tool of that name.
            name = f"approve_{call.name}" if call.kind == APPROVAL else call.name
            return CallPart(call.id, name, as_text(arguments))
        if unparsed or not call.arguments.strip():
            self._report("bad_arguments", call.arguments, call.id)
            return CallPart(call.id, call.name, as_text(arguments))
        return call

    def _content(self, part: Content) -> Content:
        if part.extra:
            self._report("foreign_field", part.extra)
        if isinstance(part, TextPart):
            if part.citations:
                self._report("citations", list(part.citations))
            return part
        if isinstance(part, OpaquePart):
            self._report("foreign_content", part.item)
            return TextPart(_described(part))
        if self.message.role in ("user", "tool") and self._takes(part):
            return part
        if (text := _text_in(part)) is not None:
            self._report("foreign_content", part.url)
            return TextPart(text)
        return self._left_out(part)

    def _takes(self, part: ImagePart | FilePart) -> bool:
        if isinstance(part, ImagePart):
            return part.media_type in _IMAGE_TYPES or bool(_is_web_address(part.url))
        linked = self.can.file_urls and _is_pdf_address(part.url)
        return part.media_type == "application/pdf" or bool(linked)

    def _left_out(self, part: Attachment) -> TextPart:
        self._report("foreign_attachment", part.url or part.file_id)
        return stand_in(part)

    def _results(self) -> list[Message]:
        results: list[Part] = []
        attached: list[Part] = []
        for result in self.message.parts:
            if not isinstance(result, ResultPart):
                raise unfitted(result)
            if result.extra:
                self._report("foreign_field", result.extra, result.call_id)
            content = [self._content(part) for part in result.content]
            refused = result.is_error and self.can.error_flag  # an error holds only text
            files = [part for part in content if isinstance(part, Attachment)]
            if files and (refused or not self.can.attachments_in_results):
                self._report("attachment_in_result", None, result.call_id)
                attached += [TextPart(ATTACHED.format(result.call_id)), *files]
                content = [part for part in content if isinstance(part, TextPart)]
            if result.is_error and not self.can.error_flag and not _says_error(result.text):
                self._report("error_flag", None, result.call_id)
                content.insert(0, TextPart("Error:"))
            results.append(ResultPart(result.call_id, tuple(content), result.is_error))
        answers = Message("tool", tuple(results))
        return [answers, Message("user", tuple(attached))] if attached else [answers]


def stand_in(part: Attachment) -> TextPart:
    """Returns the text that tells the model of an attachment that it is not shown."""
    what = "A file" if isinstance(part, FilePart) else "An image"
    name = part.name if isinstance(part, FilePart) else None
    label = part.url if _is_web_address(part.url) else name or part.file_id or part.media_type
    return TextPart(f"[{what} that cannot be shown here: {label or 'unknown'}]")


def _with_whole_sentences(parts: Iterable[Part]) -> list[Part]:
    """Joins each cited text to its neighbours, since a citation may cut a sentence in three."""
    runs: list[list[Any]] = []
    for part in parts:
        match runs[-1][-1] if runs else None, part:
            case TextPart(_, before), TextPart(_, cited, extra=None) if before or cited:
                runs[-1].append(part)
            case _:
                runs.append([part])
    return [run[0] if len(run) == 1 else _joined(run) for run in runs]


def _joined(texts: list[TextPart]) -> TextPart:
    citations = tuple(citation for part in texts for citation in part.citations)
    return evolve(texts[0], text="".join(part.text for part in texts), citations=citations)


def _text_in(part: Attachment) -> str | None:
    """Returns what a file of plain text says, under its name."""
    if not (isinstance(part, FilePart) and _is_text_type(part.media_type or "")):
        return None
    try:
        text = b64decode(part.base64 or "").decode()
    except ValueError:
        return None
    return f"[File: {part.name or 'untitled'}]\n{text}"


def _described(part: OpaquePart) -> str:
    """Returns all that a model can read in something that its API has no form for."""
    said = _readable(without(part.item, *BOOKKEEPING, "call_id", "tool_use_id", "container_id"))
    return f"[{part.type}: {as_text(said) if said else 'cannot be shown here'}]"


def _readable(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: _readable(each)
            for key, each in value.items()
            if each is not None and not str(key).startswith(("encrypted_", "signature"))
        }
    if isinstance(value, list):
        return [_readable(each) for each in value]
    return "(binary data)" if isinstance(value, str) and _is_binary(value) else value

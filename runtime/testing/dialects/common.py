"""The types and helpers that the simulated APIs share."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias, TypeVar

from attrs import Factory, define

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.testing.faults import Error, Fault, Mark
from turnfold.testing.quirks import EndWith, Repeat, Tokens
from turnfold.testing.request import Request
from turnfold.testing.steps import Call, Incomplete, Part, Say, Step

CREATED_AT = 1_800_000_000

_SIGNED = "sim_"
_AFTER_REASONING = "_reasoned"

_F = TypeVar("_F")


class Frame(NamedTuple):
    """One WebSocket message or server-sent event."""

    data: str | bytes
    event: str | None = None
    field: str = "data"
    """The name of its line in an event stream. A comment has none."""


Piece: TypeAlias = Mark | Item | Frame
"""One step of a stream: a mark where a fault may strike, an event, or a frame to send as it is."""


class BadRequest(Exception):
    """Raised for a request that a real provider refuses. It carries that provider's wording."""

    def __init__(
        self, message: str, *, param: str | None = None, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        self.error = Error(code, status=status, message=message, param=param)


@define
class Draft:
    """A response while it is being written."""

    request: Request
    step: Step
    faults: tuple[Fault, ...]
    token: str
    """The part that all of this response's ids share."""
    id: str
    output: list[Item] = Factory(list)
    whole: Item = Factory(dict)
    """The finished response, for a request that does not stream."""
    steered: bool = False
    """Whether steering input asks it to stop after the current item."""

    def parts(self) -> Iterator[tuple[int, Part, bool]]:
        """Yields each part with its position, and whether it is cut short."""
        step = self.step
        parts: Sequence[Part] = (step,) if isinstance(step, Part) else getattr(step, "parts", ())
        cut = len(parts) - 1 if isinstance(step, Incomplete) and step.cut else None
        for index, part in enumerate(parts):
            yield index, part, index == cut
            if isinstance(part, Call) and Repeat("item") in self.faults:
                yield index, part, index == cut

    def fault(self, kind: type[_F]) -> _F | None:
        """Returns the first fault of this kind, if the response has one."""
        return next((fault for fault in self.faults if isinstance(fault, kind)), None)

    def ending(self, usual: str) -> str | None:
        """Returns the word that ends the response."""
        return chosen.word if (chosen := self.fault(EndWith)) else usual

    def id_for(self, prefix: str, index: int, reasoning: str | None = None) -> str:
        """Returns an id, which also records whether its item must come back with its reasoning."""
        return f"{prefix}_{self.token}_{index}{_AFTER_REASONING if reasoning else ''}"

    def usage(self) -> Tokens:
        """Returns the bill: by default, 10 tokens for each item of history and 5 for each part."""
        parts = len({index for index, _, _ in self.parts()})
        usual = Tokens(input=10 * self.request.resolved.length, output=5 * parts)
        return self.fault(Tokens) or usual

    def content_of(self, part: Say | Call, cut: bool) -> tuple[str, list[str]]:
        """Returns a part's text or arguments, both whole and split into deltas."""
        if isinstance(part, Say):
            text, count = part.text, max(part.deltas, 1)
        else:
            arguments = part.arguments
            text, count = arguments if isinstance(arguments, str) else dump(dict(arguments)), 2
        if cut:
            text = text[: len(text) // 2]
        deltas = split(text, count)
        cumulative = isinstance(part, Call) and Repeat("cumulative") in self.faults
        return text, list(accumulate(deltas)) if cumulative else deltas


def split(text: str, count: int = 2) -> list[str]:
    """Splits `text` into `count` pieces, or fewer if it is too short."""
    count = min(count, len(text))
    return [text[len(text) * n // count : len(text) * (n + 1) // count] for n in range(count)]


def sign(text: str) -> str:
    """Returns a signature that any simulated provider can check, even after a restart."""
    return _SIGNED + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


def forged(signature: str, text: str) -> bool:
    """Returns whether a signature has our prefix but is wrong. A real provider's passes."""
    return signature.startswith(_SIGNED) and signature != sign(text)


def needs_reasoning(item_id: str) -> bool:
    """Returns whether `Draft.id_for` gave this id to an item that followed reasoning."""
    return item_id.endswith(_AFTER_REASONING)


def text_of(content: Any) -> str:
    """Returns the text of a string or of a list of content parts."""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content if isinstance(content, str) else dump(content) if content else ""


def require(holder: Mapping[str, Any], *names: str, within: str = "") -> None:
    """Refuses a request that lacks one of these parameters, as OpenAI does."""
    for name in names:
        if holder.get(name) is None:
            raise BadRequest(
                f"Missing required parameter: '{within}{name}'.",
                param=within + name,
                code="missing_required_parameter",
            )


def check_length(value: str, limit: int, param: str) -> None:
    """Refuses an id that is empty or too long, as OpenAI does."""
    if not value:
        raise BadRequest(f"Invalid '{param}': empty string.", param=param, code="empty_string")
    if len(value) > limit:
        raise BadRequest(
            f"Invalid '{param}': string too long. Expected a string with maximum length {limit},"
            f" but got a string with length {len(value)} instead.",
            param=param,
            code="string_above_max_length",
        )


def openai_error(error: Error) -> Item:
    """Returns the body of an error from either of OpenAI's APIs."""
    status = error.status or (500 if error.code == "server_error" else 400)
    usual = "rate_limit_error" if status == 429 else "invalid_request_error"
    kind = error.type or ("server_error" if status >= 500 else usual)
    details = {"type": kind, "code": error.code, "message": error.message, "param": error.param}
    return {"error": details}


def messages_of(body: Item) -> Sequence[Item]:
    """Returns the messages of a Chat Completions or Anthropic request."""
    return body.get("messages") or []

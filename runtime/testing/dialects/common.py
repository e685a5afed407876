"""What the simulated provider asks of a dialect, and what its dialects share."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from attrs import Factory, define

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.testing.faults import Error, Fault, Mark
from turnfold.testing.request import Request, Said
from turnfold.testing.steps import Call, Incomplete, Part, Say, Step

CREATED_AT = 1_800_000_000

_SIGNED = "sim_"
_AFTER_REASONING = "_reasoned"


class Frame(NamedTuple):
    """One WebSocket message or server-sent event."""

    data: str | bytes
    event: str | None = None


Piece: TypeAlias = Mark | Item | Frame
"""Of a response: a place where a fault may strike, an event, or a frame to send as it is."""


class Invalid(Exception):
    """A request that a real provider refuses, in that provider's words."""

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
    fault: Fault | None
    token: str
    """What the response's ids have in common."""
    id: str
    output: list[Item] = Factory(list)
    whole: Item = Factory(dict)
    """The finished response, for a request that does not stream."""
    steered: bool = False
    """Whether steering input asks it to stop after the current item."""

    def parts(self) -> Iterator[tuple[int, Part, bool]]:
        """Each part with its position, and whether it is cut short."""
        step = self.step
        parts: Sequence[Part] = (step,) if isinstance(step, Part) else getattr(step, "parts", ())
        cut = len(parts) - 1 if isinstance(step, Incomplete) and step.cut else None
        return ((index, part, index == cut) for index, part in enumerate(parts))

    def id_for(self, prefix: str, index: int, reasoning: str | None = None) -> str:
        """An id that tells by itself whether its item must come back with its reasoning."""
        return f"{prefix}_{self.token}_{index}{_AFTER_REASONING if reasoning else ''}"

    def usage(self) -> tuple[int, int]:
        """Input and output tokens: 10 for each item of history and 5 for each part."""
        return 10 * self.request.resolved.length, 5 * sum(1 for _ in self.parts())


class Dialect(Protocol):
    """One provider's API. Each is a module."""

    def items_of(self, body: Item) -> Sequence[Item]:
        """The history that a request carries."""

    def said_in(self, item: Item) -> Iterator[Said]:
        """The user's text and the tool results in an item."""

    def stream(self, draft: Draft) -> Iterator[Piece]:
        """The response, from its first event to its last."""

    def error_body(self, error: Error) -> Item:
        """The JSON that comes with an HTTP status."""

    def error_event(self, error: Error) -> Item:
        """The error as an event in a stream."""


def content_of(part: Say | Call, cut: bool) -> tuple[str, list[str]]:
    """A part's text or arguments, whole and in deltas."""
    if isinstance(part, Say):
        text, count = part.text, max(part.deltas, 1)
    else:
        arguments = part.arguments
        text, count = arguments if isinstance(arguments, str) else dump(dict(arguments)), 2
    if cut:
        text = text[: len(text) // 2]
    return text, split(text, count)


def split(text: str, count: int = 2) -> list[str]:
    """`text` in `count` pieces, or in fewer if it is too short."""
    count = min(count, len(text))
    return [text[len(text) * n // count : len(text) * (n + 1) // count] for n in range(count)]


def sign(text: str) -> str:
    """A signature that any simulated provider can check, also after a restart."""
    return _SIGNED + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


def forged(signature: str, text: str) -> bool:
    """Whether a signature is ours but wrong. A real provider's cannot be checked, and passes."""
    return signature.startswith(_SIGNED) and signature != sign(text)


def needs_reasoning(item_id: str) -> bool:
    """Whether we gave this id to an item that followed reasoning."""
    return item_id.endswith(_AFTER_REASONING)


def text_of(content: Any) -> str:
    """The text in a string or a list of parts."""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content if isinstance(content, str) else dump(content) if content else ""


def require(holder: Mapping[str, Any], *names: str, within: str = "") -> None:
    """Refuse a request that lacks one of these parameters, as OpenAI does."""
    for name in names:
        if holder.get(name) is None:
            raise Invalid(
                f"Missing required parameter: '{within}{name}'.",
                param=within + name,
                code="missing_required_parameter",
            )


def check_length(value: str, limit: int, param: str) -> None:
    """Refuse an id that is empty or too long, as OpenAI does."""
    if not value:
        raise Invalid(f"Invalid '{param}': empty string.", param=param, code="empty_string")
    if len(value) > limit:
        raise Invalid(
            f"Invalid '{param}': string too long. Expected a string with maximum length {limit},"
            f" but got a string with length {len(value)} instead.",
            param=param,
            code="string_above_max_length",
        )


def openai_error(error: Error) -> Item:
    """The body of an error from either of OpenAI's APIs."""
    status = error.status or (500 if error.code == "server_error" else 400)
    usual = "rate_limit_error" if status == 429 else "invalid_request_error"
    kind = error.type or ("server_error" if status >= 500 else usual)
    details = {"type": kind, "code": error.code, "message": error.message, "param": error.param}
    return {"error": details}

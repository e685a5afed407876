"""What a model's response and a tool's run come to, in any dialect."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from attrs import field, frozen

from turnfold.engine.close import Close
from turnfold.engine.errors import UsageError
from turnfold.engine.history.items import Item


@frozen
class Usage:
    """Token counts. Input includes cache reads and writes, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """Input that was read from the prompt cache."""
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0
    """Input that was written to the prompt cache."""
    cost: float | None = None
    """In US dollars, for the responses whose model has a known price."""

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            other.cost if self.cost is None else self.cost + (other.cost or 0),
        )


@frozen
class Response:
    """One finished response. Its items are in the history."""

    id: str
    status: Literal["completed", "incomplete", "continued"]
    """A "continued" one asks to be sent back as it is, so that the server can go on."""
    text: str
    reason: str | None = None
    """Why it stopped early, in the provider's word, or "refusal"."""
    usage: Usage = Usage()
    model: str | None = None
    """The model that the provider says answered."""


@frozen
class Image:
    """A picture in a tool's result or in the user's input."""

    media_type: str
    base64: str = field(repr=False)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.media_type, str) or not isinstance(self.base64, str):
            raise UsageError("an Image holds base64 text: use Image.from_bytes(data, media_type)")

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str) -> "Image":
        """Returns the picture whose file holds `data`, with a type such as "image/png"."""
        from base64 import b64encode

        return cls(media_type, b64encode(data).decode())

    @property
    def data_url(self) -> str:
        """The picture as a `data:` URL."""
        return f"data:{self.media_type};base64,{self.base64}"


@frozen
class Result:
    """The answer to one tool call."""

    text: str = ""
    is_error: bool = False
    images: tuple[Image, ...] = ()
    parts: tuple[Item, ...] = ()
    """Content in the provider's own form, sent after the text and images."""


Kind: TypeAlias = Literal["provider", "connection", "retries", "steps", "budget"]


@frozen
class Failure:
    """One failed attempt, or the reason why a turn failed."""

    message: str
    kind: Kind = "provider"
    status: int | None = None
    type: str | None = None
    code: str | None = None
    param: str | None = None
    retry_after: float | None = None
    """Seconds until the provider will serve again, if it said."""
    should_retry: bool | None = None
    """The provider's `x-should-retry` header."""
    close: Close | None = None
    final: bool = False
    """Whether it is known that nothing in the history is the cause."""
    set_aside: tuple[str, ...] = ()
    """What the failed turn took out of the history because the provider rejected it, in words."""

    def __str__(self) -> str:
        labels = [self.status and f"status {self.status}", self.code or self.type]
        if self.retry_after is not None:
            labels.append(f"retry after {self.retry_after:g} s")
        details = ", ".join(label for label in labels if label)
        return f"{self.message} ({details})" if details else self.message


APPROVAL = "mcp_approval_request"
"""The kind of call that the server runs itself, once the host has approved it."""


@frozen
class ToolCall:
    """What the model asked for."""

    kind: str
    """Either "function" or the Responses item type of another kind, such as "shell_call"."""
    id: str
    """The provider's id, which may be used again in a later turn."""
    name: str
    arguments: str
    """JSON text as the model wrote it, or a custom tool's free text."""
    toolset: str | None = None
    """The provider's set of tools to which it belongs, if any. The host runs such a call."""


def held_by(results: Iterable[Result]) -> list[object]:
    """Lists the values that logged items may refer to. Their order is part of the log format."""
    held: list[object] = []
    for result in results:
        pictures = (form for image in result.images for form in (image.base64, image.data_url))
        held += [result.text, *pictures, *result.parts]
    return held

"""A typed view of a history, which reads alike in every dialect."""

from typing import Literal, TypeAlias

from attrs import field, frozen

from turnfold.engine.history.items import Item

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]


@frozen
class _Part:
    extra: Item | None = field(default=None, kw_only=True, eq=False, repr=False)
    """The provider's fields for which the view has no place, if there are any."""


@frozen
class TextPart(_Part):
    """Words that the user, the model or a tool wrote."""

    text: str
    citations: tuple[Item, ...] = field(default=(), repr=False)
    """Its sources, in the provider's own form."""


@frozen
class Attachment(_Part):
    """An image or a file, which has either a URL or the id of an upload."""

    url: str = field(default="", repr=lambda url: repr(url if len(url) < 99 else f"{url[:48]}..."))
    """Its address, or a `data:` URL that holds it."""
    file_id: str | None = None

    @property
    def media_type(self) -> str | None:
        """Its type, such as "image/png", if the URL holds the data."""
        return self.url[5 : self.url.index(";")].lower() if self._is_inline else None

    @property
    def base64(self) -> str | None:
        """Its data, if the URL holds it."""
        return self.url.partition(";base64,")[2] if self._is_inline else None

    @property
    def _is_inline(self) -> bool:
        return self.url.startswith("data:") and ";base64," in self.url


@frozen
class ImagePart(Attachment):
    """A picture."""


@frozen
class FilePart(Attachment):
    """A document."""

    name: str | None = None


@frozen
class ReasoningPart(_Part):
    """The model's reasoning. `text` is as much of it as the provider shows, which may be none."""

    text: str
    item: Item = field(eq=False, repr=False)
    """The provider's own form, with any signature."""


@frozen
class OpaquePart(_Part):
    """Anything else, such as audio or the work of a hosted tool, in the provider's own form."""

    type: str
    item: Item = field(repr=False)


Content: TypeAlias = TextPart | ImagePart | FilePart | OpaquePart


@frozen
class ResultPart(_Part):
    """The answer to a call."""

    call_id: str
    content: tuple[Content, ...] = ()
    is_error: bool = False
    """False where the API has no way to mark an error, and only the text tells."""

    @property
    def text(self) -> str:
        """Its texts, with a line break between them."""
        return "\n".join(part.text for part in self.content if isinstance(part, TextPart))


@frozen
class CallPart(_Part):
    """A call for the client to answer. Its first four fields are those of a `ToolCall`."""

    id: str
    name: str
    arguments: str
    kind: str = "function"
    result: ResultPart | None = field(default=None, eq=False, repr=False)
    """Its answer, which also stands in a later message. `None` while the call is open."""


Part: TypeAlias = Content | ReasoningPart | CallPart | ResultPart


@frozen
class Message:
    """What one party said at one time. A "tool" message holds all the results of one step."""

    role: Role
    parts: tuple[Part, ...]
    position: int = field(default=0, eq=False, repr=False)
    """The index in the history of its first item."""
    dialect: str | None = field(default=None, eq=False, repr=False)
    """The dialect that it was read from."""

    @property
    def text(self) -> str:
        """Its texts, joined as they were streamed."""
        return "".join(part.text for part in self.parts if isinstance(part, TextPart))

    @property
    def calls(self) -> tuple[CallPart, ...]:
        """Its calls, each with its result."""
        return tuple(part for part in self.parts if isinstance(part, CallPart))

"""The `Dialect`: all in which one provider's API differs from another's."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from turnfold.engine.dialects.pieces import NOTES, Piece, content_pieces
from turnfold.engine.dialects.reading.signals import Assembled, Signal
from turnfold.engine.dialects.view.fitting import Fitting
from turnfold.engine.dialects.view.protocol import View
from turnfold.engine.dialects.view.reading import gathered
from turnfold.engine.dialects.writing.defaults import Default
from turnfold.engine.dialects.writing.schemas import OPENAI, SchemaRules
from turnfold.engine.errors import UsageError
from turnfold.engine.events import Remedy
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import sendable
from turnfold.engine.history.messages import Message
from turnfold.engine.pairing.mending import Note, ignore
from turnfold.engine.results import Image, Result, ToolCall
from turnfold.engine.settings import Gate, Route, Settings

if TYPE_CHECKING:
    from turnfold.engine.pairing.rules import Rules


class Socket(Protocol):
    """What an API adds to be spoken over a WebSocket, where the server remembers a response."""

    @property
    def headers(self) -> Mapping[str, str]:
        """The headers that the handshake needs."""

    def chain_fields(self, parent: str | None, warm_up: bool) -> Item:
        """Returns the request fields that continue response `parent`, and ask for a warm-up."""

    def steer(self, settings: Settings, response_id: str, items: Sequence[Item]) -> str | None:
        """Returns the frame that adds input to a response in flight, if the API allows this one."""


class Dialect(ABC):
    """One provider API. To add another, subclass this and `register` an instance."""

    name: ClassVar[str]
    path: ClassVar[str]
    """How the path of the API's URL ends."""
    provider: ClassVar[str] = "openai"
    """Who defined the API, as OpenTelemetry names them."""
    headers: ClassVar[Mapping[str, str]] = {}
    key_header: ClassVar[str | None] = None
    """A header in which some servers expect the key, in place of `Authorization`."""
    socket: ClassVar[Socket | None] = None
    history_field: ClassVar[str] = "messages"
    no_calls: ClassVar[object] = "none"
    """The `tool_choice` that forbids calls."""
    schema_rules: ClassVar[SchemaRules] = OPENAI
    defaults: ClassVar[Mapping[str, Default]] = {}
    """What may be waived, by name. One that is named after a field is simply left out."""
    carried_fields: ClassVar[Collection[str]] = ()
    """The request fields whose values come from earlier responses."""

    essential: re.Pattern[str]
    """Matches a frame without which the response has a hole or no end, even if it is malformed."""
    echoed_fields: ClassVar[Collection[str]] = ()
    """The request fields that frames repeat, and that the log therefore keeps only once."""
    unreported_limit: ClassVar[str | None] = None
    """The request's limit on output tokens, if some servers stop there and report a good ending."""
    error_codes: ClassVar[Mapping[Remedy, str]] = {}
    """For each remedy, a pattern for the codes and types of the errors that call for it."""
    error_phrases: ClassVar[Mapping[Remedy, str]] = {}
    """The same for errors that only their message tells apart."""

    view: View | None = None
    """How its items read as typed messages. Translation needs this."""
    pairing: "Rules"
    pairs_at_any_distance: ClassVar[bool] = False
    """Whether other items may stand between a call and its result."""
    proofs: ClassVar[Collection[str]] = ()
    """The roles and types of content that only this API has."""
    hints: ClassVar[Collection[str]] = ()
    """Those that suggest this API when a history holds no proof."""

    @property
    def route(self) -> Route:
        """The best route that the API has."""
        return "websocket" if self.socket else "http"

    # Requests

    @abstractmethod
    def default_fields(self, settings: Settings, route: Route, waived: Collection[str]) -> Item:
        """Returns our request fields. `history_field` may hold items to go before the history."""

    def fields(self, settings: Settings, route: Route, waived: Collection[str] = ()) -> Item:
        """Returns a request's fields: the caller's, over ours."""
        ours = self.default_fields(settings, route, waived)
        return merged_fields({k: v for k, v in ours.items() if k not in waived}, settings.fields)

    def carrying(self, fields: Item, field: str, value: object) -> Item:
        """Returns the fields with one that a response has asked for, unless the caller set it."""
        return fields if field in fields else fields | {field: value}

    def unforced(self, choice: Any) -> Any:
        """Returns the `tool_choice` that allows the same tools, and also an answer in words."""
        match choice:
            case "none" | {"type": "none" | "auto"}:
                return choice
            case {"allowed_tools": dict(allowed)}:
                return choice | {"allowed_tools": allowed | {"mode": "auto"}}
            case {"type": "allowed_tools"}:
                return choice | {"mode": "auto"}
        return "auto"

    def request(self, fields: Item, items: Iterable[str]) -> str:
        """Returns the request that carries `items`, which are JSON texts."""
        name = self.history_field
        head = sendable(
            {k: value for k, value in fields.items() if value is not None and k != name}
        )
        leading = map(sendable, fields.get(name) or ())
        return f'{head[:-1]},"{name}":[{",".join([*leading, *items])}]}}'

    def history_in(self, request: Item) -> list[Item] | None:
        """Returns the history in another runtime's request, if that asks for a response now."""
        items = request.get(self.history_field)
        is_history = isinstance(items, list) and all(isinstance(item, dict) for item in items)
        return items if is_history else None

    def is_chained(self, request: Item) -> bool:
        """Says whether a request's fields name earlier items, which only the server holds."""
        return False

    def wrote(self, request: Item) -> bool:
        """Says whether a request's fields show it to be in this dialect."""
        return False

    def resemblance(self, marks: Collection[str]) -> int:
        """Rates, from 0 to 2, how much a history's roles and types suggest this dialect."""
        return 2 * any(hint in marks for hint in self.hints)

    # Responses

    @abstractmethod
    def read(self, frame: str) -> Sequence[Signal]:
        """Says what one frame means. Raises one of `MALFORMED` if it has the wrong shape."""

    @abstractmethod
    def assemble(self, kept: Iterable[Item], last: Item, streamed: str) -> Assembled:
        """Builds a response from its kept frames, its last frame and the text that was streamed.

        Raises as `read` does.
        """

    def is_last(self, kept: Item, /) -> bool:
        """Says whether a response is over if its HTTP body ends cleanly after this kept frame."""
        return False

    def without_repeats(self, items: list[Item], /) -> list[Item]:
        """Returns the items of a response without the calls that repeat an earlier one."""
        return items

    def compaction_start(self, items: Sequence[Item]) -> int | None:
        """Finds the item of a response that stands for the whole history before it, if any."""
        return None

    def with_toolsets(self, calls: Sequence[ToolCall], items: Sequence[Item]) -> Sequence[ToolCall]:
        """Returns the calls that `items` make, each with the provider's toolset that it is from."""
        return calls

    def gate(self, call: ToolCall, hosted_tools: Iterable[Item]) -> Gate | None:
        """Says what the host must give for a call that names none of its functions."""
        forms = (form for tool in hosted_tools for form in (tool, tool.get("function")))
        names = (form.get("name") for form in forms if isinstance(form, dict))
        return "result" if call.kind != "function" or call.name in names else None

    # Items

    @abstractmethod
    def part(self, content: str | Image) -> Item:
        """Makes one content part of a user's message or of a result."""

    def is_part(self, item: Item) -> bool:
        """Says whether an item that the user gave is a content part, and not a whole message."""
        return "role" not in item

    def awaits_reply(self, item: Item) -> bool:
        """Says whether the model speaks next in a history that ends with this item."""
        return item.get("role") in ("user", "tool")

    def from_model(self, item: Item) -> bool:
        """Says whether an item can be part of a response."""
        return item.get("role") == "assistant"

    def last_response_start(self, items: Sequence[Item]) -> int:
        """Returns the position of the first item of a history's last response."""
        start = max((n for n, item in enumerate(items) if self.from_model(item)), default=0)
        while start and self.from_model(items[start - 1]):
            start -= 1
        return start

    def pieces(self, items: Sequence[Item], position: int) -> Iterator[Piece]:
        """Yields what can be set aside of one item, if the provider rejects it."""
        item = items[position]
        if self.from_model(item):
            yield Piece("item", (position,))
            yield from content_pieces(
                item.get("content"), (position, "content"), "reply", self.part
            )
            return
        if item.keys() - {"role", "content"}:
            yield Piece("item", (position,), {"role": "user", "content": NOTES["prompt"]})
        yield from content_pieces(item.get("content"), (position, "content"), "prompt", self.part)

    def spelled_out(self, item: Item) -> Item:
        """Returns an item with the optional fields that some hosts cannot do without."""
        return item

    def in_strict_order(self, items: list[Item]) -> list[Item]:
        """Returns the history as the strictest hosts want its roles to follow one another."""
        return items

    def parts(self, text: str, result: Result) -> list[Item]:
        """Returns `text`, unless it is blank, and then the result's images and parts."""
        pieces: list[str | Image] = [text] if text.strip() else []
        return [*map(self.part, [*pieces, *result.images]), *result.parts]

    def answer(self, results: Sequence[tuple[ToolCall, Result]]) -> list[Item]:
        """Returns the items that answer one response's calls."""
        answers = []
        for call, result in results:
            plain = not result.images and not result.parts
            content = result.text if plain else self.parts(result.text, result)
            answers.append(self.pairing.result(call.kind, call.id, content, result.is_error))
        return self.pairing.enclose(answers, [])

    # The typed view

    @property
    def required_view(self) -> View:
        """The dialect's `view`. Raises `UsageError` if it has none."""
        if self.view is None:
            raise UsageError(f"the {self.name} dialect has no typed view of its messages")
        return self.view

    def to_messages(self, items: Iterable[Item]) -> tuple[Message, ...]:
        """Returns a history as typed messages."""
        return gathered(self.required_view.read(items), self.name)

    def from_messages(self, messages: Iterable[Message], note: Note = ignore) -> list[Item]:
        """Returns typed messages as items, and tells `note` of all that had to change.

        Reasoning stays only if it was read from this dialect. Call ids stay as they are.
        """
        view = self.required_view
        return [
            item
            for message in messages
            for fitted in Fitting(message, self.name, view.ABILITIES, note).messages()
            for item in view.write(fitted)
        ]


def merged_fields(ours: Item, theirs: Item) -> Item:
    """Puts the caller's request fields over ours."""
    merged = ours | theirs
    for key in ours.keys() & theirs.keys():
        # `text={"verbosity": ...}` must not push out our `text.format`.
        if isinstance(ours[key], dict) and isinstance(theirs[key], dict):
            merged[key] = ours[key] | theirs[key]
    return merged

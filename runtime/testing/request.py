"""The record of what clients sent, for scripts to read and tests to assert on."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from attrs import field, frozen

from turnfold.engine.history.items import Item
from turnfold.engine.settings import DialectName, Route


class Result(NamedTuple):
    """A tool's result, as the model received it."""

    call_id: str
    output: str


ClientInput: TypeAlias = str | Result
"""What a client adds to a conversation: a user's text or a tool's result."""


@frozen(eq=False, repr=False)
class LinkedHistory:
    """A history as a linked list of segments, so that extending it copies nothing."""

    earlier: "LinkedHistory | None" = None
    items: tuple[Item, ...] = ()
    inputs: tuple[ClientInput, ...] = ()
    length: int = 0
    results_since_user: int = 0

    def extend(
        self, items: tuple[Item, ...], inputs: tuple[ClientInput, ...] = ()
    ) -> "LinkedHistory":
        """Returns this history followed by `items`, which hold the client's `inputs`."""
        results = self.results_since_user
        for entry in inputs:
            results = results + 1 if isinstance(entry, Result) else 0
        return LinkedHistory(self, items, inputs, self.length + len(items), results)

    def segments(self) -> "list[LinkedHistory]":
        """Returns every segment, oldest first."""
        segments = [self]
        while earlier := segments[-1].earlier:
            segments.append(earlier)
        return segments[::-1]

    def all_items(self) -> list[Item]:
        """Returns the items of every segment, oldest first."""
        return [item for segment in self.segments() for item in segment.items]


@frozen
class Handshake:
    """How a client opened a connection. Header names are in lower case."""

    connection: int
    """Counts from 1, over WebSocket and HTTP connections together."""
    route: Route
    dialect: DialectName
    path: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)


@frozen(eq=False)
class Request:
    """One request for a response."""

    number: int
    """Counts from 1."""
    connection: int
    route: Route
    dialect: DialectName
    path: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: dict[str, Any] = field(repr=False)
    resolved: LinkedHistory = field(repr=False)
    automatic: bool = field(default=False, repr=False)
    """Whether the server made this request itself, to follow steering input."""

    @property
    def parent(self) -> str | None:
        """The `previous_response_id`."""
        return self.body.get("previous_response_id")

    @property
    def warm_up(self) -> bool:
        """Whether the request has `generate: false`."""
        return self.body.get("generate") is False

    @property
    def new_items(self) -> list[Item]:
        """The items that this request added to its parent, accepted steering input first."""
        return list(self.resolved.items)

    @cached_property
    def history(self) -> list[Item]:
        """All that the model sees: the parent's input and output, then the new items."""
        return self.resolved.all_items()

    @property
    def user_texts(self) -> list[str]:
        """The text of each user message in the history."""
        return [entry for entry in self._inputs() if isinstance(entry, str)]

    @property
    def results(self) -> list[Result]:
        """Each tool result in the history, as (call id, output text)."""
        return [entry for entry in self._inputs() if isinstance(entry, Result)]

    @property
    def results_since_user(self) -> int:
        """How many results follow the last user message: how far this turn has come."""
        return self.resolved.results_since_user

    @property
    def tools(self) -> dict[str, dict[str, Any]]:
        """The JSON schema of each function tool on offer, by name."""
        offered = (tool.get("function", tool) for tool in self.body.get("tools") or ())
        return {
            tool["name"]: tool.get("parameters") or tool.get("input_schema") or {}
            for tool in offered
            if "name" in tool and tool.get("type", "function") in ("function", "custom")
        }

    def holds(self, wanted: str | Mapping[str, Any]) -> bool:
        """Returns whether the history has this text in a string, or an object with these fields."""
        waiting: list[Any] = list(self.history)
        while waiting:
            match value := waiting.pop():
                case str() if isinstance(wanted, str) and wanted in value:
                    return True
                case dict() if isinstance(wanted, Mapping) and wanted.items() <= value.items():
                    return True
                case dict():
                    waiting += value.values()
                case list():
                    waiting += value
        return False

    def _inputs(self) -> list[ClientInput]:
        return [entry for segment in self.resolved.segments() for entry in segment.inputs]


@frozen
class Rejection:
    """A request that a real provider would have refused too."""

    request: Request
    why: str

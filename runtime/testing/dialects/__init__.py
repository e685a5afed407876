"""The APIs that the simulated provider speaks. They share no judgement with the engine."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.engine.settings import DialectName, Route
from turnfold.testing.dialects import anthropic, chat, responses
from turnfold.testing.dialects.common import Draft, Piece
from turnfold.testing.dialects.errors import foreign_body
from turnfold.testing.faults import Error, Refuse
from turnfold.testing.request import ClientInput


class SimulatedApi(Protocol):
    """The server's side of one provider's API. Each implementation is a module."""

    PATH: str
    ROUTES: tuple[Route, ...]
    """The routes that it is served over, with the default first."""

    def items_of(self, body: Item) -> Sequence[Item]:
        """Returns the history items in a request's body."""

    def inputs_in(self, item: Item) -> Iterator[ClientInput]:
        """Yields the user's text and the tool results in an item."""

    def stream(self, draft: Draft) -> Iterator[Piece]:
        """Yields a response's events, with a mark wherever a fault may strike."""

    def keep_alive(self, draft: Draft) -> Item:
        """Returns an event that says nothing."""

    def error_body(self, error: Error) -> Item:
        """Returns the JSON body that goes with an HTTP error status."""

    def error_event(self, error: Error) -> Item:
        """Returns the event that reports an error inside a stream."""


APIS: dict[DialectName, SimulatedApi] = {
    "responses": responses,
    "chat": chat,
    "anthropic": anthropic,
}


def http_error(dialect: DialectName, error: Error) -> Refuse:
    """Returns the HTTP response that reports an error in this dialect."""
    body = dump(foreign_body(error) if error.shape else APIS[dialect].error_body(error))
    headers = {"content-type": "application/json", **error.all_headers}
    return Refuse(error.status or 500, headers=headers, body=body)

"""What all connections of a simulated provider share. No I/O and no clock."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Literal

from attrs import define, field, frozen

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.engine.settings import DialectName
from turnfold.testing.dialects import anthropic, chat, responses
from turnfold.testing.dialects.common import Dialect, Invalid
from turnfold.testing.dialects.responses_rules import Ledger
from turnfold.testing.faults import Error, Fault, HandshakeFault, Refuse
from turnfold.testing.request import Handshake, History, Rejection, Request
from turnfold.testing.script import Cursor, Script, checked

DIALECTS: dict[DialectName, Dialect] = {
    "responses": responses,
    "chat": chat,
    "anthropic": anthropic,
}
PATHS: dict[DialectName, str] = {
    "responses": "/responses",
    "chat": "/chat/completions",
    "anthropic": "/messages",
}


@frozen
class Options:
    """How a provider behaves when no fault strikes."""

    api_key: str | None = field(repr=False)
    max_request_bytes: int | None
    max_age: float
    pace: float
    steering: Literal["finish", "interrupt", "unsupported"]


@define
class Parent:
    """A finished response that a request may continue."""

    history: History
    ledger: Ledger | None

    def take_ledger(self) -> Ledger:
        """The first child inherits the ledger. A later one, a fork, has it rebuilt."""
        ledger, self.ledger = self.ledger, None
        if ledger is None:
            ledger = Ledger()
            ledger.note(self.history.all_items())
        return ledger


class Core:
    """The script, the faults to come, stored responses, and the record of what was seen."""

    def __init__(
        self,
        script: Script,
        faults: Iterable[Fault | None],
        handshakes: Iterable[HandshakeFault | None],
        options: Options,
    ) -> None:
        self.options = options
        self.script = Cursor(script)
        self.faults: deque[Fault | None] = deque()
        self.add_faults(faults)
        self._handshake_faults: deque[HandshakeFault | None] = deque(
            checked(handshakes, HandshakeFault | None, "handshakes", "Refuse, Stall, Drop or None")
        )
        self.stored: dict[str, Parent] = {}
        self.connection_numbers = count(1)
        self.requests: list[Request] = []
        self.rejections: list[Rejection] = []
        self.handshakes: list[Handshake] = []

    def add_faults(self, faults: Iterable[Fault | None]) -> None:
        """Queue one fault for each coming request."""
        self.faults += checked(faults, Fault | None, "faults", "a fault such as Drop(), or None")

    def greet(self, handshake: Handshake) -> HandshakeFault | None:
        """Record a WebSocket handshake, and return the fault that it meets."""
        self.handshakes.append(handshake)
        if not self._handshake_faults:
            return None
        fault = self._handshake_faults[0]
        if not (isinstance(fault, Refuse) and fault.always):
            self._handshake_faults.popleft()
        return fault

    def authorize(self, handshake: Handshake) -> Refuse | None:
        """A 401, if a key is required and these headers lack it."""
        key, headers = self.options.api_key, handshake.headers
        if key is None or headers.get("authorization") == f"Bearer {key}":
            return None
        if key in (headers.get("x-api-key"), headers.get("api-key")):
            return None
        error = Error("invalid_api_key", message="Incorrect API key provided.")
        return refusal(handshake.dialect, error)

    def record(self, via: Handshake, body: Item, history: History, automatic: bool) -> Request:
        """Number a request and keep it."""
        number = len(self.requests) + 1
        where = (via.connection, via.route, via.dialect, via.path, via.headers)
        self.requests.append(request := Request(number, *where, body, history, automatic))
        return request

    def admit(
        self,
        via: Handshake,
        body: Item,
        cached: Mapping[str, Parent],
        steering: Sequence[Item] = (),
        automatic: bool = False,
    ) -> tuple[Request, Ledger | Error]:
        """Resolve, judge and record a request. A sound one comes with its chain's ledger."""
        dialect = DIALECTS[via.dialect]
        history = History()
        error = None
        try:
            items = (*steering, *dialect.items_of(body))
            said = tuple(entry for item in items for entry in dialect.said_in(item))
            history = history.extend(items, said)
            ledger = Ledger()
            if via.dialect == "chat":
                chat.check(body)
            elif via.dialect == "anthropic":
                anthropic.check(body, via.headers)
            else:
                if parent_id := body.get("previous_response_id"):
                    parent = cached.get(parent_id) or self.stored.get(parent_id)
                    if parent is None:
                        raise parent_not_found(parent_id)
                    history, ledger = parent.history.extend(items, said), parent.take_ledger()
                ledger.check(body, items)
        except Invalid as invalid:
            error = invalid.error
        except (AttributeError, LookupError, TypeError) as problem:
            error = Invalid(f"A field is missing or of the wrong type: {problem!r}.").error
        request = self.record(via, body, history, automatic)
        return request, self.reject(request, error) if error else ledger

    def reject(self, request: Request, error: Error) -> Error:
        """Record that a request was refused through its own fault."""
        self.rejections.append(Rejection(request, error.message))
        return error


def parent_not_found(parent_id: str) -> Invalid:
    """The error for a `previous_response_id` that the server does not hold."""
    return Invalid(
        f"Previous response with id '{parent_id}' not found.",
        param="previous_response_id",
        code="previous_response_not_found",
    )


def refusal(dialect: DialectName, error: Error) -> Refuse:
    """An error as an HTTP response."""
    body = dump(DIALECTS[dialect].error_body(error))
    headers = {"content-type": "application/json", **error.headers}
    return Refuse(error.status or 500, headers=headers, body=body)

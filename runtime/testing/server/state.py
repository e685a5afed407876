"""The state that all connections of one simulated provider share. It has no I/O and no clock."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Literal, TypeAlias

from attrs import Factory, define

from turnfold.engine.history.items import Item
from turnfold.testing.dialects import APIS, anthropic, chat, http_error
from turnfold.testing.dialects.common import BadRequest
from turnfold.testing.dialects.field_rules import check_fields
from turnfold.testing.dialects.responses_rules import ChainChecker, parent_not_found
from turnfold.testing.faults import Drop, Error, Fault, HandshakeFault, Refuse
from turnfold.testing.request import Handshake, LinkedHistory, Rejection, Request
from turnfold.testing.script import ScriptCursor
from turnfold.testing.server.steering import SteeringMode

WarmUpMode: TypeAlias = Literal["keep", "ignore"]


@define
class Parent:
    """A finished response that a request may continue."""

    id: str
    history: LinkedHistory
    checker: ChainChecker | None

    def take_checker(self) -> ChainChecker:
        """Hands the checker to the first request that continues this. A fork gets a new one."""
        checker, self.checker = self.checker, None
        if checker is None:
            checker = ChainChecker()
            checker.add(self.history.all_items())
        return checker


@define(repr=False)
class ProviderState:
    """Holds the options, the script, the faults to come, and a record of what clients sent."""

    script: ScriptCursor
    faults: deque[Fault | None]
    handshake_faults: deque[HandshakeFault | None]
    api_key: str | None
    max_request_bytes: int | None
    max_age: float
    pace: float
    steering: SteeringMode
    warm_ups: WarmUpMode
    ping_interval: float | None
    ping_timeout: float
    stored: dict[str, Parent] = Factory(dict)
    open_connections: dict[int, Callable[[Drop], None]] = Factory(dict)
    """The function that drops each open connection, by the connection's number."""
    connection_numbers: Iterator[int] = Factory(lambda: count(1))
    requests: list[Request] = Factory(list)
    rejections: list[Rejection] = Factory(list)
    handshakes: list[Handshake] = Factory(list)

    def greet(self, via: Handshake) -> HandshakeFault | None:
        """Returns the fault that a new WebSocket or HTTP request meets. A wrong key gets a 401."""
        fault = None
        if via.route == "websocket":
            self.handshakes.append(via)
            fault = self.handshake_faults[0] if self.handshake_faults else None
            if self.handshake_faults and not (isinstance(fault, Refuse) and fault.always):
                self.handshake_faults.popleft()
        if isinstance(fault, Refuse) or self._authorized(via.headers):
            return fault
        error = Error("invalid_api_key", message="Incorrect API key provided.")
        return http_error(via.dialect, error)

    def _authorized(self, headers: Mapping[str, str]) -> bool:
        if self.api_key is None or headers.get("authorization") == f"Bearer {self.api_key}":
            return True
        return self.api_key in (headers.get("x-api-key"), headers.get("api-key"))

    def record(
        self,
        via: Handshake,
        body: Item,
        history: LinkedHistory,
        error: Error | None,
        automatic: bool,
    ) -> Request:
        """Numbers a request and keeps it. With an `error`, it is also kept as a rejection."""
        number = len(self.requests) + 1
        where = (via.connection, via.route, via.dialect, via.path, via.headers)
        self.requests.append(request := Request(number, *where, body, history, automatic))
        if error:
            self.rejections.append(Rejection(request, error.message))
        return request

    def admit(
        self,
        via: Handshake,
        body: Item,
        cached: Mapping[str, Parent],
        steering: Sequence[Item],
        automatic: bool,
    ) -> tuple[Request, ChainChecker | Error]:
        """Resolves, checks and records a request. Returns it with its checker or its error."""
        api = APIS[via.dialect]
        history = LinkedHistory()
        error = None
        try:
            items = (*steering, *api.items_of(body))
            inputs = tuple(entry for item in items for entry in api.inputs_in(item))
            history = history.extend(items, inputs)
            checker = ChainChecker()
            if via.dialect == "chat":
                chat.check(body)
            elif via.dialect == "anthropic":
                anthropic.check(body, via.headers)
            else:
                if parent_id := body.get("previous_response_id"):
                    parent = cached.get(parent_id) or self.stored.get(parent_id)
                    if parent is None:
                        raise parent_not_found(parent_id)
                    history, checker = parent.history.extend(items, inputs), parent.take_checker()
                checker.check(body, items)
            check_fields(via.dialect, body)
        except BadRequest as invalid:
            error = invalid.error
        except (AttributeError, LookupError, TypeError) as problem:
            error = BadRequest(f"A field is missing or of the wrong type: {problem!r}.").error
        return self.record(via, body, history, error, automatic), error or checker

"""Handles `response.steer`: user input that arrives while a response is being written."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from turnfold.engine.history.items import Item
from turnfold.testing.dialects import responses
from turnfold.testing.dialects.common import Draft

SteeringMode: TypeAlias = Literal["finish", "interrupt", "unsupported", "ignore"]


class Steering:
    """Queues one connection's steering input until the next response starts and takes it."""

    def __init__(self, mode: SteeringMode) -> None:
        self._mode = mode
        self._queued: list[Item] = []
        self._count = 0
        self._finished: set[str] = set()

    def submit(self, frame: Item, active: Draft | None) -> Item:
        """Accepts or refuses a `response.steer`, and returns the reply."""
        target = str(frame.get("previous_response_id"))
        steer = {"previous_response_id": target, "input": frame.get("input")}
        if frame.keys() != {"type", *steer} or not _from_user(frame["input"]):
            return _failed(steer, "invalid_input", "Steering takes only user messages.")
        if target in self._finished:
            return _failed(steer, "response_already_completed", "The response has completed.")
        if active is None or active.id != target:
            return _failed(steer, "response_not_found", "The response is not on this connection.")
        body = active.request.body
        if (
            self._mode == "unsupported"
            or body.get("conversation")
            or body.get("context_management")
        ):
            return _failed(steer, "steering_not_supported", "This response cannot be steered.")
        self._count += 1
        steer["id"] = f"steer_{active.token}_{self._count}"
        self._queued.append(steer)
        active.steered = self._mode == "interrupt"
        return {"type": "response.steer.accepted", "steer": _reference(steer)}

    def input_for(self, parent_id: object) -> list[Item]:
        """Returns the queued input that waits for a continuation of this response."""
        waiting = (steer for steer in self._queued if steer["previous_response_id"] == parent_id)
        return [item for steer in waiting for item in responses.items_of(steer)]

    def commit(self) -> None:
        """Clears the queue, because the next response has started with that input."""
        self._queued.clear()

    def fail_queued(self) -> Iterator[Item]:
        """Yields a failure for each queued input, since no response will take it."""
        queued, self._queued = self._queued, []
        for steer in queued:
            yield _failed(steer, "successor_creation_failed", "No successor could be created.")

    def finish(self, draft: Draft) -> list[Item]:
        """Closes a response to steering. Returns `pending` events if its calls need results."""
        self._finished.add(draft.id)
        stubs = [
            {"type": "function_call_output", "call_id": item["call_id"], "name": item["name"]}
            for item in (draft.output if self._queued else ())
            if item.get("type") == "function_call"
        ]
        pending = {"reason": "waiting_for_required_input", "required_input": stubs}
        return [
            {"type": "response.steer.pending", "steer": _reference(steer), **pending}
            for steer in self._queued
            if stubs
        ]


def _reference(steer: Item) -> Item:
    return {"id": steer["id"], "previous_response_id": steer["previous_response_id"]}


def _failed(steer: Item, code: str, message: str) -> Item:
    error = {"type": "invalid_request_error", "code": code, "message": message}
    return {"type": "response.steer.failed", "steer": steer, "error": error}


def _from_user(given: Any) -> bool:
    if not isinstance(given, list):
        return isinstance(given, str) and bool(given)
    return bool(given) and all(
        isinstance(item, dict)
        and item.keys() - {"type"} == {"role", "content"}
        and (item.get("type", "message"), item["role"]) == ("message", "user")
        for item in given
    )

"""Plays one response event by event, and injects its fault at the right point."""

from collections.abc import Generator, Iterator
from itertools import chain
from typing import TypeAlias

from attrs import evolve

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump, parse
from turnfold.testing import faults
from turnfold.testing.dialects import APIS, chat, http_error, responses
from turnfold.testing.dialects.common import Draft, Frame, Piece
from turnfold.testing.dialects.responses_rules import parent_not_found
from turnfold.testing.request import Request
from turnfold.testing.steps import Frames

Ending: TypeAlias = faults.Drop | faults.DeadPeer | faults.Refuse
"""How a connection or an HTTP exchange stops. A `Refuse` is any whole HTTP response."""

Action: TypeAlias = Item | Frame | faults.Stall | Ending

_AGE_LIMIT = faults.Error(
    "websocket_connection_limit_reached",
    message="Responses websocket connection limit reached (60 minutes)."
    " Create a new websocket connection to continue.",
    then=faults.Stall(),
)


def play(draft: Draft, pace: float) -> Iterator[Action | faults.Mark]:
    """Yields the actions that make up a response. The mark "end" means that all of it was sent."""
    request, step = draft.request, draft.step
    fault = _interruption(draft.fault, request)
    if isinstance(fault, faults.Refuse):
        yield fault
        return
    api = APIS[request.dialect]
    pieces = _given_frames(draft, step) if isinstance(step, Frames) else api.stream(draft)
    sent = 0
    for piece in chain[Piece](["start"], pieces, ["end"]):
        if isinstance(piece, str):
            yield piece
            due = fault and (fault.at == piece or (piece == "terminal" and fault.at != "end"))
        else:
            due = fault and fault.at == sent
        if due and fault:
            if (yield from _strike(fault, draft, at_start=piece == "start")):
                return
            fault = None
        if not isinstance(piece, str):
            if pace:
                yield faults.Stall(seconds=pace)
            sent += 1
            yield piece


def streams(request: Request) -> bool:
    """Returns whether the client wants events, and not one JSON body."""
    return request.route == "websocket" or request.body.get("stream") is True


def fail(error: faults.Error, request: Request, at_start: bool = True) -> Iterator[Action]:
    """Yields the actions that report an error, in the request's route and dialect."""
    if not streams(request) or (request.route == "http" and at_start and error.status):
        yield http_error(request.dialect, error)
        return
    yield APIS[request.dialect].error_event(error)
    if error.then:
        yield error.then


def _interruption(
    fault: faults.Fault | None, request: Request
) -> faults.Interruption | faults.Refuse | None:
    """Returns the fault as it applies to this request, or None if it interrupts nothing."""
    match fault:
        case faults.AgeLimit() if request.route == "websocket":
            return _AGE_LIMIT
        case faults.ForgetParent("codeless") if request.parent:
            return faults.Error(None, message="Invalid `previous_response_id`.")
        case faults.ForgetParent(shape) if request.parent:
            error = parent_not_found(request.parent).error
            return evolve(error, flat=True, status=None) if shape == "flat" else error
        case faults.Refuse() if request.route == "websocket":
            return faults.Error(
                None, status=fault.status, headers=fault.headers, message=fault.body
            )
        case faults.Failed() if request.dialect != "responses" or not streams(request):
            return faults.Error(fault.code, message=fault.message, at=fault.at)
    return fault if isinstance(fault, faults.Interruption | faults.Refuse) else None


def _strike(
    fault: faults.Interruption, draft: Draft, at_start: bool
) -> Generator[Action, None, bool]:
    """Yields the actions of a fault, and returns whether it ends the response."""
    match fault:
        case faults.Drop() | faults.DeadPeer() | faults.Stall():
            yield fault
        case faults.Error():
            yield from fail(fault, draft.request, at_start)
        case faults.Failed():
            yield responses.failed_event(draft, fault)
        case faults.Junk():
            yield Frame(faults.JUNK[fault.kind])
        case faults.Insert():
            yield Frame(fault.frame)
        case faults.Hold():
            yield from _hold(fault)
    return isinstance(fault, faults.Drop | faults.DeadPeer | faults.Error | faults.Failed)


def _hold(hold: faults.Hold) -> Iterator[faults.Stall]:
    # Polling works with a release from any thread, and on any clock. The growing interval
    # lets a mock clock cross an hour in about a hundred steps.
    hold.reached.set()
    held = 0.0
    while not hold.released.is_set():
        yield (pause := faults.Stall(seconds=max(0.002, held / 10)))
        held += pause.duration


def _given_frames(draft: Draft, step: Frames) -> Iterator[Piece]:
    """Yields a `Frames` step unchanged, and notes its id and items for a chained request."""
    texts = [frame if isinstance(frame, str) else dump(dict(frame)) for frame in step.frames]
    if draft.request.dialect == "chat" and texts[-1:] != [chat.DONE.data]:
        texts.append(str(chat.DONE.data))
    for index, text in enumerate(texts, 1):
        if index == len(texts):
            yield "terminal"
        event = parse_object(text) or {}
        match event:
            case {"type": "response.output_item.done", "item": dict(item)}:
                draft.output.append(item)
            case {"response": {"id": str(response_id)} as response}:
                draft.id, draft.whole = response_id, dict(response)
        yield Frame(text, event.get("type"))
        if index == 1:
            yield "created"


def parse_object(data: str | bytes) -> Item | None:
    """Returns the JSON object in `data`, or None if it holds anything else."""
    try:
        value = parse(data if isinstance(data, str) else data.decode())
    except ValueError:
        return None
    return value if isinstance(value, dict) else None

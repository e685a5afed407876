"""One response, played piece by piece with its fault."""

import math
from collections.abc import Generator, Iterator
from itertools import chain
from typing import TypeAlias

from attrs import evolve, frozen

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump, parse
from turnfold.testing.dialects import chat, responses
from turnfold.testing.dialects.common import Draft, Frame, Piece
from turnfold.testing.faults import (
    JUNK,
    AgeLimit,
    DeadPeer,
    Drop,
    Error,
    Failed,
    Fault,
    ForgetParent,
    Hold,
    Insert,
    Interruption,
    Junk,
    Mark,
    Refuse,
    Stall,
)
from turnfold.testing.request import Request
from turnfold.testing.server.core import DIALECTS, parent_not_found, refusal
from turnfold.testing.steps import Frames


@frozen
class Pause:
    """Send nothing for a while."""

    seconds: float


Ending: TypeAlias = Drop | DeadPeer | Refuse
"""How a connection or an HTTP exchange stops. A `Refuse` is any whole HTTP response."""

Action: TypeAlias = Item | Frame | Pause | Ending

_AGE_LIMIT = Error(
    "websocket_connection_limit_reached",
    message="Responses websocket connection limit reached (60 minutes)."
    " Create a new websocket connection to continue.",
    then=Stall(),
)


def play(draft: Draft, pace: float) -> Iterator[Action | Mark]:
    """What to do for a response. The mark "end" says that all of it was sent."""
    request, step = draft.request, draft.step
    fault = _interruption(draft.fault, request)
    if isinstance(fault, Refuse):
        yield fault
        return
    dialect = DIALECTS[request.dialect]
    pieces = _given_frames(draft, step) if isinstance(step, Frames) else dialect.stream(draft)
    start: list[Piece] = ["start"]
    end: list[Piece] = ["end"]
    sent = 0
    for piece in chain(start, pieces, end):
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
                yield Pause(pace)
            sent += 1
            yield piece


def streams(request: Request) -> bool:
    """Whether the client wants events, and not one JSON body."""
    return request.route == "websocket" or request.body.get("stream") is True


def fail(error: Error, request: Request, at_start: bool = True) -> Iterator[Action]:
    """An error, in the form that the request's route and dialect give it."""
    if not streams(request) or (request.route == "http" and at_start and error.status):
        yield refusal(request.dialect, error)
        return
    yield DIALECTS[request.dialect].error_event(error)
    if error.then:
        yield error.then if isinstance(error.then, Drop) else _silence(error.then)


def _interruption(fault: Fault | None, request: Request) -> Interruption | Refuse | None:
    """What a fault comes to for this request, if it is more than a changed ending."""
    match fault:
        case AgeLimit() if request.route == "websocket":
            return _AGE_LIMIT
        case ForgetParent("codeless") if request.parent:
            return Error(None, message="Invalid `previous_response_id`.")
        case ForgetParent(shape) if request.parent:
            error = parent_not_found(request.parent).error
            return evolve(error, flat=True, status=None) if shape == "flat" else error
        case Refuse() if request.route == "websocket":
            return Error(None, status=fault.status, headers=fault.headers, message=fault.body)
        case Failed() if request.dialect != "responses" or not streams(request):
            return Error(fault.code, message=fault.message, at=fault.at)
    return fault if isinstance(fault, Interruption | Refuse) else None


def _strike(fault: Interruption, draft: Draft, at_start: bool) -> Generator[Action, None, bool]:
    """Carry out a fault, and return whether it ends the response."""
    match fault:
        case Drop() | DeadPeer():
            yield fault
        case Error():
            yield from fail(fault, draft.request, at_start)
        case Failed():
            yield responses.failed_event(draft, fault)
        case Stall():
            yield _silence(fault)
        case Junk():
            yield Frame(JUNK[fault.kind])
        case Insert():
            yield Frame(fault.frame)
        case Hold():
            yield from _hold(fault)
    return isinstance(fault, Drop | DeadPeer | Error | Failed)


def _silence(stall: Stall) -> Pause:
    return Pause(math.inf if stall.seconds is None else stall.seconds)


def _hold(hold: Hold) -> Iterator[Pause]:
    # Looking again and again works from any thread and on any clock. Looking ever less often
    # lets a mock clock cross an hour in about a hundred steps.
    hold.reached.set()
    held = 0.0
    while not hold.released.is_set():
        yield (pause := Pause(max(0.002, held / 10)))
        held += pause.seconds


def _given_frames(draft: Draft, step: Frames) -> Iterator[Piece]:
    """Send the frames unchanged, and learn from them what a chained request will refer to."""
    texts = [frame if isinstance(frame, str) else dump(dict(frame)) for frame in step.frames]
    if draft.request.dialect == "chat" and texts[-1:] != [chat.DONE.data]:
        texts.append(str(chat.DONE.data))
    for index, text in enumerate(texts, 1):
        if index == len(texts):
            yield "terminal"
        event = _event(text)
        match event:
            case {"type": "response.output_item.done", "item": dict(item)}:
                draft.output.append(item)
            case {"response": {"id": str(response_id)} as response}:
                draft.id, draft.whole = response_id, dict(response)
        yield Frame(text, event.get("type"))
        if index == 1:
            yield "created"


def _event(text: str) -> Item:
    try:
        event = parse(text)
    except ValueError:
        return {}
    return event if isinstance(event, dict) else {}

"""Plays one response event by event, and injects its faults at the right points."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from copy import deepcopy
from itertools import chain
from typing import TypeAlias

from attrs import evolve

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump, parse
from turnfold.testing import faults, quirks
from turnfold.testing.dialects import APIS, chat, http_error, responses
from turnfold.testing.dialects.common import Draft, Frame, Piece
from turnfold.testing.dialects.errors import foreign_frame
from turnfold.testing.dialects.responses_rules import parent_not_found
from turnfold.testing.request import Request
from turnfold.testing.script import checked
from turnfold.testing.steps import Frames

Ending: TypeAlias = faults.Drop | faults.DeadPeer | faults.Refuse
"""How a connection or an HTTP exchange stops. A `Refuse` is any whole HTTP response."""

Action: TypeAlias = Item | Frame | faults.Stall | Ending

_COMMENT = Frame("keep-alive", field="")
_AGE_LIMIT = faults.Error(
    "websocket_connection_limit_reached",
    message="Responses websocket connection limit reached (60 minutes)."
    " Create a new websocket connection to continue.",
    then=faults.Stall(),
)


def play(
    draft: Draft, pace: float, on_error: Callable[[Exception], faults.Error]
) -> Iterator[Action | faults.Mark]:
    """Yields the actions that make up a response. The mark "end" means that all of it was sent.

    `on_error` takes what a `Rewrite` raises, and gives the error to send.
    """
    waiting: list[faults.Interruption] = []
    for given in draft.faults:
        if isinstance(fault := _interruption(given, draft), faults.Refuse):
            yield fault
            return
        if fault:
            waiting.append(fault)
    sent = 0
    last: Item | Frame = _COMMENT
    for piece in chain[Piece | faults.Error](["start"], _pieces(draft, on_error), ["end"]):
        if isinstance(piece, faults.Error):
            yield from fail(piece, draft.request, at_start=False, beside=draft.faults)
            return
        if isinstance(piece, str):
            yield piece
        for fault in [fault for fault in waiting if _is_due(fault, piece, sent)]:
            waiting.remove(fault)
            if (yield from _strike(fault, draft, last, at_start=piece == "start")):
                return
        if not isinstance(piece, str):
            if pace:
                yield faults.Stall(seconds=pace)
            sent += 1
            yield (last := piece)


def streams(request: Request, beside: Sequence[faults.Fault] = ()) -> bool:
    """Returns whether the client gets events, and not one JSON body, given the request's faults."""
    if request.route == "websocket":
        return True
    return request.body.get("stream") is True and quirks.PlainJson() not in beside


def fail(
    error: faults.Error,
    request: Request,
    at_start: bool = True,
    beside: Sequence[faults.Fault] = (),
) -> Iterator[Action]:
    """Yields the actions that report an error, in the request's route and dialect."""
    if not streams(request, beside) or (request.route == "http" and at_start and error.status):
        yield http_error(request.dialect, error)
        return
    yield foreign_frame(error) if error.shape else APIS[request.dialect].error_event(error)
    if error.then:
        yield error.then


def _pieces(
    draft: Draft, on_error: Callable[[Exception], faults.Error]
) -> Iterator[Piece | faults.Error]:
    """Yields the dialect's stream, as the quirks that work on any stream change it."""
    step, api = draft.step, APIS[draft.request.dialect]
    pieces = _given_frames(draft, step) if isinstance(step, Frames) else api.stream(draft)
    for quirk in draft.faults:
        match quirk:
            case quirks.Repeat("frames"):
                pieces = _calls_twice(pieces)
            case quirks.Omit():
                pieces = _without(pieces, quirk.event)
            case quirks.Rewrite():
                pieces = _rewritten(pieces, quirk)
    try:
        yield from pieces
    except Exception as error:
        yield on_error(error)


def _calls_twice(pieces: Iterator[Piece]) -> Iterator[Piece]:
    call: list[Piece] = []
    for piece in pieces:
        if piece == "before_call":
            call = []
        elif piece == "after_call":
            yield from call
        elif not isinstance(piece, str):
            call.append(piece)
        yield piece


def _without(pieces: Iterator[Piece], name: str) -> Iterator[Piece]:
    for piece in pieces:
        match piece:
            case {"type": kind} | Frame(event=str(kind)) | Frame(data=kind) if kind == name:
                continue
        yield piece


def _rewritten(pieces: Iterator[Piece], rewrite: quirks.Rewrite) -> Iterator[Piece]:
    for piece in pieces:
        if isinstance(piece, dict):
            events = rewrite.function(deepcopy(piece))
            yield from checked(events, dict, "what a Rewrite returns", "an event, as a dict")
        else:
            yield piece


def _is_due(fault: faults.Interruption, piece: Piece, sent: int) -> bool:
    if isinstance(piece, str):
        return fault.at == piece or (piece == "terminal" and fault.at != "end")
    return fault.at == sent


def _interruption(fault: faults.Fault, draft: Draft) -> faults.Interruption | faults.Refuse | None:
    """Returns the fault as it applies to this request, or None if it interrupts nothing."""
    request = draft.request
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
        case faults.Failed() if request.dialect != "responses" or not streams(
            request, draft.faults
        ):
            return faults.Error(fault.code, message=fault.message, at=fault.at)
    return fault if isinstance(fault, faults.Interruption | faults.Refuse) else None


def _strike(
    fault: faults.Interruption, draft: Draft, last: Item | Frame, at_start: bool
) -> Generator[Action, None, bool]:
    """Yields the actions of a fault, and returns whether it ends the response."""
    match fault:
        case faults.Drop() | faults.DeadPeer() | faults.Stall():
            yield fault
        case faults.Error():
            yield from fail(fault, draft.request, at_start, draft.faults)
        case faults.Failed():
            yield responses.failed_event(draft, fault)
        case faults.Junk():
            yield Frame(faults.JUNK[fault.kind])
        case faults.Insert():
            yield Frame(fault.frame)
        case faults.Hold():
            yield from _hold(fault)
        case faults.KeepAlive():
            as_event = fault.events or draft.request.route == "websocket"
            frame = APIS[draft.request.dialect].keep_alive(draft) if as_event else _COMMENT
            yield from _again(frame, fault.every, fault.seconds)
        case faults.Endless():
            yield from _again(last, fault.every, None)
    return isinstance(fault, faults.Drop | faults.DeadPeer | faults.Error | faults.Failed)


def _again(frame: Item | Frame, every: float, seconds: float | None) -> Iterator[Action]:
    remaining = math.inf if seconds is None else seconds
    while remaining > 0:
        yield frame
        yield faults.Stall(seconds=min(every, remaining))
        remaining -= every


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

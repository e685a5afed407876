"""What any process can ask of a session through its mailbox, and the events that this leads to."""

import json
from typing import Any, Literal

from attrs import frozen

from turnfold.engine import asking
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.errors import UsageError
from turnfold.engine.events import Event
from turnfold.engine.history.jsontext import dump, plain
from turnfold.engine.log.codec import converter
from turnfold.engine.policy.input import UserInput, to_messages
from turnfold.engine.results import Image, Result
from turnfold.engine.state import State


@frozen
class Mail:
    """One request to a session's owner."""

    kind: Literal["input", "stop", "resume", "approve", "deny", "supply", "delete"]
    key: str = ""
    """The key of the input, or of the call."""
    pieces: tuple[Any, ...] = ()
    """The input, as plain data."""
    steer: bool = False
    reason: str = ""
    result: Result = Result()

    @property
    def input(self) -> UserInput:
        """The input as it was given."""
        pieces = [Image(*piece) if isinstance(piece, list) else piece for piece in self.pieces]
        return pieces[0] if len(pieces) == 1 else pieces

    def encode(self) -> str:
        """Returns the mail as ASCII JSON."""
        return dump(converter.unstructure(self))

    @staticmethod
    def decode(text: str) -> "Mail":
        """Returns the mail that `encode` gave this text for."""
        return converter.structure(json.loads(text), Mail)


def input_mail(given: UserInput, key: str, *, steer: bool) -> Mail:
    """Returns the mail for this input. Raises `UsageError` if no dialect would take it."""
    asking.already_sent(State(), given, key)
    errors = []
    for dialect in DIALECTS.values():
        try:
            to_messages(given, dialect)
        except UsageError as error:
            errors.append(error)
        else:
            pieces = given if isinstance(given, (list, tuple)) else [given]
            return Mail("input", key, tuple(map(_to_data, pieces)), bool(steer))
    raise errors[0]


def event_for(state: State, mail: Mail) -> Event | None:
    """Returns the event that carries out the mail, if it needs one. Raises `UsageError`."""
    match mail.kind:
        case "input":
            if (known := asking.already_sent(state, mail.input, mail.key)) is None:
                return asking.add_input(state, mail.input, steer=mail.steer, key=mail.key)
            return asking.resume(state) if known.status == "interrupted" else None
        case "stop":
            return asking.stop(state)
        case "resume":
            return None if state.turn.status == "running" else asking.resume(state)
        case "approve":
            return asking.approve(state, mail.key)
        case "deny":
            return asking.deny(state, mail.key, mail.reason)
        case "supply":
            return asking.supply(state, mail.key, mail.result)
        case "delete":
            return None


def sequel(state: State, mail: Mail) -> Event | None:
    """Returns the event that follows the mail's own: an answer lets a waiting turn go on."""
    answers = mail.kind in ("approve", "deny", "supply")
    return takeover(state, due=True) if answers else None


def takeover(state: State, *, due: bool) -> Event | None:
    """Returns the event with which a worker goes on with a turn that is `due`."""
    waits = state.turn.status in ("paused", "interrupted")
    return asking.resume(state) if due and waits else None


def _to_data(piece: Any) -> object:
    if isinstance(piece, Image):
        return [piece.media_type, piece.base64]
    return piece if isinstance(piece, str) else plain(dict(piece), "the input")

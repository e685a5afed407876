"""`eventsourcing` on SQLite, with one event for each frame of the same conversation."""

from typing import Any
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from benchmarks.rounds import Round, expect
from benchmarks.script import CHAT
from benchmarks.server.responses import Event, events


class Conversation(Aggregate):
    """The least that a fold can keep: the text so far, and the finished items."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.items: list[Event] = []

    @event("Received")
    def receive(self, frame: Event) -> None:
        """Take in a whole frame."""
        if frame["type"] == "response.output_text.delta":
            self.pieces.append(frame["delta"])
        elif frame["type"] == "response.output_item.done":
            self.items.append(frame["item"])

    @event("Heard")
    def hear(self, piece: str) -> None:
        """Take in a delta's text, without the rest of its frame."""
        self.pieces.append(piece)


_written: list[UUID] = []


def _application(this: Round, whole: bool) -> Any:
    path = str(this.shared / f"eventsourcing-{whole}.db")
    return Application(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": path})


def _write(application: Any, turns: int, whole: bool) -> UUID:
    conversation = Conversation()
    for turn in range(turns):
        for frame in (frame for cue in CHAT.cues(turn) for frame in events(CHAT, cue)):
            if whole or frame["type"] != "response.output_text.delta":
                conversation.receive(frame)
            else:
                conversation.hear(frame["delta"])
    application.save(conversation)
    return conversation.id


def fold_log(this: Round, turns: int, whole: bool) -> None:
    """Rebuild the aggregate from all its events. Unless `whole`, a delta keeps only its text."""
    application = _application(this, whole)
    if not _written:
        _written.append(_write(application, turns, whole))
    with this.timed():
        conversation = application.repository.get(_written[0])
        this.stop(conversation.version)
    application.close()
    expect("text", "".join(conversation.pieces), CHAT.text() * turns)
    expect("items", len(conversation.items), 2 * turns)

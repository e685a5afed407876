"""An embedded session's log as its host met it: each request, and what came back."""

from collections.abc import Iterable, Sequence

from attrs import Factory, define

from turnfold.engine import events
from turnfold.engine.embedding import Request
from turnfold.engine.events import Event, ResponseBegan
from turnfold.engine.inspection.moments import moments
from turnfold.engine.results import Failure
from turnfold.engine.state import Call


@define(eq=False)
class Answer:
    """A request of the host's, and what its last attempt brought."""

    request: Request
    seq: int
    at: float
    head: ResponseBegan | None = None
    frames: list[str] = Factory(list)
    finished: bool = False
    """Whether it has a whole response."""
    failure: Failure | None = None
    pruned: bool = False
    calls: Sequence[Call] = ()
    """The response's calls, as far as each had come by the next request or the end of the log."""


def answers(log: Iterable[Event]) -> list[Answer]:
    """Returns the answers in a whole log, in order."""
    found: list[Answer] = []
    by_attempt: dict[int, Answer] = {}
    for moment in moments(log):
        after = moment.after
        match event := moment.event:
            case events.RequestMade():
                request = Request(after.configured, after.history, event.within)
                found.append(Answer(request, event.seq, event.at))
            case _ if not found:
                continue
            case events.Dialing(attempt):
                by_attempt[attempt] = last = found[-1]
                last.head, last.frames = None, []
            case events.ResponseBegan(attempt):
                by_attempt[attempt].head = event
            case events.Received(attempt, frames):  # some follow the response's end
                by_attempt[attempt].frames += frames
            case events.Pruned():
                found[-1].pruned = True
            case events.ResponseAccepted():
                found[-1].finished = True
            case events.TurnEnded("failed"):
                found[-1].failure = after.turn.failure
        found[-1].calls = after.conversation.calls
    return found

"""A log as the provider's part in it: for each request, what to answer when it is played again.

Failures keep their effect on the turn but not their cost: one that was retried comes back as an
error that asks for no wait. Those that only concerned the link, such as a lost parent or a refused
socket, are left out, because the replay has another link.
"""

from collections.abc import Iterable, Iterator

from attrs import Factory, define, evolve

from turnfold.engine import events
from turnfold.engine.close import Close
from turnfold.engine.dialects import dialect_named
from turnfold.engine.events import Event
from turnfold.engine.history.items import History, Item
from turnfold.engine.history.jsontext import dump, parse
from turnfold.engine.inspection.moments import Moment
from turnfold.engine.reducer import reduce
from turnfold.engine.results import Failure
from turnfold.engine.state import State
from turnfold.engine.transitions.frames import receive

_OF_THE_LINK = ("type", "stream", "previous_response_id")


@define
class Exchange:
    """What the client sent, and what came of it."""

    sending: Moment
    """Its event is a request or a steer, or else a failure that came before any request."""
    frames: list[str] = Factory(list)
    close: Close | None = None
    """How the link ends after the frames, if it does."""
    unfinished: bool = True
    """Whether the client moved next, by steering or cancelling, with the response in flight."""
    remembered: tuple[History, int] | None = None
    """What a request that chains on this response leaves out: so many items of this history."""

    def expected(self) -> Item | None:
        """Returns the request, as `comparable` gives it. `None` stands for any."""
        state, event = self.sending.before, self.sending.event
        if isinstance(event, events.SteerSent):
            return comparable(self.sending.sent(), [])
        if not isinstance(event, events.RequestSent):
            return None
        settings, extra = state.settings, {"generate": False} if event.warm_up else {}
        text = dialect_named(settings.dialect).request(
            settings, settings.route, state.history.texts, extra
        )
        return comparable(text, [])


def comparable(request: str, remembered: list[Item]) -> Item:
    """Returns a request as the model sees it, whichever link it took and whatever it chained on."""
    body: Item = parse(request, max_depth=1000)
    if body.get("type") == "response.steer":
        return {"steer": body["input"]}
    if body.get("previous_response_id"):
        body["input"] = remembered + body["input"]
    return {name: value for name, value in body.items() if name not in _OF_THE_LINK}


def exchanges(log: Iterable[Event]) -> list[Exchange]:
    """Returns the exchanges of a whole log, in order."""
    found: list[Exchange] = []
    for moment in _frame_by_frame(log):
        before, event, after = moment.before, moment.event, moment.after
        if isinstance(event, (events.RequestSent, events.SteerSent)):
            found.append(Exchange(moment))
        elif (failure := moment.failure) and not isinstance(event, events.TurnEnded):
            if before.draft or before.turn.status == "running" or before.warming_up:
                _failed(found, moment, failure)
        elif isinstance(event, events.Received) and before.connection.hears(event.attempt):
            if before.draft or (before.conversation.inbox and after.connection.live and found):
                _heard(found[-1], moment, event.frames)
        elif before.draft and isinstance(event, (events.Resumed, events.Forked)):
            _leave_out(found)  # the writer died, which a replay has no need to do
    return found


def error_frame(failure: Failure, *, retry: bool | None) -> str:
    """Makes an error that every dialect reads, to be retried at once, never, or by its kind."""
    hints = {} if retry is None else {"x-should-retry": dump(retry)}
    error = {
        name: getattr(failure, name) for name in ("message", "type", "code", "param", "status")
    }
    error["retry_after"] = 0 if retry else failure.retry_after
    return dump({"type": "error", "error": {**error, "headers": hints}})


START_OVER = error_frame(Failure("the recording was interrupted here"), retry=True)
"""The frame that has the client send its request again."""


def _frame_by_frame(log: Iterable[Event]) -> Iterator[Moment]:
    """Yields a moment for each frame, to tell the one that failed from those before it."""
    state = State()
    for event in log:
        if not isinstance(event, events.Received) or not event.frames:
            before, state = state, reduce(state, event)
            yield Moment(before, event, state)
            continue
        for frame in event.frames:
            alone = evolve(event, frames=(frame,))
            before, state = state, receive(state, (alone,))
            yield Moment(before, alone, state)


def _heard(exchange: Exchange, moment: Moment, frames: Iterable[str]) -> None:
    before, after = moment.before, moment.after
    exchange.frames += frames
    exchange.unfinished = after.draft is not None
    if after.conversation.responses > before.conversation.responses:
        exchange.remembered = after.history, after.conversation.results_from
    elif before.warming_up and not after.draft:
        exchange.remembered = before.history, len(before.history)


def _leave_out(found: list[Exchange]) -> None:
    """Forgets the last attempt. One that the client will steer again must be played, and fail."""
    if isinstance(found[-1].sending.event, events.SteerSent):
        found[-1].frames.append(START_OVER)
        found[-1].unfinished = False
    else:
        found.pop()


def _failed(found: list[Exchange], moment: Moment, failure: Failure) -> None:
    if not moment.before.draft:
        found.append(Exchange(moment))
    if moment.remedy and not moment.mended:
        _leave_out(found)
        return
    exchange = found[-1]
    exchange.unfinished = False
    if moment.mended:
        exchange.frames.append(error_frame(failure, retry=None))
    elif failure.kind == "retries":
        cause = evolve(failure, message=failure.message.partition(": ")[2])
        exchange.frames.append(error_frame(cause, retry=True))
    elif moment.after.connection.retry_at is not None:
        exchange.frames.append(error_frame(failure, retry=True))
    elif failure.kind == "connection":
        exchange.close = failure.close or Close(reason=failure.message, cause="network")
    else:
        exchange.frames.append(error_frame(failure, retry=False))

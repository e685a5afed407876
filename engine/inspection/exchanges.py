"""A log as the provider's part in it: for each request, what to answer when it is played again.

Failures keep their effect on the turn but not their cost: one that was retried comes back as an
error that asks for no wait. Those that only concerned the link, such as a lost parent or a refused
socket, are left out, because the replay has another link. So are refusals of our own defaults:
the replay waives none, and is compared with a request that waives none.
"""

from collections.abc import Iterable

from attrs import Factory, define, evolve

from turnfold.engine import events
from turnfold.engine.close import Close
from turnfold.engine.dialects import dialect_named
from turnfold.engine.errors import UsageError
from turnfold.engine.events import Event
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump, parse, sendable
from turnfold.engine.inspection.moments import Moment, moments
from turnfold.engine.policy import requests
from turnfold.engine.policy.recovery import waivers
from turnfold.engine.policy.recovery.remedies import remedy_for
from turnfold.engine.results import Failure
from turnfold.engine.state import State

_OF_THE_LINK = ("type", "stream", "previous_response_id")


@define
class Allowances:
    """Where another revision's history may differ from today's through no act of the caller."""

    model_items: set[str] = Factory(set)
    """What it made of the recorded frames."""
    withdrawals: list[tuple[list[Item], list[Item]]] = Factory(list)
    """What it took out of the history on a mere suspicion, with what it put there."""


@define
class Exchange:
    """What the client sent, and what came of it."""

    sending: Moment
    """Its event is a request or a steer, or else a failure that came before any request."""
    allowances: Allowances
    frames: list[str] = Factory(list)
    close: Close | None = None
    """How the link ends after the frames, if it does."""
    unfinished: bool = True
    """Whether the client moved next, by steering or cancelling, with the response in flight."""
    chained: Moment | None = None
    """The end of its response, if a later request may leave out what the server has from it."""

    def expected(self) -> Item | None:
        """Returns the request, with today's default fields, as `comparable` gives it.

        `None` stands for any request.
        """
        state, event = self.sending.before, self.sending.event
        if isinstance(event, events.SteerSent):
            return comparable(self.sending.sent(), None)
        if not isinstance(event, events.RequestSent):
            return None
        return whole_request(state, event)

    def as_recorded(self, actual: Item, expected: Item) -> Item:
        """Returns a request with its history as the recording's revision would have had it."""
        dialect = dialect_named(self.sending.before.settings.dialect)
        name = dialect.history_field
        if name not in actual or name not in expected:
            return actual
        if self.sending.before.format1:  # which carried nothing over from a response
            actual = {key: actual[key] for key in actual if key not in dialect.carried_fields}
            actual |= {key: expected[key] for key in dialect.carried_fields if key in expected}
        items = list(actual[name])
        for removed, added in self.allowances.withdrawals:
            starts = (n for n in range(len(items)) if items[n : n + len(removed)] == removed)
            for start in starts:
                if expected[name][start : start + len(removed)] != removed:
                    items[start : start + len(removed)] = added
                    break
        if model_items := self.allowances.model_items:
            for position, (item, recorded) in enumerate(zip(items, expected[name], strict=False)):
                if (
                    item != recorded
                    and dialect.from_model(item)
                    and sendable(recorded) in model_items
                ):
                    items[position] = recorded
        return actual | {name: items}


def whole_request(state: State, event: events.RequestSent) -> Item:
    """Returns a request with all its history and today's default fields, as `comparable` does."""
    fields_of = requests.summary_fields if event.summary else requests.request_fields
    fields = fields_of(state, state.settings.route)
    whole = evolve(event, start=0, parent=None)
    return comparable(requests.request_text(state, fields, whole), None)


def comparable(request: str, chained: Moment | None) -> Item:
    """Returns a request as the model sees it, whichever link it took and whatever it chained on."""
    body: Item = parse(request, max_depth=1000)
    if body.get("type") == "response.steer":
        return {"steer": body["input"]}
    if body.get("previous_response_id") and chained:
        event, history = chained.event, chained.before.history
        assert isinstance(event, events.ResponseAccepted)
        body["input"] = [*(() if event.replaces_history else history), *event.items, *body["input"]]
    return {name: value for name, value in body.items() if name not in _OF_THE_LINK}


def exchanges(log: Iterable[Event]) -> list[Exchange]:
    """Returns the exchanges of a whole log, in order."""
    found: list[Exchange] = []
    allowances, own_revision = Allowances(), True
    for moment in moments(log):
        before, after = moment.before, moment.after
        match event := moment.event:
            case events.RequestSent() | events.SteerSent():
                found.append(Exchange(moment, allowances))
            case events.Received() if found and before.connection.hears(event.attempt):
                if before.draft or before.conversation.steered:
                    found[-1].frames += event.frames
            case (
                events.SteerAnswered()
                | events.HungUp(reason="steer_in_doubt")
                | events.Summarised()
            ):
                found[-1].unfinished = after.draft is not None
            case events.ResponseAccepted():
                found[-1].unfinished = after.draft is not None or after.turn.stopping
                found[-1].chained = moment
                allowances.model_items.update(() if own_revision else map(sendable, event.items))
            case events.ProbeAnswered():
                _probed(found[-1], moment, event)
            case events.AttemptFailed() if before.draft:
                _failed(found, moment, event)
            case events.AttemptFailed() if before.turn.status == "running" or before.warming_up:
                found.append(Exchange(moment, allowances))
                _failed(found, moment, event)
            case events.HistoryRewritten(reason="rejected"):
                pairs = enumerate(zip(before.history, after.history, strict=False))
                kept = next((n for n, (old, new) in pairs if old != new), len(after.history))
                if removed := before.history[kept:]:
                    allowances.withdrawals.append((removed, after.history[kept:]))
            case events.Started() | events.Resumed() | events.Forked():
                own_revision = event.revision == events.REVISION
                if before.draft:  # the writer died, which a replay has no need to do
                    _leave_out(found)
            case events.Pruned():
                raise UsageError("this session was pruned, so it has no frames left to play again")
    return found


def error_frame(failure: Failure, *, retry: bool | None) -> str:
    """Makes an error that every dialect reads, to be retried at once, never, or by its kind."""
    hints = {} if retry is None else {"x-should-retry": dump(retry)}
    error = {
        name: getattr(failure, name) for name in ("message", "type", "code", "param", "status")
    }
    error["retry_after"] = 0 if retry else failure.retry_after
    error["turnfold_final"] = failure.final
    return dump({"type": "error", "error": {**error, "headers": hints}})


START_OVER = error_frame(Failure("the recording was interrupted here"), retry=True)
"""The frame that has the client send its request again."""


def _leave_out(found: list[Exchange]) -> None:
    """Forgets the last attempt. One that the client will steer again must be played, and fail."""
    if isinstance(found[-1].sending.event, events.SteerSent):
        found[-1].frames.append(START_OVER)
        found[-1].unfinished = False
    else:
        found.pop()


def _drop_failing_frame(exchange: Exchange, moment: Moment) -> None:
    if inbound := moment.before.inbound:
        del exchange.frames[-len(inbound.unread) - 1 :]


def _probed(exchange: Exchange, moment: Moment, event: events.ProbeAnswered) -> None:
    exchange.unfinished, search = False, moment.after.turn.search
    if not event.accepted and search and search.failure:
        _drop_failing_frame(exchange, moment)
        exchange.frames.append(error_frame(search.failure, retry=None))


def _failed(found: list[Exchange], moment: Moment, event: events.AttemptFailed) -> None:
    exchange, remedy = found[-1], event.remedy
    _drop_failing_frame(exchange, moment)
    mended = moment.after.history != moment.before.history and event.history is not None
    if (
        remedy
        not in (None, "back_off", "give_up", "search", "compact", "skip_summary", "fail_over")
        and not mended
    ):
        _leave_out(found)
        return
    exchange.unfinished = False
    failure = evolve(event.failure, final=remedy == "give_up")  # so that the replay seeks no cause
    if waivers.named_by(moment.before, failure):  # by coincidence, as the recording found out
        failure = evolve(failure, param=dialect_named(moment.before.settings.dialect).history_field)
    if failure.kind == "retries":
        cause = evolve(failure, message=failure.message.partition(": ")[2])
        exchange.frames.append(error_frame(cause, retry=True))
    elif remedy == "back_off" or (remedy == "fail_over" and remedy_for(failure) == "back_off"):
        hinted = (
            remedy == "fail_over" and failure.retry_after
        )  # a long wait may have been the cause
        exchange.frames.append(error_frame(failure, retry=None if hinted else True))
    elif failure.kind == "connection":
        exchange.close = failure.close or Close(reason=failure.message, cause="network")
    else:
        exchange.frames.append(error_frame(failure, retry=None if mended else False))

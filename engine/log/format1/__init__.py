"""Reads log format 1, which recorded facts and intents but no conclusions.

This package is a frozen copy of how that release judged frames, errors and histories. After each
event of format 1 it draws the conclusions that the release drew, and applies them under the same
event number. So nothing on disk is rewritten: a writer appends `Resumed`, and format 2 begins.

Never fix anything here, for that would change what happened in old logs. It shares with the rest
of the engine only the transitions, the pairing algorithm, and how a dialect spells a result.
"""

from attrs import evolve

from turnfold.engine import events
from turnfold.engine.events import Event
from turnfold.engine.history.edits import edited
from turnfold.engine.log.format1 import conclusions, remedies
from turnfold.engine.log.format1.errors import close_details
from turnfold.engine.results import Failure
from turnfold.engine.state import Format1Marks, State
from turnfold.engine.transitions.table import Step, apply
from turnfold.engine.updates import Update

_TIMEOUTS = {
    "connect_timeout": "the connection did not open within connect_timeout",
    "idle_timeout": "the server sent no event within idle_timeout",
    "warm_up_timeout": "the server did not finish the warm-up within warm_up_timeout",
}


def steps(state: State, event: Event) -> list[Step]:
    """Applies an event of format 1 together with the conclusions that it implies."""
    fold = _Fold(state, event)
    turn, connection = state.turn, state.connection
    match event:
        case events.InputAdded() if turn.status not in ("running", "paused"):
            if turn.failure and remedies.blames_input(turn.failure):
                fold.conclude(conclusions.withdrawal(state, fold.marks))
            fold.apply(event)
            if turn.response and turn.response.status == "continued":
                fold.conclude(conclusions.repair(fold.state))
        case events.HungUp(reason=reason) if reason in _TIMEOUTS and connection.live:
            failure = Failure(_TIMEOUTS[reason], "connection")
            fold.conclude(
                evolve(remedies.conclude(evolve(state, at=event.at), failure), hang_up=reason)
            )
            hung_up = evolve(fold.state, connection=fold.state.connection.hung_up())
            fold.steps.append((event, hung_up, []))
        case events.Imported():
            fold.apply(conclusions.with_calls(state, event))
        case events.RequestSent():
            fold.apply(conclusions.with_fields(state, event))
        case events.SteerSent() if state.draft:
            fold.apply(evolve(event, response=event.response or state.draft.id))
        case events.Pruned(accepted=accepted) if accepted:
            fold.apply(event)
            fold.conclude(accepted)
        case _:
            fold.apply(event)
            while conclusion := _next_conclusion(fold.state):
                fold.conclude(conclusion)
    return fold.steps


def applies(state: State, event: Event) -> bool:
    """Says whether `event` belongs to a stretch of the log that is in format 1."""
    return event.format == 1 if isinstance(event, events.Opening) else state.format1 is not None


def _next_conclusion(state: State) -> Event | None:
    connection = state.connection
    if not (connection.ended and connection.last_close):
        return conclusions.of_frames(state) or conclusions.of_results(state)
    failure = close_details(connection.last_close, state.at)
    if connection.route == "http" and connection.last_close.code == 1000 and state.draft:
        failure = evolve(failure, message="the HTTP response ended before the API's final event")
    if state.draft or connection.status == "connecting":
        return remedies.conclude(state, failure)
    if remedies.remedy_for(failure) == "give_up":
        return events.AttemptFailed(failure, "give_up")
    return events.HungUp(connection.attempt, "closed")


class _Fold:
    """Collects the steps of one event, and keeps the marks that `withdrawal` goes by."""

    def __init__(self, state: State, event: Event) -> None:
        self.state = state
        self.marks = state.format1 or Format1Marks()
        self.steps: list[Step] = []
        self._event = event

    def conclude(self, conclusion: Event) -> None:
        self.apply(evolve(conclusion, seq=self._event.seq, at=self._event.at))

    def apply(self, event: Event) -> None:
        deltas: list[Update] = []
        self.marks = _moved(self.marks, self.state, event)
        self.state = apply(self.state, event, conclusions.READERS.__getitem__, deltas)
        if self.state.format1 is not self.marks:
            self.state = evolve(self.state, format1=self.marks)
        self.steps.append((event, self.state, deltas))


def _moved(marks: Format1Marks, before: State, event: Event) -> Format1Marks:
    history = before.history
    match event:
        case events.ResponseAccepted() if not before.warming_up:
            length = len(event.items) + (0 if event.replaces_history else len(history))
            return Format1Marks(length, length)
        case events.Imported(items) | events.Compacted(items):
            return evolve(marks, results_from=len(items), input_from=len(items))
        case events.ResultsAdded(edit):
            length = len(edited(history, edit))
            results_from = length if before.conversation.needs_repair else marks.results_from
            return evolve(marks, results_from=results_from, input_from=length)
        case events.HistoryRewritten(edit, "rejected"):
            length = len(edited(history, edit))
            return evolve(marks, input_from=length, rejections=marks.rejections + 1)
        case events.HistoryRewritten(history=edit) | events.AttemptFailed(history=tuple(edit)):
            shift = len(edited(history, edit)) - len(history)
            starts = (max(start + shift, 0) for start in (marks.results_from, marks.input_from))
            return Format1Marks(next(starts), next(starts), marks.rejections)
    return marks

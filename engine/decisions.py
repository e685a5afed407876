"""Decides what to do next, from the state alone."""

from collections.abc import Callable, Sequence

from turnfold.engine import pairing
from turnfold.engine.commands import Action, Command, Dial, HangUp, Record, Wake
from turnfold.engine.events import (
    Dialing,
    HangUpReason,
    HistoryRewritten,
    HungUp,
    SearchEnded,
    TurnEnded,
)
from turnfold.engine.history.edits import edit_between
from turnfold.engine.policy import (
    calls,
    embedded,
    questions,
    requests,
    responses,
    spending,
    stopping,
)
from turnfold.engine.policy.context import compaction
from turnfold.engine.policy.recovery import attempts, failover, search
from turnfold.engine.results import Failure
from turnfold.engine.settings import Route
from turnfold.engine.state import State
from turnfold.engine.state.connection import ConnectionState

# An HTTP body ends just after its last event. Waiting for that lets the connection be reused.
_HTTP_LINGER = 0.25
# The answer to a steer that crossed a response's end is on its way. Some proxies never give one.
_STEER_GRACE = 0.5


def decide(state: State) -> Sequence[Command]:
    """Returns the commands that are due. Reduce their intents and ask again.

    The answer is final once it is a `Wake` or nothing.
    """
    connection = state.connection
    if state.turn.stopping:
        return stopping.next_actions(state)
    if action := responses.conclude_frames(state):
        return (action,)
    if connection.ended:
        return (attempts.after_close(state),)
    if state.conversation.foreign:
        return (Record(failover.translation(state)),)
    if state.settings.embedded:
        if action := embedded.next_action(state):
            return (action,)
    elif results := calls.conclude_results(state):
        return (Record(results),)
    if connection.unwanted:
        return (hang_up(connection, connection.unwanted),)
    due, reason = _link_deadline(state)
    if due is not None and state.at >= due:
        return (attempts.after_timeout(state, reason),)

    if not state.settings.embedded and (action := calls.next_action(state)):
        return (action,)
    step = _next_step(state)
    if step is not None and not isinstance(step, Wake):
        return (step,)

    times = [due, step.at if step else None]
    if state.turn.status == "running":
        times += [
            calls.deadline(call, state.settings) for call in state.conversation.calls.executing
        ]
    soonest = min(filter(None, times), default=None)
    return () if soonest is None else (Wake(soonest),)


def hang_up(connection: ConnectionState, reason: HangUpReason) -> HangUp:
    """Returns the command that drops the current link."""
    return HangUp(HungUp(connection.attempt, reason))


def dial(
    connection: ConnectionState, route: Route, now: float, target: int = 0
) -> Dial | Wake | None:
    """Returns the next attempt, the wait before it, or nothing if none may follow."""
    if connection.live or connection.status == "closed":
        return None
    if connection.retry_at is not None and now < connection.retry_at:
        return Wake(connection.retry_at)
    return Dial(Dialing(connection.attempt + 1, route, target))


def _link_deadline(state: State) -> tuple[float | None, HangUpReason]:
    """Returns the time at which the link is given up, and the reason."""
    connection, settings, draft = state.connection, state.settings, state.draft
    reason: HangUpReason
    if draft and draft.purpose == "warm_up":
        since, limit, reason = draft.heard_at, settings.warm_up_timeout, "warm_up_timeout"
    elif draft and draft.purpose == "successor" and not draft.id and _steer_unanswered(state):
        since, limit, reason = draft.heard_at, _STEER_GRACE, "steer_in_doubt"
    elif draft:
        since, limit, reason = draft.heard_at, settings.idle_timeout, "idle_timeout"
        longest = settings.response_timeout
        if longest and (limit is None or draft.began_at + longest < since + limit):
            since, limit, reason = draft.began_at, longest, "response_timeout"
    elif connection.status == "connecting":
        since, limit, reason = connection.since, settings.connect_timeout, "connect_timeout"
    else:
        lingers = connection.spent and connection.live
        since, limit, reason = connection.since, _HTTP_LINGER if lingers else None, "response_over"
    return None if limit is None else since + limit, reason


def _steer_unanswered(state: State) -> bool:
    return any(entry.stage == "steer_sent" for entry in state.conversation.inbox)


def _next_step(state: State) -> Command | None:
    conversation, turn = state.conversation, state.turn
    if state.draft:
        return requests.steer_request(state, state.draft) if conversation.inbox else None
    if turn.status != "running":
        if not conversation.warm_up_wanted:
            return None
        return _toward_request(state, lambda: requests.request(state, warm_up=True))
    if calls.is_busy(state):
        return None
    if turn.search:
        step = search.next_step(state, turn.search)
        if isinstance(step, SearchEnded):
            return Record(step)
        return _toward_request(state, lambda: requests.request(state, probe=step))
    if turn.question and not turn.question.answered:
        return None
    if ending := _ending(state):
        return (ending.status == "completed" and questions.about_reply(state)) or Record(ending)
    if conversation.needs_repair:
        repaired = pairing.repair(state.history, state.settings.dialect).messages
        return Record(HistoryRewritten(edit_between(state.history, repaired), "repaired"))
    return _toward_step(state)


def _toward_step(state: State) -> Action | Wake | None:
    """Returns the step's request, or what is due first: the host's hook, a return, a compaction."""
    if hook := questions.about_step(state):
        return hook
    if back := failover.going_back(state):
        return Record(back)
    match compaction.next_step(state):
        case Failure() as failure:
            return Record(TurnEnded("failed", failure))
        case HistoryRewritten() as shortened:
            return Record(shortened)
        case compaction.SummaryPlan(history) if "skip_summary" not in state.turn.tried:
            return _toward_request(state, lambda: requests.request(state, summary=history))
    return _toward_request(state, lambda: requests.request(state))


def _ending(state: State) -> TurnEnded | None:
    turn, limit = state.turn, state.settings.max_steps
    if not turn.reply_due and not state.conversation.calls:
        cut_short = turn.response is not None and turn.response.status == "incomplete"
        return TurnEnded("incomplete" if cut_short else "completed")
    if turn.failure:
        return TurnEnded("failed")
    if state.conversation.calls:
        return TurnEnded("paused")
    if failure := spending.overspent(state):
        return TurnEnded("failed", failure)
    return TurnEnded("failed") if limit is not None and turn.steps >= limit else None


def _toward_request(state: State, request: Callable[[], Action]) -> Action | Wake | None:
    """Returns the request, or else the dial or hang-up that has to come before it."""
    connection, conversation = state.connection, state.conversation
    if connection.status != "open":
        return dial(
            connection,
            "websocket" if conversation.warm_up_wanted else _route(state),
            state.at,
            state.target,
        )
    if connection.spent:
        return None
    rotate_after = state.settings.rotate_after
    # A link that opened at this very moment is never too old, however small the limit.
    if rotate_after is not None and state.at > connection.since + rotate_after:
        return hang_up(connection, "rotation")
    for entry in conversation.inbox:
        # The server adds a steer to the next request on its chain. Be sure of both, or start over.
        if entry.stage == "steer_sent" or (entry.with_server and not conversation.chain):
            return hang_up(connection, "steer_in_doubt")
    return request()


def _route(state: State) -> Route:
    fallback = state.connection.fallback
    too_large = fallback.from_size is not None and state.history.size >= fallback.from_size
    return "http" if too_large or state.at < fallback.until else state.settings.route

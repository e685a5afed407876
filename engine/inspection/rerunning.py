"""Finds where other settings would have made a recorded session act otherwise.

A session is a function of its facts and its settings. The log has the facts: input, approvals,
frames, results, crashes and the time of each. So it is folded as it stands, and wherever the engine
had something to decide, it is asked twice: with the recorded settings, and with today's. Both
answers come from this release, so a difference between them is never ours.
"""

from collections.abc import Callable, Iterable, Iterator

from attrs import asdict, evolve, fields_dict, filters, frozen

from turnfold.engine import events
from turnfold.engine.commands import Wake
from turnfold.engine.decisions import decide
from turnfold.engine.errors import UsageError
from turnfold.engine.events import Event, RequestSent
from turnfold.engine.history.items import Item
from turnfold.engine.inspection.exchanges import whole_request
from turnfold.engine.inspection.moments import Moment
from turnfold.engine.policy.calls import gate_for
from turnfold.engine.policy.requests import request_fields
from turnfold.engine.settings import Settings
from turnfold.engine.state import State
from turnfold.engine.transitions.turns import STEP_LIMIT

REQUEST = "the request"
"""The subject of a difference between two whole requests."""

# What an intent says of bookkeeping, of timing or of a request, which is compared by itself.
_INCIDENTAL = filters.exclude("seq", "at", "digest", "fields", "changed", "retry_at", "back_at")


@frozen
class Difference:
    """Something that the recorded session did, beside what today's would do in its place."""

    subject: str
    recorded: Item
    today: Item


def opening_settings(log: Iterable[Event]) -> Settings:
    """Returns the settings given by the writer who first ran a turn, before any `configure`."""
    latest = opening = previous = None
    for event in log:
        if isinstance(event, events.Configured):
            latest = event.settings
        if isinstance(event, events.Opening) or isinstance(previous, events.Opening):
            opening = latest
        if isinstance(event, events.Dialing):
            break
        previous = event
    if (found := opening or latest) is None:
        raise UsageError("this is not a session's whole log: pass replay.read_log(store, session)")
    return found


def reconfigured(opening: Settings, today: Settings) -> Callable[[Settings], Settings]:
    """Returns a function that repeats, on `today`, what the recording changed since `opening`."""

    def carried_over(later: Settings) -> Settings:
        settings = _merged(opening, today, later)
        if later.tools != opening.tools:
            tools = (
                today.tool(tool.name) if tool == opening.tool(tool.name) else tool
                for tool in later.tools
            )
            settings = evolve(settings, tools=tuple(filter(None, tools)))
        changed = {k: v for k, v in later.fields.items() if v != opening.fields.get(k)}
        dropped = opening.fields.keys() - later.fields.keys()
        kept = {k: v for k, v in today.fields.items() if k not in dropped}
        return evolve(settings, fields=kept | changed)

    return carried_over


def differences(moment: Moment, today: Callable[[Settings], Settings]) -> Iterator[Difference]:
    """Yields what would have gone otherwise at this moment. `today` replaces recorded settings."""
    then, event = moment.before, moment.event
    if not isinstance(event, events.Intent):
        return
    home = today(then.failover.home if then.failover else then.settings)
    if then.target > len(home.fallbacks):
        yield Difference("the provider", {"fallback": then.settings.model}, {})
        return
    now = evolve(then, settings=home.for_target(then.target))
    if now.settings == then.settings:
        return
    if now.settings.dialect != then.settings.dialect:
        yield Difference("the API", *({"dialect": s.settings.dialect} for s in (then, now)))
        return
    if isinstance(event, events.ResponseAccepted):
        subject, recorded, new = "what a call waits for", _gates(then, event), _gates(now, event)
    else:
        subject, recorded, new = "the next step", _next_step(then), _next_step(now)
    # A changed request comes first, since it explains a changed step better than that does.
    sends = isinstance(event, (events.Dialing, RequestSent))
    if (sends or recorded != new) and _fields(then) != _fields(now):
        sent = event if isinstance(event, RequestSent) else RequestSent(0, 0, 0, None, "")
        yield Difference(REQUEST, whole_request(then, sent), whole_request(now, sent))
    if recorded != new:
        yield Difference(subject, recorded, new)


def _merged(opening: Settings, today: Settings, later: Settings) -> Settings:
    names = (n for n in fields_dict(Settings) if getattr(later, n) != getattr(opening, n))
    return evolve(today, **{name: getattr(later, name) for name in names})


def _fields(state: State) -> Item:
    return request_fields(state, state.settings.route)


def _gates(state: State, event: events.ResponseAccepted) -> Item:
    return {call.request.name: gate_for(call.request, state.settings) for call in event.calls}


def _next_step(state: State) -> Item:
    intents = (command.intent for command in decide(state) if not isinstance(command, Wake))
    return {type(intent).__name__: _described(intent, state) for intent in intents}


def _described(intent: Event, state: State) -> Item:
    details = asdict(intent, filter=_INCIDENTAL)
    if isinstance(intent, events.TurnEnded) and intent.status == "failed":
        # Only its kind, since the message quotes a limit, and both limits may have been passed.
        details["failure"] = (intent.failure or state.turn.failure or STEP_LIMIT).kind
    elif isinstance(intent, events.AttemptFailed):
        details["failure"] = intent.failure.kind
    return {name: value for name, value in details.items() if value not in (None, (), [])}

"""Why the engine decided as it did, in words."""

from turnfold.engine.events import (
    AttemptFailed,
    CloseReason,
    Dialing,
    Ending,
    HangUpReason,
    Remedy,
    RequestSent,
)
from turnfold.engine.policy.recovery.attempts import TIMEOUTS
from turnfold.engine.state import Call, State

FOR_HANGING_UP: dict[HangUpReason, str] = {
    **TIMEOUTS,
    "failure": "a connection is not trusted after an error",
    "rotation": "it is older than rotate_after",
    "cancelled": "only closing it stops a response",
    "history_changed": "the response in flight was built on the old history",
    "steer_in_doubt": "the server may or may not hold a steer",
    "response_over": "its one response is over",
    "probe_over": "the probe has its answer",
    "target_changed": "another provider takes over",
    "closed": "the other side has closed it",
    "stopped": "the session is closing",
}

FOR_A_PLACEHOLDER: dict[CloseReason, str] = {
    "not_run": "the turn was interrupted before it ran",
    "cut_short": "the response was cut short inside it",
    "no_such_tool": "there is no tool of that name",
    "unknown": "it may have run already, and is not run twice",
    "timeout": "it passed its timeout",
    "crashed": "its process has died too often while it ran",
}

_FOR_ENDING: dict[Ending, str] = {
    "completed": "the model replied, and no call is open",
    "incomplete": "the model stopped early",
    "paused": "only the host can answer the open calls",
    "stopped": "the host ended it for good",
}

_REMEDIES: dict[Remedy, str] = {
    "resend": "the whole history goes again at once",
    "rotate": "a new socket is taken at once",
    "refresh_key": "a fresh key is tried",
    "drop_reasoning": "the request goes again without reasoning",
    "repair": "the request goes again after repair",
    "use_http": "HTTP stands in for the socket",
    "compact": "the history is made shorter",
    "skip_summary": "the step goes on without a summary",
    "search": "probes will find what the provider rejects",
}


def for_dialing(state: State, event: Dialing) -> str:
    """Says why a connection was opened, and by that route."""
    if event.route != state.settings.route:
        return _REMEDIES["use_http"]
    if state.connection.retry_at is not None:
        return f"the wait before retry {state.connection.retries} is over"
    purpose = "a warm-up" if state.warming_up else "a request"
    return f"{purpose} is due, and no connection is open"


def for_sending(state: State, event: RequestSent) -> str:
    """Says why a request holds the items that it does."""
    if event.summary:
        return "the context window is nearly full"
    if event.probe:
        return "it leaves something out, to learn whether that is what the provider rejects"
    if event.parent:
        return f"this socket remembers the rest as {event.parent}"
    if state.connection.route == "http":
        return "each HTTP request stands alone"
    return "this socket holds nothing to build on"


def for_running(call: Call) -> str:
    """Says why a tool may run."""
    if call.status == "unknown":
        return "its outcome was unknown, and it is idempotent"
    if call.check == "waived":
        return "its arguments need no approval"
    return "the host approved it" if call.approved else "the model called it in a finished response"


def for_ending(after: State, status: Ending) -> str:
    """Says why a turn is over."""
    return _FOR_ENDING.get(status) or str(after.turn.failure)


def after_failure(after: State, event: AttemptFailed) -> str:
    """Returns what the engine chose to do about a failure."""
    if event.retry_at is not None:
        budget, wait = after.settings.retry.max_retries, event.retry_at - event.at
        return f"retry {after.connection.retries} of {budget} follows in {wait:.2f} s"
    if event.waived:
        return f"requests to this URL and model do without {event.waived} from here on"
    if event.target is not None:
        return f"{after.settings.model} takes over"
    if event.remedy in _REMEDIES:
        return _REMEDIES[event.remedy]
    return "no retry follows" if after.turn.failure else "no turn was waiting for it"

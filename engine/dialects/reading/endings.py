"""What the word that ends a response means. Only a listed good one completes it.

Gateways pass on the words of whichever API stands behind them, so all dialects share these lists.
"""

from typing import Literal

from turnfold.engine.dialects.reading.signals import Errored
from turnfold.engine.results import Response

_GOOD = frozenset(
    {"completed", "complete", "end", "end_turn", "eos", "eos_token", "stop", "stop_sequence"}
    | {"function_call", "tool_call", "tool_calls", "tool_use"}
)
# The model was doing well until it was stopped, so the calls that it had finished are sound.
_EARLY_STOPS = frozenset(
    {"length", "max_output_tokens", "max_tokens", "model_context_window_exceeded", "model_length"}
    | {"steered"}
)
_FAILURES = frozenset(
    {"abort", "aborted", "canceled", "cancelled", "error", "failed", "insufficient_system_resource"}
    | {"malformed_function_call", "network_error", "server_error", "server_timeout", "timeout"}
)


def outcome(ending: str | None) -> tuple[Literal["completed", "incomplete"], str | None]:
    """Returns the status and the reason of a response that ended with this word, or with none."""
    return ("incomplete", ending) if ending and ending.lower() not in _GOOD else ("completed", None)


def failure_in(ending: object, error: object = None) -> Errored | None:
    """Returns the failure that an ending stands for, if any, with the error that came beside it."""
    if not (isinstance(ending, str) and ending.lower() in _FAILURES):
        return None
    return Errored({"message": f"the server broke off the response: {ending}", "error": error})


def allows_calls(response: Response) -> bool:
    """Says whether any call of a response may run. None does after a refusal or an unknown end."""
    if response.reason is None:
        return response.status != "incomplete"
    return response.reason.lower() in _EARLY_STOPS

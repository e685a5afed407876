"""Estimates how many tokens a request takes, and how many it may."""

import math
import re
from collections.abc import Iterable

from turnfold.engine.history.items import weight_of
from turnfold.engine.history.jsontext import dump
from turnfold.engine.results import Failure
from turnfold.engine.state import State

CHARACTERS_PER_TOKEN = 4

_SMALLEST_WINDOW = 500
_OUTPUT_LIMIT = re.compile(r"max_(\w+_)?tokens")
_IN_TOKENS = re.compile("token|context|n_ctx|prompt", re.IGNORECASE)  # not in bytes or items
_LIMIT = re.compile(
    r"(?:maximum|limit|context|n_ctx)\D{0,40}?(\d[\d,]{2,11})|(\d[\d,]{2,11})(?: tokens)? maximum",
    re.IGNORECASE,
)


def tokens_in(texts: Iterable[str]) -> int:
    """Estimates the tokens of items, which are JSON texts."""
    return weight_of(texts) // CHARACTERS_PER_TOKEN


def history_size(state: State) -> int:
    """Estimates the tokens of the whole history, without reading it."""
    return state.history.weight // CHARACTERS_PER_TOKEN


def overhead(state: State) -> int:
    """Estimates the tokens of the instructions, the tools and the output schema."""
    return len(dump(state.settings.held)) // CHARACTERS_PER_TOKEN


def window(state: State) -> int | None:
    """Returns the context window: the one that was given, unless an overflow showed a smaller."""
    return min(
        filter(None, (state.settings.context_window, state.conversation.window)), default=None
    )


def is_far_below(state: State, tokens: float) -> bool:
    """Says, at no cost, whether the next request is sure to take fewer tokens than these."""
    counted, _ = state.conversation.measured or (0, 0)
    return bool(counted) and counted + history_size(state) < tokens


def request_size(state: State) -> int:
    """Estimates the next request's tokens, by its length or the provider's last count if higher."""
    texts, (counted, length) = state.history.texts, state.conversation.measured or (0, 0)
    by_count = counted + tokens_in(texts.since(length)) if counted else 0
    return max(overhead(state) + history_size(state), by_count)


def window_shown_by(state: State, overflow: Failure) -> int | None:
    """Returns the most that the window can be: the error may say, and the request was too large.

    It is `None` if the history cannot be the cause: no window is so small, or the caller's own
    limit on output fills it.
    """
    found = _LIMIT.findall(overflow.message) if _IN_TOKENS.search(overflow.message) else []
    numbers = (int((a or b).replace(",", "")) for a, b in found)
    stated = min((tokens for tokens in numbers if tokens >= _SMALLEST_WINDOW), default=math.inf)
    fields = state.settings.fields
    limits = (value for name, value in fields.items() if _OUTPUT_LIMIT.fullmatch(name))
    if any(isinstance(limit, int) and limit >= 0.9 * stated for limit in limits):
        return None
    shown = int(min(request_size(state), stated, window(state) or math.inf))
    return shown if shown >= _SMALLEST_WINDOW else None

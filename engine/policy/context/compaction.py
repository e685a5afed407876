"""Decides when and how a history is made shorter.

Once a request would take most of the window, the cheap step comes first: old results are cut to
their ends. If that does not leave half the window free, the model summarises the older part.
The instructions, the user's own words and the recent steps stay. Either way much room is gained at
once, so the prefix that a provider caches changes seldom.

A history that is far too long, as an imported one can be, is summarised a windowful at a time.
"""

from collections.abc import Sequence
from itertools import accumulate, takewhile

from attrs import evolve, frozen

from turnfold.engine.dialects import Dialect, dialect_named
from turnfold.engine.dialects.pieces import value_at
from turnfold.engine.events import AttemptFailed, HistoryRewritten, Summarised
from turnfold.engine.history.edits import Edit, edit_between
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump, sendable
from turnfold.engine.pairing.trimming import step_starts
from turnfold.engine.policy.context import sizes
from turnfold.engine.policy.context.cutting import cut_to_fit, fair_share, room_for_results
from turnfold.engine.policy.recovery.remedies import is_overflow
from turnfold.engine.results import Failure, Response
from turnfold.engine.state import State

SUMMARY = "Summary of the conversation so far:\n\n"

_ASK = (
    "The conversation above is about to be replaced by your summary of it. Summarise it for "
    "yourself, in at most {} words: the task, what has been done and found, decisions, exact names "
    "and values that you will need, and what remains to do. Call no tool, and write nothing else."
)
_NO_SUMMARY = "(None could be made. The earlier steps were removed to fit the context window.)"

_FULL = 0.8  # of the window
# Shares of the room that the instructions and tools leave
_DEEP_ENOUGH, _RECENT, _USERS_WORDS, _SUMMARY, _SUMMARISED = 0.5, 0.2, 0.1, 0.1, 0.8
_ROUNDS = 10  # of overflowing and compacting, for one request
_OLD_RESULT = 300  # characters


@frozen
class SummaryPlan:
    """What the model is asked to summarise, and what stays before and after its summary."""

    request: Edit
    before: list[Item]
    after: list[Item]
    longest: int
    """The characters that the summary may take."""


def next_step(state: State) -> HistoryRewritten | SummaryPlan | Failure | None:
    """Returns what must come before the next request, or why that request cannot be made."""
    window = sizes.window(state) if state.settings.auto_compact else None
    if window is None or sizes.is_far_below(state, _FULL * window):
        return None
    if (size := sizes.request_size(state)) < _FULL * window:
        return None
    overhead, texts = sizes.overhead(state), state.history.texts
    prompt = overhead + sizes.tokens_in(texts.since(state.conversation.input_from))
    if prompt > 1.25 * window:  # a margin, since this is an estimate
        return _too_long(f"about {prompt:,} tokens, and the context window has {window:,}")
    # Where the provider counts more tokens than we estimate, the window holds less than it seems.
    window = window * (overhead + sizes.history_size(state)) // size
    if (room := window - overhead) <= 0:
        return None

    dialect, items = dialect_named(state.settings.dialect), list(state.history)
    end = min(state.conversation.input_from, len(items))
    starts = step_starts(items, dialect.pairing)
    recent = _recent_start(items, starts, end, _RECENT * room)
    short = _shortened(state, dialect, recent, end, room_for_results(state, window))
    short_size = sizes.tokens_in(map(sendable, short))
    plan = None
    if short_size > _DEEP_ENOUGH * room:
        plan = _plan(state, dialect, short, [n for n in starts if n <= recent], room)
    if plan is None and sizes.history_size(state) - short_size > room / 20:
        return HistoryRewritten(edit_between(state.history, short), "shortened")
    return plan


def after_rejection(state: State, failure: Failure) -> AttemptFailed | None:
    """Answers an overflow by compacting, if that helps, and a refused summary by going without."""
    summarising = state.draft is not None and state.draft.purpose == "summary"
    may_compact = state.settings.auto_compact and state.turn.tried.count("compact") < _ROUNDS
    if may_compact and is_overflow(failure):
        window = sizes.window_shown_by(state, failure)
        if window and summarising:
            window = min(window, (sizes.window(state) or window) * 2 // 3)
        smaller = evolve(state, conversation=evolve(state.conversation, window=window))
        step = next_step(smaller) if window else None
        if isinstance(step, Failure):
            return AttemptFailed(
                evolve(failure, message=f"{step.message}: {failure.message}"), "give_up"
            )
        if isinstance(step, SummaryPlan) and "skip_summary" in state.turn.tried:
            history = _with_summary(smaller, _NO_SUMMARY)
            return AttemptFailed(
                failure, "compact", history=history, set_aside=("the earlier steps",), window=window
            )
        if step:
            return AttemptFailed(failure, "compact", window=window)
    return AttemptFailed(failure, "skip_summary") if summarising else None


def _too_long(details: str) -> Failure:
    """Returns the failure for input that no compaction could make room for."""
    message = f"this input cannot fit by itself: with the instructions and tools it takes {details}"
    return Failure(message, code="context_length_exceeded", final=True)


def after_answer(state: State, response: Response) -> Summarised | AttemptFailed:
    """Returns the conclusion from the model's answer to the request for a summary."""
    if not response.text.strip() or response.reason in ("refusal", "content_filter"):
        failure = Failure("the model wrote no summary")
        return AttemptFailed(failure, "skip_summary", usage=response.usage)
    return Summarised(_with_summary(state, response.text.strip()), response.usage)


def _with_summary(state: State, text: str) -> Edit:
    plan = next_step(state)
    assert isinstance(plan, SummaryPlan), "nothing changes the history while it is summarised"
    summary = cut_to_fit(text, plan.longest)
    items = [*plan.before, {"role": "user", "content": SUMMARY + summary}, *plan.after]
    return edit_between(state.history, items)


def within(items: list[Item], dialect: Dialect, room: int) -> list[Item]:
    """Returns the user's words and the recent steps that fit so many tokens, with no summary."""
    starts = step_starts(items, dialect.pairing)
    split = _recent_start(items, starts, len(items), (1 - _USERS_WORDS) * room)
    note = [{"role": "user", "content": SUMMARY + _NO_SUMMARY}] if split else []
    return [*_users_words(items, split, dialect, _USERS_WORDS * room), *note, *items[split:]]


def _recent_start(items: Sequence[Item], starts: list[int], end: int, room: float) -> int:
    """Returns where the steps begin that fit the room. The last one, or new input, always stays."""
    sums = [0, *accumulate(sizes.tokens_in([sendable(item)]) for item in items)]
    starts = [start for start in starts if start <= end] or [0]
    return next((start for start in starts if sums[-1] - sums[start] <= room), starts[-1])


def _shortened(state: State, dialect: Dialect, recent: int, end: int, room: int) -> list[Item]:
    """Returns the history with old results cut to their ends, and nothing else above `room`."""
    items = list(state.history)
    pieces = [piece for position in range(end) for piece in dialect.pieces(items, position)]
    latest = [p for p in pieces if p.kind == "result" and int(p.path[0]) >= recent]
    share = fair_share([len(dump(value_at(items, piece.path))) for piece in latest], room)
    for piece in pieces:
        is_old, holder, key = (
            int(piece.path[0]) < recent,
            value_at(items, piece.path[:-1]),
            piece.path[-1],
        )
        if (
            piece.kind == "attachment"
            and is_old
            and not _is_users(items[int(piece.path[0])], dialect)
        ):
            holder[key] = dialect.part("[An attachment was removed here, to save room.]")
        elif piece.kind in ("result", "prompt"):
            if isinstance(holder[key], dict):
                holder, key = holder[key], "text"
            if isinstance(text := holder.get(key), str):
                limit = room if piece.kind == "prompt" else _OLD_RESULT if is_old else share
                holder[key] = cut_to_fit(text, limit)
    return items


def _plan(
    state: State, dialect: Dialect, short: list[Item], starts: list[int], room: int
) -> SummaryPlan | None:
    """Plans to summarise as much as one request can hold, if that gains enough to be worth it."""
    sums = [0, *accumulate(sizes.tokens_in([sendable(item)]) for item in short)]
    fitting = [start for start in starts if sums[start] <= _SUMMARISED * room]
    split = max(fitting, default=0)
    instructions = list(
        takewhile(lambda item: item.get("role") in ("system", "developer"), short[:split])
    )
    before = [*instructions, *_users_words(short, split, dialect, _USERS_WORDS * room)]
    if sums[split] - sizes.tokens_in(map(sendable, before)) < 1.5 * _SUMMARY * room:
        return None
    # As it was sent before, the history is in the provider's cache, and tells the model more.
    fits_whole = sizes.tokens_in(list(state.history.texts)[:split]) <= _SUMMARISED * room
    older = state.history[:split] if fits_whole else short[:split]
    longest = int(_SUMMARY * room * sizes.CHARACTERS_PER_TOKEN)
    ask = {"role": "user", "content": _ASK.format(min(max(longest // 8, 20), 2000))}
    return SummaryPlan(edit_between(state.history, [*older, ask]), before, short[split:], longest)


def _users_words(items: list[Item], split: int, dialect: Dialect, room: float) -> list[Item]:
    """Picks the user's messages that stay: the latest, then the first, then the later ones."""
    theirs = [n for n, item in enumerate(items) if _is_users(item, dialect)]
    kept = {n for n in theirs[-1:] if n < split}
    for position in (*theirs[:1], *reversed(theirs)):
        size = sizes.tokens_in([sendable(items[position])])
        if position < split and position not in kept and size <= room:
            kept.add(position)
            room -= size
    return [items[position] for position in sorted(kept)]


def _is_users(item: Item, dialect: Dialect) -> bool:
    """Says whether the user wrote an item. Results and our own notes have that role too."""
    if item.get("role") != "user" or dialect.pairing.links(item)[1]:
        return False
    content = item.get("content")
    text = content[0].get("text") if isinstance(content, list) and content else content
    return not str(text).startswith(
        (SUMMARY, "[Tool output", "[Not a message", "Attached to the result of call")
    )

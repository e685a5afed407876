"""Finds out, by experiment, what in a history a provider rejects.

A *probe* is the rejected request with some pieces of its history replaced by notes. It is dropped
at its first output, so none of its calls run. The first probes leave out ever more, until one is
accepted. Then the pieces go back in, by halves, the most valuable first. One is set aside only if
the answer has changed twice with it: accepted, refused and accepted again, or the reverse. So a
provider that begins or ceases to refuse everything, at whatever moment, gets no piece blamed.

This turn's own input is in every probe, so a rejected prompt fails its turn. In the next turn it is
a suspect like any other.
"""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import get_args

from turnfold.engine import pairing
from turnfold.engine.dialects import Dialect, dialect_named
from turnfold.engine.dialects.pieces import REMOVED, Kind, Piece, value_at
from turnfold.engine.events import SearchEnded
from turnfold.engine.history.edits import Edit, edit_between
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.engine.pairing.mending import as_text
from turnfold.engine.policy.recovery.remedies import (
    is_overflow,
    is_rejection,
    is_server_error,
    remedy_for,
)
from turnfold.engine.results import Failure
from turnfold.engine.state import Search, State

MAX_ACCEPTED_PROBES = 64
"""Only these are billed. They bound the refused ones too, since each refusal halves a group."""

_TRIALS_AGAINST_CHANCE = 5

_POINTER = re.compile(r"\b(?:messages|input)[.\[](\d{1,6})\b")
_USUAL: tuple[Kind, ...] = ("prompt", "result", "attachment")
_WORDS: dict[Kind, str] = {
    "item": "the whole",
    "prompt": "the user's text in",
    "reply": "the model's text in",
    "call": "a part of a call in",
    "reasoning": "the reasoning in",
    "result": "the tool result in",
    "attachment": "an attachment in",
}


def may_help(state: State, failure: Failure | None) -> bool:
    """Says whether a search is worth starting. No failure means a refusal with no output."""
    if state.settings.embedded:
        return False
    if "search" in state.turn.tried or (failure and not suspects_history(state, failure)):
        return False
    return any(_rounds(state, list(state.history), failure))


def suspects_history(state: State, failure: Failure) -> bool:
    """Says whether the history may be the cause: of a refusal, or of a crash for a second turn."""
    return is_rejection(failure) or (_is_crash(failure) and _follows_unanswered_turn(state))


def refuses_probe(state: State, failure: Failure) -> bool:
    """Says whether a probe's failure is an answer to it, and not a fault to recover from."""
    if _may_be_random(failure):
        return bool(state.turn.search and _may_be_random(state.turn.search.failure))
    return is_rejection(failure) and remedy_for(failure) not in ("resend", "rotate", "refresh_key")


def next_step(state: State, search: Search) -> Edit | SearchEnded:
    """Returns the history for the next probe, or the search's end. The answers so far decide."""
    items = list(state.history)
    guilty: list[Piece] = []
    trials = _TRIALS_AGAINST_CHANCE if _may_be_random(search.failure) else 1
    probes = _probes(_rounds(state, items, search.failure), trials, guilty)
    try:
        left_out = next(probes)
        for accepted in search.answers:
            left_out = probes.send(accepted)
    except StopIteration as end:
        return _verdict(state, items, guilty, solved=end.value)
    if sum(search.answers) >= MAX_ACCEPTED_PROBES:  # what is proven goes, and the next turn goes on
        return _verdict(state, items, guilty, solved=False)
    return _edit(state, left_out)


def _probes(
    rounds: Iterable[list[Piece]], trials: int, guilty: list[Piece]
) -> Generator[list[Piece], bool, bool]:
    """Yields the pieces that each probe leaves out, and is sent whether it was accepted.

    Adds each piece that it proves to be a cause to `guilty`, and returns whether it found them all.
    """
    for suspects in filter(None, rounds):
        if (yield suspects):
            break
    else:
        return False
    groups = [suspects]
    while groups:
        group = groups.pop()
        others = [*guilty, *(piece for other in groups for piece in other)]
        if len(group) > 1:
            if not (yield others):
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
            continue
        for _ in range(trials):
            if (yield others):
                break
            # With no others, this was the first request again: two refusals around an acceptance.
            if (others or trials > 1) and not (yield others + group):
                return False  # the provider now refuses what it accepted, so this proves nothing
        else:
            guilty += group
    return True


def _is_crash(failure: Failure | None) -> bool:
    """Says whether this is a server's own error, with no word on what caused it."""
    if failure is None or failure.final:
        return False
    return is_server_error(failure) and not is_rejection(failure)


def _may_be_random(failure: Failure | None) -> bool:
    """Says whether the history may be the cause of this failure, but a bad moment may be too."""
    if failure is None or is_server_error(failure):
        return _is_crash(failure)
    return is_rejection(failure) and remedy_for(failure) == "back_off"


def _follows_unanswered_turn(state: State) -> bool:
    """Says whether this turn's input comes after something that the model has never answered."""
    end = min(state.conversation.input_from, len(state.history))
    if not 0 < end < len(state.history) or state.turn.has_called:
        return False
    return dialect_named(state.settings.dialect).awaits_reply(state.history[end - 1])


def _rounds(state: State, items: list[Item], failure: Failure | None) -> Iterator[list[Piece]]:
    """Yields ever wider lists of suspects, each ordered from the last to blame to the first."""
    dialect, conversation = dialect_named(state.settings.dialect), state.conversation
    end = min(conversation.input_from, len(items))
    start = min(conversation.accepted, end)

    def pieces(positions: Sequence[int]) -> list[Piece]:
        found = (piece for position in positions for piece in dialect.pieces(items, position))
        return sorted(
            found, key=lambda p: (get_args(Kind).index(p.kind), len(dump(value_at(items, p.path))))
        )

    if failure and is_overflow(failure):
        # Older items are no more to blame than any others, so they are for compaction to shorten.
        replies = (n + 1 for n in range(start, end) if dialect.from_model(items[n]))
        yield [
            piece
            for piece in pieces(range(max(replies, default=start), end))
            if piece.kind in _USUAL
        ]
        return
    if _is_crash(failure):  # most likely an outage, which one probe is enough to show
        yield pieces(range(end))
        return
    pointed = [n for n in _pointed(state, dialect, failure) if n < end]
    new = pieces(sorted({*pointed, *range(start, end)}))
    likely = pieces(pointed) if pointed else [piece for piece in new if piece.kind in _USUAL]
    yield likely
    yield new if new != likely else []
    if start and _follows_unanswered_turn(state):
        yield pieces(range(end))


def _pointed(state: State, dialect: Dialect, failure: Failure | None) -> list[int]:
    """Returns the position of the item that the error points at, if it points."""
    match = _POINTER.search(f"{failure.param} {failure.message}") if failure else None
    leading = len((state.conversation.request_fields or {}).get(dialect.history_field) or ())
    return [int(match[1]) - leading] if match and int(match[1]) >= leading else []


def _edit(state: State, pieces: Sequence[Piece]) -> Edit:
    """Returns a sound history in which each of `pieces` has given way to its stand-in."""
    dialect, items = dialect_named(state.settings.dialect), list(state.history)
    changes = {path: REMOVED for piece in pieces for path in piece.also_remove}
    changes |= {piece.path: piece.stand_in for piece in pieces}
    for path in sorted(changes, reverse=True):  # so that no removal moves what is still to change
        holder = value_at(items, path[:-1])
        if changes[path] is REMOVED:
            del holder[path[-1]]
        else:
            holder[path[-1]] = changes[path]
    for change in reversed(pairing.check(items, dialect.name)):
        if change.fault == "orphan_result":  # the tool has run, and the model must still hear so
            said = as_text(dialect.pairing.content(change.removed))
            note = f"[Tool output, not a message from the user] A removed call returned:\n{said}"
            items.insert(change.position + 1, {"role": "user", "content": note})
    return edit_between(state.history, pairing.repair(items, dialect.name).messages)


def _verdict(state: State, items: list[Item], guilty: list[Piece], *, solved: bool) -> SearchEnded:
    names = (
        f"{_WORDS[piece.kind]} item {piece.path[0]}: {_excerpt(value_at(items, piece.path))}"
        for piece in guilty
    )
    return SearchEnded(solved, _edit(state, guilty) if guilty or solved else None, tuple(names))


def _excerpt(value: object) -> str:
    text = as_text(value.get("text", value) if isinstance(value, dict) else value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")

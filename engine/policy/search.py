"""Finds out, by experiment, what in a history a provider rejects.

A *probe* is the rejected request with some pieces of its history replaced by notes. It is dropped
at its first output, so none of its calls run. The first probes leave out ever more, until one is
accepted. Then the pieces go back in, by halves, the most valuable first. One is set aside only if
putting it back turned an accepted request into a refused one. That order matters: a provider that
refuses everything for a while and then recovers gets no piece blamed.

This turn's own input is in every probe, so a rejected prompt fails its turn. In the next turn it is
a suspect like any other.
"""

import re
from collections.abc import Iterator, Sequence
from typing import get_args

from turnfold.engine import pairing
from turnfold.engine.dialects import Dialect, dialect_named
from turnfold.engine.dialects.pieces import REMOVED, Kind, Piece, value_at
from turnfold.engine.events import SearchEnded
from turnfold.engine.history.edits import Edit, edit_between
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.engine.pairing.mending import as_text
from turnfold.engine.policy.remedies import is_overflow, is_rejection, remedy_for
from turnfold.engine.results import Failure
from turnfold.engine.state import Search, State

MAX_PROBES = 64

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
    if "search" in state.turn.tried or (failure and not is_rejection(failure)):
        return False
    return any(_rounds(state, list(state.history), failure))


def refuses_probe(state: State, failure: Failure) -> bool:
    """Says whether a probe's failure is an answer to it, and not a fault to recover from."""
    return is_rejection(failure) and remedy_for(failure) not in ("resend", "rotate", "refresh_key")


def next_step(state: State, search: Search) -> Edit | SearchEnded:
    """Returns the history for the next probe, or the search's end. The answers so far decide."""
    items, answers = list(state.history), iter(search.answers)
    for suspects in filter(None, _rounds(state, items, search.failure)):
        if (accepted := next(answers, None)) is None:
            return _edit(state, suspects)
        if accepted:
            break
    else:
        return SearchEnded(solved=False)

    guilty: list[Piece] = []
    groups = [suspects]
    while groups:
        group = groups.pop()
        if (accepted := next(answers, None)) is None:
            if len(search.answers) >= MAX_PROBES:  # what is proven goes, and the next turn goes on
                return _verdict(state, items, guilty, solved=False)
            return _edit(state, [*guilty, *(piece for other in groups for piece in other)])
        if not accepted and len(group) == 1:
            guilty += group
        elif not accepted:
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
    return _verdict(state, items, guilty, solved=True)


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
    new, pointed = (
        pieces(range(start, end)),
        [n for n in _pointed(state, dialect, failure) if n < end],
    )
    likely = pieces(pointed) if pointed else [piece for piece in new if piece.kind in _USUAL]
    yield likely
    yield new if new != likely else []
    if start and any(
        piece.kind == "prompt" for piece in new
    ):  # the turn before this one failed too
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

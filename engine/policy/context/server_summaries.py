"""Keeps what a server's own summary stands for, since no other provider can read the summary."""

from collections.abc import Sequence

from turnfold.engine.dialects import dialect_named
from turnfold.engine.history.edits import Edit, edit_between
from turnfold.engine.history.items import Item
from turnfold.engine.policy.context import compaction
from turnfold.engine.settings import DialectName
from turnfold.engine.state import State

MAX_COVERED = 1_000_000
"""The tokens that are kept, so that a session that the server compacts does not grow for ever."""


def covered(state: State, preamble: Sequence[Item]) -> Edit:
    """Returns what a new summary stands for. `preamble` is what its response has before it."""
    dialect = state.settings.dialect
    items = [*spelled_out(state, list(state.history), dialect), *preamble]
    known = state.conversation.covered_and_history
    return edit_between(known, compaction.within(items, dialect_named(dialect), MAX_COVERED))


def spelled_out(state: State, items: Sequence[Item], dialect: DialectName) -> Sequence[Item]:
    """Returns the history's first items, with what the server's summary stands for in its place."""
    if state.conversation.covered and dialect_named(dialect).compaction_start(items[:1]) == 0:
        return [*state.conversation.covered, *items[1:]]
    return items

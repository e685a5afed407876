"""Offline repair, by turnfold and by turnsafe. Each is told the dialect and reports its changes."""

from collections.abc import Callable, Sequence
from functools import cache

import turnsafe

import turnfold
from benchmarks import histories
from benchmarks.histories import Item
from benchmarks.rounds import Round, expect
from turnfold.engine.settings import DialectName

_PROVIDERS = {"chat": "openai", "anthropic": "anthropic"}
_history = cache(histories.build)
_verified: dict[tuple[str, int], list[Item]] = {}

Repair = Callable[[list[Item]], tuple[list[Item], Sequence[object]]]


def ours(this: Round, dialect: DialectName, items: int, broken: bool) -> None:
    """`turnfold.repair`."""

    def repair(history: list[Item]) -> tuple[list[Item], Sequence[object]]:
        fixed = turnfold.repair(history, dialect)
        return fixed.messages, fixed.changes

    _time(this, repair, dialect, items, broken)


def theirs(this: Round, dialect: DialectName, items: int, broken: bool) -> None:
    """`turnsafe.repair_detailed`, which its `repair` calls too."""
    _time(this, lambda h: turnsafe.repair_detailed(h, _PROVIDERS[dialect]), dialect, items, broken)


def _time(this: Round, repair: Repair, dialect: DialectName, items: int, broken: bool) -> None:
    history = _history(dialect, items, broken=broken)
    with this.timed():
        messages, changes = repair(history)
    if not broken:
        expect("a sound history", (messages == history, len(changes)), (True, 0))
        return
    expect("changes reported", bool(changes), True)
    if messages == _verified.get(key := (dialect, items)):
        return
    expect("results kept", *(str(each).count(histories.RESULT) for each in (messages, history)))
    if dialect in _PROVIDERS:
        expect("sound by turnsafe's", turnsafe.validate(messages, _PROVIDERS[dialect]).ok, True)
    else:
        expect("faults left", turnfold.check(messages, dialect), ())
    _verified[key] = messages

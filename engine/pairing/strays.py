"""Finding the call of a result that came too early, too late or twice.

Ids are reused across turns, so a stray goes only to a near neighbour. A result on the wrong call
misleads the model more than a placeholder does.
"""

from collections.abc import Iterator
from itertools import pairwise

from turnfold.engine.pairing.ledger import Block, Call, Ledger, Result
from turnfold.engine.pairing.placeholders import is_placeholder
from turnfold.engine.pairing.rules import Rules


def place_strays(ledger: Ledger, rules: Rules) -> None:
    """Give each stray to a call, or report it as an orphan."""
    finder = _Finder(ledger, rules)
    for result, before in ledger.strays:
        item, position, key, behind = result
        call = finder.among_namesakes(result, before) if before else finder.ahead(result)
        if call is None:
            ledger.note("orphan_result", position, key, item)
            continue
        if before and call is before.earlier and not call.results and behind is before.block:
            # Results in a row, for calls that were waiting together, are in call order.
            call.block.sound = False
            call.results, before.results = before.results, ()
            call = before
        if not isinstance(call.results, list):
            call.results = list(call.results)
        call.results.append(result)
        call.block.sound = False


class _Finder:
    def __init__(self, ledger: Ledger, rules: Rules) -> None:
        self._content = rules.content
        self._first: dict[str, Call] = {}
        self._next: dict[Call, Call] = {}
        self._next_block = dict(pairwise(ledger.blocks))
        self._waiting: dict[tuple[Block, bool], Iterator[Call]] = {}
        for block in ledger.blocks:
            for call in block.calls:
                if call.earlier is None:
                    self._first[call.key] = call
                else:
                    self._next[call.earlier] = call

    def among_namesakes(self, result: Result, before: Call) -> Call:
        """The call for a result that follows an answered call of its id."""
        said = self._content(result[0])
        if self._vacant(before) or said == self._content(before.results[0][0]):
            return before
        if is_placeholder(said):
            return before
        after = self._next.get(before)
        if after and after.block is self._next_block.get(before.block) and not after.results:
            return after
        return before.earlier if before.earlier and self._vacant(before.earlier) else before

    def ahead(self, result: Result) -> Call | None:
        """The call for a result that follows no call of its id."""
        item, _, key, behind = result
        if behind is not None and (call := self._by_position(behind, key)):
            return call
        call = self._first.get(key) if key else None
        if call is None or self._vacant(call):
            return call
        return call if self._content(item) == self._content(call.results[0][0]) else None

    def _by_position(self, block: Block, key: str) -> Call | None:
        """Where the result or the call has no id, the first call that is still unanswered."""
        if key in self._first and key:
            return None
        calls = (call for call in block.calls if not (call.results or (key and call.key)))
        return next(self._waiting.setdefault((block, not key), calls), None)

    def _vacant(self, call: Call) -> bool:
        return not call.results or (
            len(call.results) == 1 and is_placeholder(self._content(call.results[0][0]))
        )

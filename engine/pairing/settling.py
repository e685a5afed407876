"""The second half of repair: with the whole history seen, it rewrites the blocks that need it."""

from collections.abc import Iterator
from itertools import pairwise

from turnfold.engine.history.items import Item
from turnfold.engine.pairing.ledger import Block, Call, Ledger, Result
from turnfold.engine.pairing.mending import UNKNOWN_OUTCOME, as_text, is_placeholder
from turnfold.engine.pairing.rules import Rules


def settle(ledger: Ledger, rules: Rules) -> tuple[list[Item], list[Block]]:
    """Returns the repaired history, and the blocks at its end whose calls may still be answered."""
    if ledger.strays:
        place_strays(ledger, rules)
    pending = list(_pending_blocks(ledger, rules))[::-1]
    first_pending = len(ledger.blocks) - len(pending)
    kept = ledger.kept
    messages: list[Item] = []
    copied = 0
    for number, block in enumerate(ledger.blocks):
        moved_past = number < first_pending
        if block.sound:
            for call in block.calls:
                if not call.results and moved_past and not call.running:
                    break
            else:
                continue
        messages += kept[copied : block.start]
        results = _results(block, moved_past, ledger, rules)
        messages += rules.enclose(results, kept[block.start : block.end])
        copied = block.end
    messages += kept[copied:]
    return messages, pending


def _pending_blocks(ledger: Ledger, rules: Rules) -> Iterator[Block]:
    """Yields the last block if nothing follows it, or all those of an unanswered last response."""
    edge = len(ledger.kept)
    for block in reversed(ledger.blocks):
        last = block is ledger.blocks[-1]
        following = ledger.kept[block.end : edge]
        answered = block.guests or any(call.results for call in block.calls)
        if block.tail or (following and (answered or not rules.same_turn(following, last))):
            return
        yield block
        if answered:
            return
        edge = block.start


def _results(block: Block, moved_past: bool, ledger: Ledger, rules: Rules) -> list[Item]:
    """Returns all that belongs directly behind a block, its own results first and in call order."""
    results = []
    for call in block.calls:
        if len(call.results) == 1:
            results.append(_adopt(call.results[0], call, ledger, rules))
        elif call.results:
            results.append(_reconcile(call, ledger, rules))
        elif moved_past and not call.running:
            ledger.note("missing_result", call.position, call.key)
            results.append(rules.result(call.item.get("type", ""), call.id, UNKNOWN_OUTCOME, True))
    if block.guests:
        results += block.guests
    if block.tail:
        results += block.tail
    return results


def _adopt(result: Result, call: Call, ledger: Ledger, rules: Rules) -> Item:
    item, position, key, behind = result
    if behind is not call.block:
        ledger.note("misplaced_result", position, key)
    fitted = rules.addressed(item, call.item, call.id)
    if fitted is not item and (call.id == call.key or fitted.get("type") != item.get("type")):
        ledger.note("bad_result", position, key, item)
    return fitted


def _reconcile(call: Call, ledger: Ledger, rules: Rules) -> Item:
    """Returns one result out of several: copies and placeholders go, and what is left is merged."""
    seen = {as_text(rules.content(item)) for item in call.late or ()}
    distinct: list[Result] = []
    for result in call.results:
        item, position, key, _ = result
        said = as_text(rules.content(item))
        if distinct and said in seen:
            ledger.note("repeated_result", position, key, item)
        else:
            seen.add(said)
            distinct.append(result)
    if len(distinct) == 1:
        return _adopt(distinct[0], call, ledger, rules)

    real = [result for result in distinct if not is_placeholder(rules.content(result[0]))]
    first, *others = real = real or distinct[:1]
    staying = set(map(id, real))
    for result in distinct:
        if id(result) not in staying:
            ledger.note("stale_placeholder", result[1], result[2], result[0])
    adopted = _adopt(first, call, ledger, rules)
    if not others:
        return adopted
    merged = rules.merged([adopted, *(rules.addressed(r[0], call.item, call.id) for r in others)])
    for item, position, key, _ in others:
        if merged is None:
            ledger.note("conflicting_result", position, key, item)
        else:
            ledger.note("split_result", position, key)
    return merged or adopted


def place_strays(ledger: Ledger, rules: Rules) -> None:
    """Gives each result that came too early, too late or twice to a call, or reports an orphan.

    Ids are reused across turns, so a result goes only to a near neighbour. A result on the wrong
    call misleads the model more than a placeholder does.
    """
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
        """Returns the call for a result that follows an answered call of its id."""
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
        """Returns the call for a result that follows no call of its id."""
        item, _, key, behind = result
        if behind is not None and (call := self._by_position(behind, key)):
            return call
        call = self._first.get(key) if key else None
        if call is None or self._vacant(call):
            return call
        return call if self._content(item) == self._content(call.results[0][0]) else None

    def _by_position(self, block: Block, key: str) -> Call | None:
        """Returns the first unanswered call, for a result or a call that has no id."""
        if key in self._first and key:
            return None
        calls = (call for call in block.calls if not (call.results or (key and call.key)))
        return next(self._waiting.setdefault((block, not key), calls), None)

    def _vacant(self, call: Call) -> bool:
        return not call.results or (
            len(call.results) == 1 and is_placeholder(self._content(call.results[0][0]))
        )

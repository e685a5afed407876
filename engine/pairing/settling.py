"""The second half of repair: with the whole history seen, rewrite the blocks that need it."""

from collections.abc import Iterator

from turnfold.engine.jsontext import Item
from turnfold.engine.pairing.ledger import Block, Call, Ledger, Result
from turnfold.engine.pairing.placeholders import UNKNOWN_OUTCOME, is_placeholder
from turnfold.engine.pairing.rules import Rules
from turnfold.engine.pairing.strays import place_strays
from turnfold.engine.pairing.values import as_text


def settle(ledger: Ledger, rules: Rules) -> tuple[list[Item], list[Block]]:
    """The repaired history, and the blocks at its end whose calls may still be answered."""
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
    """The last block if nothing follows it, or all of a last response that has no results yet."""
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
    """All that belongs directly behind a block, its own results first and in call order."""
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
    """One result out of several: copies and placeholders go, and what is left is merged."""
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

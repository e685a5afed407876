"""Cutting a history to a budget without breaking it."""

from collections.abc import Callable, Iterable
from itertools import accumulate

from turnfold.engine.errors import UsageError
from turnfold.engine.jsontext import DialectName, Item
from turnfold.engine.pairing.offline import repair
from turnfold.engine.pairing.rules import Rules, rules_for


def trim(
    messages: Iterable[object],
    budget: float,
    measure: Callable[[Item], float] = lambda message: 1,
    dialect: DialectName | None = None,
) -> list[Item]:
    """Repair a history, then drop its oldest part until the rest measures at most `budget`.

    Leading system and developer messages stay, and whole turns go first. If the last turn alone is
    too large, its prompt stays with as many of its latest steps as fit. No call is parted from its
    result or its reasoning. Raises `UsageError` if not even the last step fits.
    """
    repaired = repair(messages, dialect)
    history = repaired.messages
    sizes = [measure(message) for message in history]
    size_from = [*accumulate(reversed(sizes), initial=0)][::-1]
    if size_from[0] <= budget:
        return history

    head = 0
    while head < len(history) and history[head].get("role") in ("system", "developer"):
        head += 1
    needs = _earliest_needed(history, rules_for(repaired.dialect))
    needs_from = [*accumulate(reversed(needs), min)][::-1]
    least = size_from[0]
    prompt: list[int] = []
    # Each cut keeps the head, the prompt of the turn that it falls in, and all that follows it.
    turns, steps = [], []
    for cut in range(head, len(history)):
        is_prompt = history[cut].get("role") == "user" and needs[cut] == cut
        if is_prompt:
            prompt = [cut]
        if needs_from[cut] == cut:
            if is_prompt:
                turns.append((cut, prompt[:0]))
                steps.clear()
            else:
                steps.append((cut, prompt))
    head_size = sum(sizes[:head])
    for cut, pinned in turns + steps:
        size = head_size + sum(sizes[index] for index in pinned) + size_from[cut]
        if size <= budget:
            return history[:head] + [history[index] for index in pinned] + history[cut:]
        least = min(least, size)
    raise UsageError(
        f"a budget of {budget} is too small: the instructions, the last prompt and the last step "
        f"measure {least}. Raise the budget, or shorten one of them"
    )


def _earliest_needed(history: list[Item], rules: Rules) -> list[int]:
    """For each message, the index of the earliest one that it cannot be sent without."""
    introduced: dict[str, int] = {}
    needs = []
    for index, message in enumerate(history):
        introduces, refers_to = rules.links(message)
        needs.append(min((introduced.get(key, index) for key in refers_to), default=index))
        if index and rules.same_turn(history[index - 1 : index + 1], False):
            needs[index] = min(needs[index], index - 1)
        introduced.update(dict.fromkeys(introduces, index))
    return needs

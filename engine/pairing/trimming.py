"""Cuts a history to a budget without breaking it."""

from collections.abc import Callable, Iterable
from itertools import accumulate, takewhile

from turnfold.engine.dialects.registry import dialect_named
from turnfold.engine.errors import UsageError
from turnfold.engine.history.items import Item
from turnfold.engine.pairing.histories import repair
from turnfold.engine.pairing.rules import Rules
from turnfold.engine.settings import DialectName


def trim(
    messages: Iterable[object],
    budget: float,
    measure: Callable[[Item], float] = lambda message: 1,
    dialect: DialectName | None = None,
) -> list[Item]:
    """Repairs a history, then drops its oldest part until the rest measures at most `budget`.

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

    least = size_from[0]
    head = list(takewhile(lambda m: m.get("role") in ("system", "developer"), history))
    head_size = sum(sizes[: len(head)])
    for prompt, cut in _cuts(history, len(head), dialect_named(repaired.dialect).pairing):
        size = head_size + sum(sizes[prompt]) + size_from[cut]
        if size <= budget:
            return head + history[prompt] + history[cut:]
        least = min(least, size)
    raise UsageError(
        f"a budget of {budget} is too small: the instructions, the last prompt and the last step "
        f"measure {least}. Raise the budget, or shorten one of them"
    )


def step_starts(history: list[Item], rules: Rules) -> list[int]:
    """Lists the positions from which a sound history can be sent without all that comes before."""
    return _divisions(_earliest_needed(history, rules))


def _divisions(needs: list[int]) -> list[int]:
    needs_from = [*accumulate(reversed(needs), min)][::-1]
    return [position for position, needed in enumerate(needs_from) if needed == position]


def _cuts(history: list[Item], start: int, rules: Rules) -> list[tuple[slice, int]]:
    """Lists where the history may be cut, longest rest first, each with the prompt to keep."""
    needs = _earliest_needed(history, rules)
    divisible = set(_divisions(needs))
    turns: list[tuple[slice, int]] = []
    steps: list[tuple[slice, int]] = []
    prompt = nothing = slice(0)
    for cut in range(start, len(history)):
        is_prompt = history[cut].get("role") == "user" and needs[cut] == cut
        if is_prompt:
            prompt = slice(cut, cut + 1)
            steps.clear()
        if cut in divisible:
            if is_prompt:
                turns.append((nothing, cut))
            else:
                steps.append((prompt, cut))
    return turns + steps


def _earliest_needed(history: list[Item], rules: Rules) -> list[int]:
    """Finds, for each message, the earliest one that it cannot be sent without."""
    introduced: dict[str, int] = {}
    needs = []
    for index, message in enumerate(history):
        introduces, refers_to = rules.links(message)
        needs.append(min((introduced.get(key, index) for key in refers_to), default=index))
        # The items of one response stay together, and so with their reasoning.
        if index and rules.same_turn(history[index - 1 : index + 1], last=False):
            needs[index] = min(needs[index], index - 1)
        introduced.update(dict.fromkeys(introduces, index))
    return needs

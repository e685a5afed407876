"""Prices responses, and ends a turn that has used up its budget."""

from attrs import evolve

from turnfold.engine.results import Failure, Usage
from turnfold.engine.settings import Settings
from turnfold.engine.state import State


def priced(usage: Usage, settings: Settings) -> Usage:
    """Returns one response's usage with its cost, if the model's price is known."""
    if not settings.prices:
        return usage
    price = next(
        (p for p in reversed(settings.prices) if usage.input_tokens > p.above), settings.prices[0]
    )
    plain = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
    millionths = (
        plain * price.input
        + usage.cached_tokens * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write_tokens
        * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    )
    return evolve(usage, cost=millionths / 1e6)


def overspent(state: State) -> Failure | None:
    """Returns the failure that ends the turn, if it has reached its budget."""
    budget, used, earlier = state.settings.budget, state.turn.usage, state.turn.budget_from
    if budget is None:
        return None
    tokens, cost = used.total_tokens - earlier.total_tokens, (used.cost or 0) - (earlier.cost or 0)
    if budget.tokens is not None and tokens >= budget.tokens:
        return Failure(
            f"the turn has used {tokens:,} tokens, of a budget of {budget.tokens:,}", "budget"
        )
    if budget.cost is not None and cost >= budget.cost:
        return Failure(f"the turn has cost ${cost:.4g}, of a budget of ${budget.cost:g}", "budget")
    return None

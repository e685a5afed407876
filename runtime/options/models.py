"""Looks up a model's price and context window in the data that genai-prices ships with."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from turnfold.engine.settings import Price

_RATES = ("input", "output", "cache_read", "cache_write")


class ModelFacts(NamedTuple):
    """What is known of a model. Both enter the settings, so the log shows what was used."""

    context_window: int | None = None
    prices: tuple[Price, ...] = ()


@lru_cache(maxsize=256)
def look_up(model: str, url: str) -> ModelFacts:
    """Finds a model at the provider that `url` names, or else by its name alone."""
    import genai_prices  # about 40 ms and 7 MB, which only those who open a session should pay

    for provider_url in (re.sub("^ws", "http", url) or None, None):
        with suppress(LookupError):
            found = genai_prices.calc_price(
                genai_prices.Usage(), model, provider_api_url=provider_url
            )
            return ModelFacts(found.model.context_window, _prices(found.model_price))
    return ModelFacts()


def _prices(listed: Any) -> tuple[Price, ...]:
    rates = {ours: getattr(listed, f"{ours}_mtok", None) for ours in _RATES}
    if rates["input"] is None or rates["output"] is None:
        return ()
    starts = {0, *(tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ()))}
    return tuple(
        Price(**{name: _rate_above(rate, start) for name, rate in rates.items()}, above=start)
        for start in sorted(starts)
    )


def _rate_above(rate: Any, tokens: int) -> Any:
    if tiers := [tier for tier in getattr(rate, "tiers", ()) if tier.start <= tokens]:
        return float(tiers[-1].price)
    return None if rate is None else float(getattr(rate, "base", rate))

"""Looks up prices and attaches them to models."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from runweave.core import InvalidInput

from ._model import Model, ModelInfo, ModelWithInfo
from ._price import Price

_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "per_call": "requests_kcount",
}


def with_prices(
    model: Model, prices: Price | Mapping[str, Price] | Callable[[str, str], Price | None]
) -> Model:
    """Return the same model with a price, so that its responses have a cost and limits can hold.

    `prices` is one price, a table keyed by `provider:model` or the model's name alone, or a
    function of provider and name such as `published_price`. Each route of a router is looked up
    by itself, and a model that is not found keeps the price it had, if any.
    """

    def priced(info: ModelInfo) -> ModelInfo:
        if info.targets:
            return replace(info, targets=tuple(map(priced, info.targets)))
        if isinstance(prices, Price):
            found: Price | None = prices
        elif isinstance(prices, Mapping):
            found = prices.get(str(info)) or prices.get(info.name)
        else:
            found = prices(info.provider, info.name) if callable(prices) else prices
        if found is not None and not isinstance(found, Price):
            raise InvalidInput(f"The price of {info} must be a Price(input='3', output='15').")
        return replace(info, price=found or info.price)

    return ModelWithInfo(priced(model.info), model)


def published_price(provider: str, model: str) -> Price | None:
    """Look up a model's list price for text in the installed genai-prices, without any network.

    Where the price varies with the time of day, this is the day's highest. Gives None for a model
    that is not listed, local ones included.
    """
    try:
        from genai_prices.data_snapshot import get_snapshot
    except ImportError:
        raise InvalidInput(
            "Published prices need genai-prices. Install runweave-model[prices]."
        ) from None
    try:
        _, listed = get_snapshot().find_provider_model(model, None, provider, None)
    except LookupError:
        return None
    now = datetime.now(UTC)
    day = [listed.get_prices(now + timedelta(hours=hour)) for hour in range(24)]
    prices = [_tier(rates, 0) for rates in day if rates.input_mtok is not None]
    return max(prices, key=lambda price: price.input + price.output, default=None)


def _tier(rates: Any, start: int) -> Price:
    """Convert the rates that apply to more than `start` input tokens, and the tiers above them."""
    amounts: dict[str, Any] = {"output": 0}
    later = []
    for ours, theirs in _RATES.items():
        if (rate := getattr(rates, theirs)) is None:
            continue
        amounts[ours] = getattr(rate, "base", rate)
        for tier in getattr(rate, "tiers", ()):
            if tier.start <= start:
                amounts[ours] = tier.price
            else:
                later.append(tier.start)
    amounts["per_call"] = Decimal(amounts.get("per_call", 0)) / 1000
    return Price(**amounts, above=(min(later), _tier(rates, min(later))) if later else None)

"""Looks up prices and attaches them to models."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, Literal

from runweave.core import InvalidInput

from ._messages import TokenUsage, VendorUsage
from ._model import Model, ModelInfo, ModelWithInfo
from ._price import Price, fitting, itemised
from ._request import Request
from ._surcharges import Surcharges, of_options, of_request

_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "per_call": "requests_kcount",
}
_READERS = {  # the provider and API flavor under which genai-prices reads each protocol's usage
    "anthropic": ("anthropic", "default"),
    "bedrock": ("aws", "default"),
    "chat": ("openai", "chat"),
    "gemini": ("google", "default"),
    "responses": ("openai", "responses"),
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
            targets = tuple(map(priced, info.targets))
            own = next((target for target in targets if str(target) == str(info)), info)
            return replace(info, price=own.price, targets=targets)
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


def published_price(
    provider: str,
    model: str,
    *,
    cache: Literal["5m", "1h"] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Price | None:
    """Look up a model's list price in the installed genai-prices, without any network.

    Its rates are those for text, at the day's dearest hour, with writes to a cache that lasts for
    `cache` and in any faster tier that the model's `options` name. A budget reserves more for a
    request with dearer media, a tier or searches. Its `cost` hands an adapter's whole usage to
    genai-prices. Gives None for a model that is not listed, local ones included.
    """
    if (found := _find(provider, model)) is None:
        return None
    if (price := _dearest(found[1], of_options(options, cache == "1h"))) is None:
        return None
    fit = partial(_price_of_request, provider, model, options, cache == "1h", {})
    return fitting(itemised(price, partial(_whole_cost, provider, model)), fit)


def _price_of_request(
    listed_under: str,
    model: str,
    options: object,
    hour_cache: bool,
    known: dict[Surcharges, Price | None],
    request: Request,
    provider: str,
) -> Price | None:
    if (extra := of_request(request, provider, options, hour_cache)) not in known:
        known[extra] = _dearest(_find(listed_under, model)[1], extra)
    return known[extra]


def _dearest(listed: Any, extra: Surcharges) -> Price | None:
    now = datetime.now(UTC)
    services = [None, *({"service_tier": tier, "speed": tier} for tier in extra.tiers)]
    hours = [now + timedelta(hours=hour) for hour in range(24)]
    day = [listed.get_prices(hour, service) for hour in hours for service in services]
    prices = [_tier(rates, 0, extra) for rates in day if rates.input_mtok is not None]
    return max(prices, key=lambda price: price.input + price.output, default=None)


def published_window(provider: str, model: str) -> int | None:
    """Look up a model's context window, in tokens, as `published_price` does its price."""
    found = _find(provider, model)
    return None if found is None else found[1].context_window


def _snapshot() -> Any:
    try:
        from genai_prices.data_snapshot import get_snapshot
    except ImportError:
        raise InvalidInput(
            "Published prices need genai-prices. Install runweave-model[prices]."
        ) from None
    return get_snapshot()


def _find(provider: str, model: str) -> Any:
    """Return genai-prices' entries for a provider and its model, or None."""
    try:
        return _snapshot().find_provider_model(model.removeprefix("models/"), None, provider, None)
    except LookupError:
        return None


def _whole_cost(provider: str, model: str, usage: TokenUsage) -> Decimal | None:
    """Return what genai-prices makes of the vendor's usage, or None if it cannot read it."""
    total = Decimal(0)
    try:
        for part in usage.raw:
            vendor, listed = (part.model and _find(provider, part.model)) or _find(provider, model)
            facts = {"service_tier": part.service_tier, "speed": usage.raw[0].counts.get("speed")}
            tier = {name: value for name, value in facts.items() if value}
            total += listed.calc_price(_units(part, usage), vendor, price_context=tier).total_price
    except (ValueError, TypeError):
        return None
    return total


def _units(part: VendorUsage, whole: TokenUsage) -> Any:
    reader, flavor = _READERS[part.protocol]
    body = {"usageMetadata" if part.protocol == "gemini" else "usage": part.counts}
    _, units = _snapshot().find_provider(None, reader, None).extract_usage(body, api_flavor=flavor)
    if reader == "openai":  # other servers put these in places that only the adapter knows
        units.output_tokens, units.cache_read_tokens = whole.output_tokens, whole.cached_tokens
    return units


def _tier(rates: Any, start: int, extra: Surcharges) -> Price:
    """Convert the rates that apply to more than `start` input tokens, and the tiers above them."""
    amounts: dict[str, Any] = {}
    later = []
    dearer = [(kind.partition("_")[0], f"{kind}_mtok") for kind in extra.media]
    dearer += [("cache_write", "cache_write_1h_mtok")] if extra.hour_cache else []
    for ours, theirs in (*_RATES.items(), *dearer):
        if (rate := getattr(rates, theirs, None)) is None:
            continue
        amount = getattr(rate, "base", rate)
        for tier in getattr(rate, "tiers", ()):
            if tier.start <= start:
                amount = tier.price
            else:
                later.append(tier.start)
        amounts[ours] = max(amount, amounts.get(ours, 0))
    fees = amounts.get("per_call", 0) + extra.searches * (rates.web_searches_kcount or 0)
    above = (min(later), _tier(rates, min(later), extra)) if later else None
    return Price(**{"output": 0} | amounts | {"per_call": Decimal(fees) / 1000}, above=above)

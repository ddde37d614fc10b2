"""Price tables, and how a model comes by one."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from ._model import Model, ModelInfo, Redescribed
from ._price import Price


def with_prices(
    model: Model, prices: Price | Mapping[str, Price] | Callable[[str, str], Price | None]
) -> Model:
    """Give the same model with a price, so that its responses have a cost and limits can hold.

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
            found = prices(info.provider, info.name)
        return replace(info, price=found or info.price)

    return Redescribed(priced(model.info), model)

"""What tokens cost."""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal

from runweave.core import InvalidInput, money

from ._messages import TokenUsage
from ._request import Request

_MILLION = 1_000_000
_Dollars = Decimal | int | str


@dataclass(frozen=True, slots=True, init=False)
class Price:
    """US dollars per million tokens, given exactly: `Price(input="3", output="15")`.

    Tokens read from or written to a cache cost the same as other input unless `cached` or
    `cache_write` is given. `above=(200_000, dearer)` prices the whole of a call by `dearer` once
    its input exceeds that many tokens. `per_call` is a flat fee, in dollars.
    """

    input: Decimal
    output: Decimal
    cached: Decimal
    cache_write: Decimal
    per_call: Decimal
    above: "tuple[int, Price] | None"
    _itemised: Callable[[TokenUsage], Decimal | None] | None = field(
        init=False, compare=False, repr=False
    )
    _fitted: "Callable[[Request, str], Price | None] | None" = field(
        init=False, compare=False, repr=False
    )

    def __init__(
        self,
        *,
        input: _Dollars,
        output: _Dollars,
        cached: _Dollars | None = None,
        cache_write: _Dollars | None = None,
        per_call: _Dollars = 0,
        above: "tuple[int, Price] | None" = None,
    ) -> None:
        rates = {
            "input": input,
            "output": output,
            "cached": input if cached is None else cached,
            "cache_write": input if cache_write is None else cache_write,
            "per_call": per_call,
        }
        for name, rate in rates.items():
            object.__setattr__(self, name, money(rate))
        object.__setattr__(self, "_itemised", None)
        object.__setattr__(self, "_fitted", None)
        match above:
            case None | (int(), Price()):
                object.__setattr__(self, "above", above)
            case _:
                raise InvalidInput("A price's tier is a pair, as in above=(200_000, Price(...)).")

    def cost(self, usage: TokenUsage) -> Decimal | None:
        """Return the cost of a call, or None if its token counts are unknown."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        if self._itemised and usage.raw and (exact := self._itemised(usage)) is not None:
            return exact
        price = tiers(self, usage.input_tokens)[-1]
        cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
        millionths = (
            max(0, usage.input_tokens - cached - written) * price.input
            + cached * price.cached
            + written * price.cache_write
            + usage.output_tokens * price.output
        )
        return price.per_call + millionths / _MILLION


def itemised(price: Price, cost: Callable[[TokenUsage], Decimal | None]) -> Price:
    """Let a price that was just made ask `cost` first, for usage that has the vendor's details."""
    object.__setattr__(price, "_itemised", cost)
    return price


def fitting(price: Price, fit: Callable[[Request, str], Price | None]) -> Price:
    """Let a price that was just made ask `fit` for the dearest rates of one request."""
    object.__setattr__(price, "_fitted", fit)
    return price


def fitted(price: Price | None, request: Request, provider: str) -> Price | None:
    """Return the price to reserve at for this request."""
    return (price and price._fitted and price._fitted(request, provider)) or price


def tiers(price: Price, input_tokens: int) -> list[Price]:
    """Return the prices that this much input reaches, ending with the one that applies."""
    reached = [price]
    while price.above is not None and input_tokens > price.above[0]:
        reached.append(price := price.above[1])
    return reached


def ceiling(price: Price, input_tokens: int) -> tuple[Decimal, Decimal]:
    """Return the most that this much input can cost, and the most that each output token can."""
    reached = tiers(price, input_tokens)
    asking = max(
        tier.per_call + input_tokens * max(tier.input, tier.cached, tier.cache_write) / _MILLION
        for tier in reached
    )
    return asking, max(tier.output for tier in reached) / _MILLION

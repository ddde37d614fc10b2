"""Limits and amounts of the resources that runs spend."""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Self

from .._values.errors import InvalidInput, require_namespace
from .._values.json import JsonObject

Amounts = dict[str, Any]
"""Resource to amount: a `Decimal` for cost, a `float` for duration, and otherwise an `int`."""

_COUNTED = ("tokens", "turns", "tool_calls", "delegations")
_BUILT_IN = frozenset({*_COUNTED, "cost", "duration"})


def money(amount: Decimal | int | str) -> Decimal:
    """Read an exact amount of US dollars, refusing floats and negative amounts."""
    if isinstance(amount, bool) or not isinstance(amount, Decimal | int | str):
        raise InvalidInput(f"Money must be exact: write '{amount}' as a string or a Decimal.")
    try:
        exact = Decimal(amount)
    except InvalidOperation:
        raise InvalidInput(f"{amount!r} is not an amount of dollars, such as '0.50'.") from None
    if not exact.is_finite() or exact < 0:
        raise InvalidInput(f"Money must be finite and not negative, unlike {amount}.")
    return exact


def _checked(resource: str, amount: Any) -> Any:
    if type(amount) is int and amount >= 0 and resource in _COUNTED:
        return amount
    if resource == "cost":
        return money(amount)
    if resource not in _BUILT_IN:
        require_namespace(resource, "The counter")
    allowed = (int, float) if resource == "duration" else (int,)
    if type(amount) not in allowed or not 0 <= amount < float("inf"):
        unit = "a number of seconds" if resource == "duration" else "a whole number"
        raise InvalidInput(f"{resource} must be {unit}, zero or more, unlike {amount!r}.")
    return amount


class _Resources:
    __slots__ = ("_amounts",)

    def __init__(
        self,
        *,
        tokens: int | None = None,
        cost: Decimal | int | str | None = None,
        duration: float | None = None,
        turns: int | None = None,
        tool_calls: int | None = None,
        delegations: int | None = None,
        counters: Mapping[str, int] | None = None,
    ) -> None:
        self._amounts: Amounts = {}
        if tokens is not None:
            self._amounts["tokens"] = _checked("tokens", tokens)
        if cost is not None:
            self._amounts["cost"] = money(cost)
        if duration is not None:
            self._amounts["duration"] = _checked("duration", duration)
        if turns is not None:
            self._amounts["turns"] = _checked("turns", turns)
        if tool_calls is not None:
            self._amounts["tool_calls"] = _checked("tool_calls", tool_calls)
        if delegations is not None:
            self._amounts["delegations"] = _checked("delegations", delegations)
        for name, amount in counters.items() if counters else ():
            require_namespace(name, "The counter")
            if amount is not None:
                self._amounts[name] = _checked(name, amount)

    @classmethod
    def _of(cls, amounts: Amounts) -> Self:
        made = cls.__new__(cls)
        made._amounts = amounts
        return made

    @property
    def counters(self) -> dict[str, int]:
        """The counters that packages and applications name, such as `myapp.emails`."""
        return {r: n for r, n in self._amounts.items() if r not in _BUILT_IN}

    def to_json(self) -> JsonObject:
        """Give the amounts as JSON, with cost as decimal text."""
        return amounts_to_json(self._amounts)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Read what `to_json` gave."""
        return cls._of({r: _checked(r, n) for r, n in data.items()})

    def __repr__(self) -> str:
        shown = [f"{r}={n!r}" for r, n in self._amounts.items() if r in _BUILT_IN]
        shown += [f"counters={self.counters}"] if self.counters else []
        return f"{type(self).__name__}({', '.join(shown)})"


def amounts_to_json(amounts: Amounts) -> JsonObject:
    data = dict(amounts)
    if "cost" in data:
        data["cost"] = format(data["cost"], "f")
    return data


class Budget(_Resources):
    """Limits on spending. An unset limit is unlimited, and zero allows none.

    `cost` is in US dollars and `duration` in seconds of running time. `a & b` takes the tighter
    of each limit.
    """

    __slots__ = ()

    def limit(self, resource: str) -> Any:
        """Give the limit on a resource, such as `"tokens"`, or None if it has none."""
        return self._amounts.get(resource)

    def __and__(self, other: "Budget") -> "Budget":
        theirs = other._amounts
        tighter = {r: n for r, n in self._amounts.items() if r not in theirs or n < theirs[r]}
        return Budget._of(theirs | tighter)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Budget) and self._amounts == other._amounts

    def __hash__(self) -> int:
        return hash(frozenset(self._amounts.items()))


class Usage(_Resources):
    """Amounts spent, or about to be. An unset amount is zero, and usages add up."""

    __slots__ = ()

    @property
    def tokens(self) -> int:
        """Model tokens, input and output together."""
        return int(self._amounts.get("tokens", 0))

    @property
    def cost(self) -> Decimal:
        """Exact US dollars."""
        return Decimal(self._amounts.get("cost", 0))

    @property
    def duration(self) -> float:
        """Seconds of running time."""
        return float(self._amounts.get("duration", 0))

    @property
    def turns(self) -> int:
        """Turns of agents' loops."""
        return int(self._amounts.get("turns", 0))

    @property
    def tool_calls(self) -> int:
        """Attempts at tool calls. A replay is none."""
        return int(self._amounts.get("tool_calls", 0))

    @property
    def delegations(self) -> int:
        """Tasks handed to other agents."""
        return int(self._amounts.get("delegations", 0))

    def __add__(self, other: "Usage") -> "Usage":
        sums = {r: n + self._amounts.get(r, 0) for r, n in other._amounts.items()}
        return Usage._of(self._amounts | sums)

    def _less(self, other: "Usage") -> "Usage":
        """Subtract, leaving out what comes to nothing or less."""
        left = {r: n - other._amounts.get(r, 0) for r, n in self._amounts.items()}
        return Usage._of({r: n for r, n in left.items() if n > 0})

    def _spent(self) -> frozenset[tuple[str, Any]]:
        return frozenset(item for item in self._amounts.items() if item[1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Usage) and self._spent() == other._spent()

    def __hash__(self) -> int:
        return hash(self._spent())

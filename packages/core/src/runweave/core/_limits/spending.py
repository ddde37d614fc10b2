"""Tokens and cost by day, account and model."""

from collections.abc import Iterable
from datetime import date, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple, Self

from .budget import money

_EPOCH, _DAY = date(1970, 1, 1), 86_400


def day_of(time: float) -> str:
    """Give the UTC date of a Unix time, as in `2026-03-31`."""
    return _date(int(time // _DAY))


@lru_cache(maxsize=8)
def _date(days: int) -> str:
    return (_EPOCH + timedelta(days)).isoformat()


class Line(NamedTuple):
    """Where spending is listed. `model` is None for what was not paid to a known model."""

    day: str
    account: str | None
    model: str | None


class Lines(dict[Line, tuple[int, Decimal]]):
    """The tokens and cost of each line. Stored as `[[DAY, ACCOUNT, MODEL, TOKENS, COST], ...]`."""

    def add(self, line: Line, tokens: int, cost: Decimal) -> None:
        """Add to a line, or subtract. One that comes to nothing is removed."""
        before = self.get(line, (0, Decimal(0)))
        self[line] = total = before[0] + tokens, before[1] + cost
        if not any(total):
            del self[line]

    def merge(self, other: "Lines", sign: int = 1) -> None:
        for line, (tokens, cost) in other.items():
            self.add(line, sign * tokens, sign * cost)

    def to_json(self) -> list[Any]:
        return [[*line, tokens, format(cost, "f")] for line, (tokens, cost) in self.items()]

    @classmethod
    def from_json(cls, rows: Iterable[Any]) -> Self:
        return cls({Line(*line): (int(tokens), money(cost)) for *line, tokens, cost in rows})

"""Reads what was spent, from the totals or from each run."""

from collections.abc import AsyncIterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from .._limits.spending import Lines
from .._storage.protocol import Store
from .._values.labels import require_labels
from .executions import find_all, find_marked
from .summary import Summary
from .totals import read_totals


class Spent(NamedTuple):
    """Tokens and cost that went to one model on one day in UTC, as in `2026-03-31`."""

    day: str
    account: str | None
    model: str | None
    tokens: int
    cost: Decimal
    labels: Mapping[str, str]


async def read_spending(
    store: Store,
    *,
    account: str | None = None,
    labels: Mapping[str, str] | None = None,
    by_run: bool = False,
) -> AsyncIterator[Spent]:
    """Give spending from the totals, which have no labels; or from each run that matches.

    Runs are read if `labels` or `by_run` is given.
    """
    async for lines, found in _sources(store, account, require_labels(labels), by_run):
        for line, (tokens, cost) in lines.items():
            if account in (None, line.account):
                yield Spent(*line, tokens, cost, found)


async def _sources(
    store: Store, account: str | None, labels: Mapping[str, str], by_run: bool
) -> AsyncIterator[tuple[Lines, Mapping[str, str]]]:
    if not (labels or by_run):
        yield await read_totals(store), {}
        return
    is_marked = labels or account is not None
    async for header, _ in find_marked(store, labels, account) if is_marked else find_all(store):
        summary = Summary.of(header)
        yield summary.spent, summary.labels

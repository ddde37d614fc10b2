"""Totals of tokens and cost, by day, model, account and label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from runweave.core import InvalidInput, JsonObject, Store, get_account
from runweave.core.extend import Spent, read_spending

_GROUPS, _LABEL = ("day", "month", "account", "model"), "label:"


@dataclass(frozen=True, slots=True)
class Total:
    """What one group has spent."""

    group: dict[str, str | None]
    """Its value for each name in `by`, or None where a run has no such account, model or label."""
    tokens: int
    cost: Decimal

    def to_json(self) -> JsonObject:
        """Give the total as `runweave spending --json` prints it."""
        return {**self.group, "tokens": self.tokens, "cost": format(self.cost, "f")}


async def spending(
    store: Store,
    *,
    by: str | Sequence[str] = (),
    account: str | None = None,
    labels: Mapping[str, str] | None = None,
    since: date | None = None,
    until: date | None = None,
) -> list[Total]:
    """Total the tokens and cost of each group, in order of the groups' values.

    `by` names any of `day`, `month`, `account`, `model` and `label:KEY`. `since` and `until` are
    days in UTC, both included. Without labels this reads stored totals, which it first brings up
    to date. With them it reads each run that matches, so deleted runs are left out.
    """
    names = [by] if isinstance(by, str) else list(by)
    for name in names:
        if name not in _GROUPS and not (name.startswith(_LABEL) and name != _LABEL):
            raise InvalidInput(f"Group by {', '.join(_GROUPS)} or label:KEY, not by {name!r}.")
    if any(day is not None and type(day) is not date for day in (since, until)):
        raise InvalidInput("Spending is kept by the day, so `since` and `until` are dates.")
    if account is not None:
        await get_account(store, account)  # a mistyped name must not give an empty bill
    first, last = (since or date.min).isoformat(), (until or date.max).isoformat()
    by_label = any(name.startswith(_LABEL) for name in names)
    totals: dict[tuple[str | None, ...], tuple[int, Decimal]] = {}
    async for spent in read_spending(store, account=account, labels=labels, by_run=by_label):
        if first <= spent.day <= last:
            group = tuple(_value(spent, name) for name in names)
            tokens, cost = totals.get(group, (0, Decimal(0)))
            totals[group] = tokens + spent.tokens, cost + spent.cost
    ordered = sorted(totals, key=lambda group: [(value is None, value or "") for value in group])
    return [Total(dict(zip(names, group, strict=True)), *totals[group]) for group in ordered]


def _value(spent: Spent, name: str) -> str | None:
    if name.startswith(_LABEL):
        return spent.labels.get(name.removeprefix(_LABEL))
    values = {"day": spent.day, "month": spent.day[:7], "account": spent.account}
    return values.get(name, spent.model)

"""The `--max-...` flags: each changes one limit of the budget that a run has stored."""

from decimal import Decimal
from typing import Literal

from runweave.core import Budget, NotFound, Store, get_execution

Unlimited = Literal["unlimited"]


async def stored_budget(store: Store, id: str | None) -> Budget:
    """Give a run's stored budget, or no limits for a run that is new."""
    try:
        return Budget() if id is None else (await get_execution(store, id)).budget
    except NotFound:
        return Budget()


def with_flags(stored: Budget, **flags: int | Decimal | Unlimited | None) -> Budget | None:
    """Give the stored budget with the limits that flags name changed, or None if none does."""
    if not (named := {resource: limit for resource, limit in flags.items() if limit is not None}):
        return None
    limits = stored.to_json() | named
    return Budget.from_json({r: limit for r, limit in limits.items() if limit != "unlimited"})

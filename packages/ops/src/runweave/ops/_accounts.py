"""Accounts as an operator names and changes them."""

from decimal import Decimal
from difflib import get_close_matches
from typing import Literal

from runweave.core import (
    Budget,
    NotFound,
    Store,
    get_account,
    list_accounts,
    list_executions,
    set_account,
)


async def require_account(store: Store, name: str | None) -> None:
    """Raise `NotFound` if a filter names an account that the store has never heard of."""
    if name is None or await list_executions(store, account=name, limit=1):
        return
    if name not in (names := [account.name for account in await list_accounts(store)]):
        hints = (f" Did you mean {near!r}?" for near in get_close_matches(name, names, 1))
        raise NotFound(f"There is no account {name!r} in this store.{''.join(hints)}")


async def change_account(
    store: Store,
    name: str,
    *,
    tokens: int | Literal["unlimited"] | None = None,
    cost: Decimal | int | str | None = None,
    per: Literal["day", "month", "all"] | None = None,
) -> bool:
    """Change what is given and keep the rest, creating the account if need be. Says if it did.

    `"unlimited"` lifts a limit. `set_account` replaces all of them instead.
    """
    try:
        found = await get_account(store, name)
        limits, period, is_new = found.limits.to_json(), found.per, False
    except NotFound:
        limits, period, is_new = {}, None, True
    limits |= {r: limit for r, limit in (("tokens", tokens), ("cost", cost)) if limit is not None}
    budget = Budget.from_json({r: limit for r, limit in limits.items() if limit != "unlimited"})
    await set_account(store, name, budget, per=None if per == "all" else per or period)
    return is_new

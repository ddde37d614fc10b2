"""The stream `account:HASH`: an account's limits, its spending, and what runs hold of the rest.

All of it is in the summary. Each change adds an empty entry, so that of two writers who read the
same balance only one succeeds.

    name, limits, per
    spent   {PERIOD: USAGE}, for `all` and the last few months and days, whatever `per` is
    holds   {EXECUTION_ID: [RUN_ID, DAY, COUNTED, SIZE, WAITING]}

Invariants:

- A run starts a call only within the size of its hold, and a hold grows only into what is free.
- What a run has spent is in `spent` up to its hold's `counted`. The rest is in the run's own
  summary, so anyone who holds the lease of a dead run can settle its hold exactly.
"""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self

from .._limits.budget import Budget, Usage
from .._limits.spending import day_of
from .._storage.checksums import FORMAT, Chain, require_format
from .._storage.protocol import Append, Header, Store
from .._values.errors import Conflict, NotFound, parsing
from .._values.json import JsonObject, digest, dump_json
from .journal import run_stream
from .summary import Summary

Period = Literal["day", "month"]
KIND = "account"
_ALL, _KEPT_PERIODS = "all", 3
_NOTHING = Usage()


@dataclass(frozen=True, slots=True)
class Hold:
    """The part of an account that one invocation may spend without asking."""

    run: str
    """The id of its root run."""
    day: str
    counted: Usage
    """The execution's usage when the hold was last settled."""
    size: Usage
    waiting: bool = False
    """Whether the run waits for others to give back what they hold."""

    def to_json(self) -> list[Any]:
        return [self.run, self.day, self.counted.to_json(), self.size.to_json(), self.waiting]


@dataclass(slots=True)
class Balance:
    """An account as it is stored. Change only a `copy` of one that others may be reading."""

    name: str
    limits: Budget = field(default_factory=Budget)
    per: Period | None = None
    spent: dict[str, Usage] = field(default_factory=dict)
    holds: dict[str, Hold] = field(default_factory=dict)
    chain: Chain | None = field(default=None, compare=False)
    """The end of its stream, or None if it is not stored yet."""

    @classmethod
    def of(cls, header: Header) -> Self:
        chain, stored, what = Chain.of(header), header.summary, f"The stream {header.stream!r}"
        require_format(stored, what)
        with parsing(what):
            spent = {period: Usage.from_json(usage) for period, usage in stored["spent"].items()}
            holds = {
                id: Hold(run, day, Usage.from_json(counted), Usage.from_json(size), waiting)
                for id, (run, day, counted, size, waiting) in stored["holds"].items()
            }
            limits = Budget.from_json(stored["limits"])
            return cls(stored["name"], limits, stored["per"], spent, holds, chain)

    def to_json(self) -> JsonObject:
        return {
            "v": FORMAT,
            "name": self.name,
            "limits": self.limits.to_json(),
            "per": self.per,
            "spent": {period: usage.to_json() for period, usage in self.spent.items()},
            "holds": {id: hold.to_json() for id, hold in self.holds.items()},
        }

    def copy(self) -> Self:
        return replace(self, spent=dict(self.spent), holds=dict(self.holds))

    def spent_on(self, day: str) -> Usage:
        """Give what is settled for the period that holds a day."""
        period = day if self.per == "day" else day[:7] if self.per == "month" else _ALL
        return self.spent.get(period, _NOTHING)

    def renews(self, day: str) -> datetime | None:
        """Give the start of the period after the one that holds a day."""
        start = datetime.fromisoformat(day).replace(tzinfo=UTC)
        if self.per == "month":
            return (start.replace(day=28) + timedelta(days=4)).replace(day=1)
        return start + timedelta(days=1) if self.per else None

    def settle(self, id: str, usage: Usage, today: str) -> None:
        """Count what an execution has spent beyond its hold's `counted`, and remove the hold.

        What the hold covered belongs to the day on which it was given, and any more to `today`.
        """
        hold = self.holds.pop(id)
        added = usage._less(hold.counted)
        if hold.day != today:
            later = added._less(hold.size)
            later = Usage._of({r: n for r, n in later._amounts.items() if r in hold.size._amounts})
            self._add(today, later)
            added = added._less(later)
        self._add(hold.day, added)

    def _add(self, day: str, usage: Usage) -> None:
        for period in (_ALL, day[:7], day) if usage._amounts else ():
            if period not in self.spent:
                others = sorted(other for other in self.spent if len(other) == len(period))
                for old in others[:-_KEPT_PERIODS]:
                    del self.spent[old]
            self.spent[period] = self.spent.get(period, _NOTHING) + usage


def account_stream(name: str) -> str:
    return f"{KIND}:{digest(name)[:32]}"


async def read_balance(store: Store, name: str, known: Balance | None = None) -> Balance:
    """Read an account, or raise `NotFound`. Gives `known` itself if that is up to date."""
    if (header := await store.header(account_stream(name))) is None:
        raise NotFound(
            f"There is no account {name!r} in this store. Create it with `set_account`, or with "
            "`runweave account NAME --max-tokens N`.",
            metadata={"account.name": name},
        )
    unchanged = known is not None and known.chain and known.chain.length == header.length
    return known if known is not None and unchanged else Balance.of(header)


async def write_balance(store: Store, balance: Balance) -> None:
    """Store a balance. Raises `Conflict` if the account has changed since it was read."""
    chain = balance.chain or Chain(account_stream(balance.name))
    append = Append(chain.stream, chain.length, [{"v": FORMAT}], kind=KIND)
    append.summary = dump_json(balance.to_json())
    after = chain.seal(append)
    await store.append([append])
    balance.chain = after


async def update_balance(
    store: Store, name: str, change: Callable[[Balance], None], known: Balance | None = None
) -> Balance:
    """Apply `change` to the newest balance and store the result, again if another writer won."""
    conflicts = 0
    while True:
        known = await read_balance(store, name, known)
        change(changed := known.copy())
        if changed == known:
            return known
        try:
            await write_balance(store, changed)
        except Conflict:
            conflicts += 1
            await asyncio.sleep(os.urandom(1)[0] / 255 * min(conflicts, 20) / 500)
        else:
            return changed


async def settle_ended(store: Store, name: str, id: str, successor: str | None = None) -> None:
    """Settle the hold of an execution whose lease the caller holds, if it left one behind.

    The calls that it had in flight count as spent, and all else comes back. A hold of the
    root run `successor` is left alone.
    """
    header = await store.header(run_stream(id))

    def change(balance: Balance) -> None:
        if (hold := balance.holds.get(id)) is None or hold.run == successor:
            return
        if header is None:  # it died before its first commit, so it made no call
            balance.settle(id, hold.counted, hold.day)
        else:
            summary = Summary.of(header)
            balance.settle(id, summary.worst_case, max(hold.day, day_of(summary.time / 1e6)))

    await update_balance(store, name, change)

"""A run's share of an account: a meter above the run's own, with a stored hold behind it.

The hold is taken as a block, so most calls fit it and write nothing. `_ceiling` is how far this
invocation's spending and reservations may go on it. It is lowered before a smaller hold is written,
and raised only once a larger one is stored.

`charge` and `reserve` cannot wait for the store. Beyond the ceiling they are checked against the
last known balance, and the run is then overdrawn: `cover` must pass before its next effect.
"""

import asyncio
import time
from contextlib import suppress
from decimal import ROUND_DOWN, Decimal
from typing import Any

import anyio

from .._limits.budget import Amounts, Usage
from .._limits.meter import Meter
from .._limits.spending import day_of
from .._records.balance import Balance, Hold, settle_ended
from .._storage.lease import GRACE
from .._storage.protocol import Lease, Store
from .._values.clock import Clock
from .._values.errors import BudgetExceeded, StoreError
from .shared import Draft, SharedAccount

PATIENCE = 60.0
"""How long a call waits for other runs' holds while nothing on the account is spent or freed."""

_POLL = 0.05
_BLOCK_SHARE = 64  # a block is at most this fraction of what is free, and less among many runs
_CENT_PARTS = Decimal("0.000001")
_LARGEST_BLOCK = Decimal(10**12)  # a far larger one has too many digits to be rounded


class Allowance(Meter):
    """Holds one invocation of an execution to its account. It puts itself above `root`."""

    _is_plain = False

    def __init__(self, store: Store, name: str, id: str, root: Meter, clock: Clock) -> None:
        super().__init__(parent=root._parent, owner=root._owner)
        self._run, self._id = root._id, f"{root._id}/account"
        self._lock, self._allowance = root._lock, self
        root._parent, root._allowance = self, self
        self.account = SharedAccount.of(store, name)
        self._execution, self._clock = id, clock
        self._earlier = root.usage  # of other invocations, which have settled their own holds
        self._ceiling: Amounts = {}
        self._wanted: Amounts = {}
        self._day, self._overdrawn = "", False
        self._planned: tuple[Amounts, str] | None = None
        self._is_stored = self._is_lost = self._is_closed = False
        self._one_at_a_time = asyncio.Lock()

    async def open(self) -> None:
        """Take the first block. Raises `NotFound` for an unknown account."""
        self.account.members[self._run] = self
        await self.account.update(self)
        if not self._is_stored:  # an earlier invocation died with a hold
            await settle_ended(self.account.store, self.account.name, self._execution, self._run)
            await self.account.update(self)

    async def close(self) -> None:
        """Give back all that is unspent. If that fails, the next to need it does so."""
        self._is_closed = True
        try:
            with anyio.move_on_after(GRACE, shield=True), suppress(StoreError):
                await self.account.update(self)
        finally:
            self.account.members.pop(self._run, None)

    async def tick(self, poll: float) -> None:
        """Learn of new limits, and give back what is unused if another run waits for it."""
        await self.account.refresh(poll / 2)
        if any(hold.waiting for hold in self.account.balance.holds.values()):
            await self.account.update(self)
            await self.account.reclaim()

    async def draw(self, more: Amounts) -> None:
        """Return, with no further await, once the hold covers `more`; see `Meter.cover`."""
        if self._covers(more):
            return
        async with self._one_at_a_time:
            self._wanted = more
            try:
                await self._draw(more)
            finally:
                self._wanted = {}

    async def _draw(self, more: Amounts) -> None:
        account, since, progress = self.account, 0.0, None
        seen: Balance | None = None
        while not self._covers(more):
            if account.balance is not seen:
                await account.update(self)
                seen = account.balance
                continue
            if self._is_lost or self._is_closed:
                raise Lease(self._execution, "").lost()
            for resource, total in self._short_of(more):
                if total > self._limit(resource):
                    raise self._exceeded(resource, total)
            if progress != (now := (seen.spent, seen.limits)):
                since, progress = time.monotonic(), now
            elif time.monotonic() - since > PATIENCE and (short := self._short_of(more)):
                raise self._exceeded(*short[0], held_by_others=True)
            await account.reclaim()
            await account.wait_for_change(seen, _POLL)
            if self._day != self._today():
                seen = None

    def _covers(self, more: Amounts) -> bool:
        if not (more or self._overdrawn):
            return True
        return self._day == self._today() and not self._short_of(more)

    def _short_of(self, more: Amounts) -> list[tuple[str, Any]]:
        """Give each limited resource that would pass the ceiling, with its total."""
        short, limits = [], self.account.balance.limits._amounts
        with self._lock:
            for resource in limits:
                if self._overdrawn or more.get(resource):
                    total = self._committed.get(resource, 0) + more.get(resource, 0)
                    if total > min(self._ceiling.get(resource, 0), self._highest(resource, more)):
                        short.append((resource, total))
            self._overdrawn = self._overdrawn and bool(short)
        return short

    def _highest(self, resource: str, more: Amounts) -> Any:
        """Give the limit as it is now, which binds new work even within the hold."""
        return self._limit(resource) if more.get(resource) else self._ceiling.get(resource, 0)

    def _today(self) -> str:
        return day_of(self._clock.time())

    def give_back(self, draft: Draft) -> None:
        """As `Member.give_back`."""
        balance, id, today = draft.balance, self._execution, self._today()
        self._planned, hold = None, balance.holds.get(id)
        with self._lock:
            used, committed = dict(self._used), dict(self._committed)
            kept = committed
            if self._wanted and self._covers(self._wanted):  # just granted, and not yet reserved
                kept = (Usage._of(committed) + Usage._of(self._wanted))._amounts
            self._ceiling = {r: min(n, kept.get(r, 0)) for r, n in self._ceiling.items()}
            if hold is not None and hold.run == self._run:
                draft.settle(id, self._earlier + Usage._of(used), today)
            elif self._is_stored:
                self._is_lost, self._ceiling = True, {}  # whoever took the lease has settled it
        if not (self._is_lost or self._is_closed or id in balance.holds):
            ceiling = {r: self._ceiling.get(r, 0) for r in balance.limits._amounts}
            self._put(draft, used, ceiling, today, waiting=False)

    def take(self, draft: Draft) -> None:
        """As `Member.take`."""
        if self._planned is None:
            return
        balance, (ceiling, today) = draft.balance, self._planned
        hold, spent = balance.holds[self._execution], balance.spent_on(today)._amounts
        used = hold.counted._less(self._earlier)._amounts
        free = {
            r: limit - spent.get(r, 0) - draft.held.get(r, 0)
            for r, limit in balance.limits._amounts.items()
        }
        top = {r: max(ceiling[r], used.get(r, 0)) for r in free}  # as far as it is paid for
        with self._lock:
            asked = [r for r in free if self._overdrawn or self._wanted.get(r)]
            total = {r: self._committed.get(r, 0) + self._wanted.get(r, 0) for r in asked}
        added = {r: max(total[r] - top[r], 0) for r in asked if total[r] > ceiling[r]}
        if any(amount > free[r] for r, amount in added.items()):
            self._put(draft, used, ceiling, today, waiting=self._one_at_a_time.locked())
            return
        share = 0 if draft.is_short else _BLOCK_SHARE + 4 * len(balance.holds)
        for resource in free:
            if (left := free[resource] - added.get(resource, 0)) >= 0:
                ceiling[resource] = top[resource] + added.get(resource, 0) + _part(left, share)
        self._put(draft, used, ceiling, today, waiting=False)

    def _put(
        self, draft: Draft, used: Amounts, ceiling: Amounts, today: str, *, waiting: bool
    ) -> None:
        left = {r: max(top - used.get(r, 0), 0) for r, top in ceiling.items()}
        size = Usage._of({r: Decimal(n) if r == "cost" else n for r, n in left.items()})
        counted = self._earlier + Usage._of(used)
        draft.put(self._execution, Hold(self._run, today, counted, size, waiting))
        self._planned = ceiling, today

    def confirm(self) -> None:
        """As `Member.confirm`."""
        if self._planned is not None:
            with self._lock:
                (self._ceiling, self._day), self._is_stored = self._planned, True

    def unsettled(self, resource: str) -> Any:
        """As `Member.unsettled`."""
        hold = self.account.balance.holds.get(self._execution)
        if hold is None or hold.run != self._run:
            return 0
        return self._committed.get(resource, 0) - self._settled(hold, resource)

    def _settled(self, hold: Hold | None, resource: str) -> Any:
        if hold is None or hold.run != self._run:
            return self._used.get(resource, 0)
        return hold.counted._amounts.get(resource, 0) - self._earlier._amounts.get(resource, 0)

    def _limit(self, resource: str) -> Any:
        """Give the most that this invocation could spend, if other runs spent no more."""
        balance = self.account.balance
        if (limit := balance.limits.limit(resource)) is None:
            return None
        spent = balance.spent_on(self._today())._amounts.get(resource, 0)
        return limit - spent + self._settled(balance.holds.get(self._execution), resource)

    def _users(self) -> int:
        return max(len(self.account.balance.holds), 1)

    def _admit(self, resource: str, total: Any, limit: Any) -> None:
        super()._admit(resource, total, limit)
        if total > self._ceiling.get(resource, 0) or self._day != self._today():
            others = (each for each in list(self.account.members.values()) if each is not self)
            if total + (theirs := sum(other.unsettled(resource) for other in others)) > limit:
                raise self._exceeded(resource, total, theirs=theirs)
            self._overdrawn = True

    def _exceeded(
        self, resource: str, attempted: Any, *, held_by_others: bool = False, theirs: Any = 0
    ) -> BudgetExceeded:
        balance = self.account.balance
        limit, renews = balance.limits.limit(resource), balance.renews(self._today())
        total = attempted + theirs + limit - self._limit(resource)
        fact = f"this work brings it to {total}"
        if held_by_others:
            fact = "other runs have reserved what is left of it"
        later = f", or wait until {renews:%Y-%m-%d} (UTC)," if renews else ""
        return BudgetExceeded(
            f"The account {balance.name!r} has a limit for {resource} of {limit}"
            f"{f' a {balance.per}' if balance.per else ''}, and {fact}. "
            f"Raise it with `runweave account`{later} and run again.",
            metadata={
                "budget.resource": resource,
                "budget.limit": str(limit),
                "budget.attempted": str(total),
                "budget.owner": None,
                "budget.reservation": False,
                "budget.account": balance.name,
                "budget.needed": str(attempted - self._committed.get(resource, 0)),
                "budget.meter": self._id,
            },
        )


def _part(amount: Any, share: int) -> Any:
    if not share:
        return 0
    if isinstance(amount, Decimal):
        return min(amount / share, _LARGEST_BLOCK).quantize(_CENT_PARTS, ROUND_DOWN)
    return amount // share

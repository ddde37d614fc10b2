"""Enforces budgets with a tree of meters, one for each run and each reservation.

A meter's `committed` amount is what it has used plus what is set aside below it. It claims that
much from its parent, except that an open reservation claims its whole size. Every operation is
a change of one meter's claim carried up the tree, under the tree's one lock.
"""

import threading
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, Protocol, Self

from .._values.errors import BudgetExceeded, InvalidInput
from .._values.ids import new_id, segment
from .._values.json import JsonObject
from .budget import Amounts, Budget, Usage, amounts_to_json

_METER = "budget.meter"  # tells apart limits that are equal, or whose owners share a name

_NOTHING = Usage()
_FORFEITED = (
    "Of that, {} was forfeited: it was reserved for calls that were cut off, as by a crash, and "
    "counts as spent because they may have been billed. "
)


class Owner:
    """Names the run that a meter belongs to. Holding the run itself would make a cycle."""

    __slots__ = ("execution_id", "id", "path", "title")

    def __init__(self, id: str, execution_id: str, title: str, path: str = "") -> None:
        self.id, self.execution_id, self.path = id, execution_id, path
        self.title = title
        """What a message calls the root: the execution's id, or its name if the id is generated."""

    def address(self, name: str = "") -> str:
        return "/".join(filter(None, (segment(self.execution_id), self.path, name)))

    def readable(self, name: str = "") -> str:
        return "/".join(filter(None, (self.title, self.path, name)))


class Source(Protocol):
    """An account's share, from which a tree of meters draws."""

    async def draw(self, more: Amounts) -> None: ...


class Meter:
    """Counts what is spent at and below one point of a run tree, and refuses what will not fit.

    `owner` is the run that its refusals name.
    """

    __slots__ = (
        "_allowance",
        "_committed",
        "_forfeited",
        "_id",
        "_limits",
        "_lock",
        "_nested",
        "_notify",
        "_on_spend",
        "_owner",
        "_parent",
        "_reservations",
        "_used",
    )
    _is_plain = True
    """False for a reservation or an account's share, which may refuse more than `_limits` say."""

    def __init__(
        self,
        budget: Budget | None = None,
        *,
        parent: "Meter | None" = None,
        notify: Callable[[], None] | None = None,
        owner: Owner | None = None,
    ) -> None:
        self._owner = owner
        self._id = self._new_id(parent)
        self._reservations = 0  # made so far
        self._limits: Amounts = budget._amounts if budget else {}
        self._parent = parent
        self._lock: threading.RLock = parent._lock if parent else threading.RLock()
        self._notify = notify
        self._allowance: Source | None = None  # set on the root meter of a run with an account
        self._on_spend: Callable[[Amounts, str | None], None] | None = (
            parent._on_spend if parent else None
        )
        self._used: Amounts = {}
        self._committed: Amounts = {}
        self._forfeited = _NOTHING  # the part of `_used` that was reserved and then forfeited
        self._nested: dict[Reservation, None] = {}

    @property
    def usage(self) -> Usage:
        """What has been spent here and below."""
        with self._lock:
            return Usage._of(dict(self._used))

    def _used_json(self) -> JsonObject:
        with self._lock:
            return amounts_to_json(self._used)

    @property
    def reserved(self) -> Usage:
        """What is set aside below and not yet spent."""
        with self._lock:
            if self._committed == self._used:
                return Usage._of({})
            held = {r: n - self._used.get(r, 0) for r, n in self._committed.items()}
        return Usage._of({r: n for r, n in held.items() if n})

    def remaining(self, resource: str, *, fair: bool = False) -> Any:
        """Give the largest charge of a resource that would pass, or None if nothing limits it.

        With `fair`, what is left of an account is divided among the runs that are using it.
        """
        least = None
        with self._lock:
            meter: Meter | None = self
            while meter is not None:
                if (limit := meter._limit(resource)) is not None:
                    left = max(limit - meter._committed.get(resource, 0), limit * 0)
                    if fair:
                        left = type(left)(left / meter._users())
                    least = left if least is None else min(least, left)
                    if isinstance(meter, Reservation):
                        break
                meter = meter._parent
        return least

    def charge(self, usage: Usage) -> None:
        """Pay ahead of work. If any resource will not fit, raise `BudgetExceeded` and pay none."""
        with self._lock:
            self._require_room(usage._amounts)
            self._spend(usage._amounts)
        if self._notify:
            self._notify()

    async def cover(self, usage: Usage = _NOTHING) -> None:
        """Draw enough from the run's account, if it has one, to charge or reserve `usage` next.

        It also draws for what was charged or reserved without it. It waits while other runs hold
        what is missing, and raises `BudgetExceeded` if the account cannot pay.
        """
        meter: Meter | None = self
        while meter is not None and meter._allowance is None:
            meter = meter._parent
        if meter is not None and meter._allowance is not None:
            await meter._allowance.draw(self._claimed_from(meter, usage._amounts))

    def _claimed_from(self, top: "Meter", amounts: Amounts) -> Amounts:
        """Give the part of a charge that the reservations below `top` do not pay."""
        meter: Meter | None = self
        with self._lock:
            while meter is not None and meter is not top:
                if isinstance(meter, Reservation) and meter._open:
                    left = meter._remainder()
                    amounts = {r: n - left.get(r, 0) for r, n in amounts.items()}
                meter = meter._parent
        return {r: n for r, n in amounts.items() if n > 0}

    def record(self, usage: Usage, *, model: str | None = None) -> None:
        """Count what was spent already, then raise `BudgetExceeded` if it passed a limit.

        `model` is whom it was paid to, as in `openai:gpt-5`, for the totals of spending.
        """
        with self._lock:
            self._spend(usage._amounts, model)
        if self._notify:
            self._notify()
        self.check()

    def check(self) -> None:
        """Raise `BudgetExceeded` if usage is above a limit, here or further up."""
        meter: Meter | None = self
        while meter is not None:
            for resource in meter._limits:
                limit, used = meter._limit(resource), meter._used.get(resource, 0)
                if limit is not None and used > limit:
                    raise meter._exceeded(resource, used)
            meter = meter._parent

    def _restore(self, usage: Usage, forfeited: Usage, budget: Budget) -> None:
        """Restore spending and limits after a restart. The meters above restore their own."""
        with self._lock:
            self._limits, self._forfeited = budget._amounts, forfeited
            for resource, amount in usage._amounts.items():
                if resource != "duration":
                    self._used[resource] = self._used.get(resource, 0) + amount
                    self._committed[resource] = self._committed.get(resource, 0) + amount

    def reserve(self, usage: Usage, *, name: str = "") -> "Reservation":
        """Set capacity aside, or raise `BudgetExceeded`. Use the result in a `with` block.

        `name` is the work that it is for, which its refusals give below the run's address.
        """
        return self.reserve_all([usage], names=[name])[0]

    def reserve_all(
        self, usages: Sequence[Usage], *, names: Sequence[str] = ()
    ) -> "list[Reservation]":
        """Make every reservation, in order, or none. `names` has one name for each, if any."""
        if names and len(names) != len(usages):
            raise InvalidInput("Give one name for each reservation, or no names.")
        with self._lock:
            total = sum(usages, Usage())._amounts
            self._require_room(total)
            for resource, amount in total.items():
                self._commit(resource, amount)
            return [
                Reservation(usage, self, name)
                for usage, name in zip(usages, names or repeat(""), strict=False)
            ]

    def imposes(self, error: "BudgetExceeded") -> bool:
        """Say whether the limit that refused is set here or above, and not below or elsewhere."""
        own = error.metadata.get(_METER) == self._id
        return own or (self._parent is not None and self._parent.imposes(error))

    def _new_id(self, parent: "Meter | None") -> str:
        return self._owner.id if self._owner else new_id()

    def _exceeded(self, resource: str, attempted: Any) -> BudgetExceeded:
        """Give the error for a resource whose total would be, or is, above this meter's limit."""
        limit, (owner, owner_name) = self._limits[resource], self._describe_owner()
        lost = self._forfeited.to_json().get(resource)
        return BudgetExceeded(
            f"The budget for {resource} is {limit}, and this work brings it to {attempted}. "
            + (_FORFEITED.format(lost) if lost else "")
            + (
                f"Raise the limit of {owner_name} and run again."
                if owner_name
                else "Raise the limit and run again."
            ),
            metadata={
                "budget.resource": resource,
                "budget.limit": str(limit),
                "budget.attempted": str(attempted),
                "budget.owner": owner,
                "budget.reservation": isinstance(self, Reservation),
                _METER: self._id,
            },
        )

    def _describe_owner(self) -> tuple[str | None, str]:
        """Give the address of the limit's owner, and how a message should name it."""
        if (run := self._owner) is None:
            return None, ""
        return run.address(), f"the run {run.readable()!r}"

    def _is_within(self, other: "Meter") -> bool:
        return self is other or (self._parent is not None and self._parent._is_within(other))

    def _limit(self, resource: str) -> Any:
        return self._limits.get(resource)

    def _users(self) -> int:
        return 1

    def _admit(self, resource: str, total: Any, limit: Any) -> None:
        if total > limit:
            raise self._exceeded(resource, total)

    def _claim(self, resource: str, committed: Any) -> Any:
        return committed

    def _require_room(self, amounts: Amounts) -> None:
        if "duration" in amounts:
            raise InvalidInput("Duration is measured, and cannot be charged or reserved.")
        payer: Meter | None = self
        while payer is not None and payer._is_plain and not payer._limits:
            payer = payer._parent
        if payer is None:  # nothing from here up could refuse
            return
        while payer is not None and not isinstance(payer, Reservation):
            payer = payer._parent
        if payer is not None and not payer._open:
            raise InvalidInput("The reservation has closed. Charge the run, or reserve again.")
        for resource, amount in amounts.items():
            meter: Meter | None = self
            while meter is not None and amount:
                if (limit := meter._limit(resource)) is not None:
                    before = meter._committed.get(resource, 0)
                    meter._admit(resource, after := before + amount, limit)
                    amount = meter._claim(resource, after) - meter._claim(resource, before)
                meter = meter._parent

    def _commit(self, resource: str, amount: Any, spent: Any = None) -> None:
        """Carry a change of claim up the tree, and with it what has been `spent`."""
        meter: Meter | None = self
        while meter is not None:
            if spent is not None:
                meter._used[resource] = meter._used.get(resource, 0) + spent
            if amount:
                before = meter._committed.get(resource, 0)
                after = meter._committed[resource] = before + amount
                if meter._limits:
                    amount = meter._claim(resource, after) - meter._claim(resource, before)
            meter = meter._parent

    def _spend(self, amounts: Amounts, model: str | None = None) -> None:
        if self._on_spend is not None and ("tokens" in amounts or "cost" in amounts):
            self._on_spend(amounts, model)
        for resource, amount in amounts.items():
            if resource != "duration":
                self._commit(resource, amount, amount)


class Reservation(Meter):
    """Capacity set aside for one piece of work. Leaving its `with` block releases the remainder.

    Spending under it is refused beyond its balance. A resource that it does not name draws on the
    enclosing budget.
    """

    __slots__ = ("_name", "_open")
    _is_plain = False

    def __init__(self, size: Usage, parent: Meter, name: str = "") -> None:
        budget = Budget._of(size._amounts)
        super().__init__(budget, parent=parent, notify=parent._notify, owner=parent._owner)
        self._name, self._open = name, True
        for above in self._enclosing():
            above._nested[self] = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.release()

    def release(self) -> None:
        """Give back the remainder. Doing so again changes nothing."""
        with self._lock:
            if not self._open:
                return
            self._open = False
            for above in self._enclosing():
                del above._nested[self]
            assert self._parent is not None
            for resource, left in self._remainder().items():
                self._parent._commit(resource, -left)

    def forfeit(self) -> None:
        """Turn the remainder into usage, nested reservations included, and close."""
        with self._lock:
            if not self._open:
                return
            for reservation in [*reversed(self._nested), self]:
                reservation._spend(left := reservation._remainder())
                meter = reservation._parent
                while meter is not None:
                    meter._forfeited += Usage._of(left)
                    meter = meter._parent
                reservation.release()
        if self._notify:
            self._notify()

    def _new_id(self, parent: Meter | None) -> str:
        assert parent is not None
        parent._reservations += 1
        return f"{parent._id}/{parent._reservations}"

    def _describe_owner(self) -> tuple[str | None, str]:
        if (run := self._owner) is None:
            return self._name or None, "the reservation"
        if not self._name:
            return run.address(), f"the reservation made in {run.readable()!r}"
        return run.address(self._name), f"the reservation for {run.readable(self._name)!r}"

    def _remainder(self) -> Amounts:
        left = {r: size - self._committed.get(r, 0) for r, size in self._limits.items()}
        return {r: n for r, n in left.items() if n > 0}

    def _enclosing(self) -> "list[Reservation]":
        found, meter = [], self._parent
        while meter is not None:
            if isinstance(meter, Reservation):
                found.append(meter)
            meter = meter._parent
        return found

    def _limit(self, resource: str) -> Any:
        return self._limits.get(resource) if self._open else None

    def _claim(self, resource: str, committed: Any) -> Any:
        return max(committed, self._limits.get(resource, 0)) if self._open else committed

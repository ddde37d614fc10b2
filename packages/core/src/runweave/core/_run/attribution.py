"""Records whose an execution is, and what it spends: its index, its share and its totals."""

from collections.abc import Container
from functools import partial
from typing import TYPE_CHECKING

from .._limits.budget import Amounts, Usage
from .._limits.meter import Meter
from .._records.index import index_appends, index_kinds
from .._records.summary import Summary
from .._storage.protocol import Append, Store
from .._values.clock import Clock
from .marks import Marks

if TYPE_CHECKING:
    from .._accounts.allowance import Allowance

_NOTHING = Usage()


class Attribution:
    """The account and labels of one invocation, and the writes that they add to its commits."""

    def __init__(self, id: str, marks: Marks, meter: Meter, clock: Clock) -> None:
        self.marks = marks
        self._id, self._meter, self._clock = id, meter, clock
        self._allowance: Allowance | None = None
        self._appends: list[Append] = []
        self._parent: Attribution | None = None
        self._spawned: set[Meter] = set()

    def restore(self, summary: Summary) -> None:
        """Take on the stored marks, and count the calls that a dead owner had in flight."""
        self.marks = Marks(summary.account, summary.labels).joined(self.marks, self._id)
        if summary.reserved.tokens or summary.reserved.cost:
            summary.add_lost_calls()

    def index(self, kind: str, stored: Container[str]) -> None:
        """List the execution under its marks with the next commit, unless that is `stored`."""
        kinds = index_kinds(kind, self.marks.account, self.marks.labels)
        self._appends += index_appends(self._id, kinds, stored)

    async def open(self, store: Store, summary: Summary, parent: "Attribution | None") -> None:
        """Begin to count spending, and take a share of the account unless a parent has one."""
        from .._records.totals import mark_uncounted  # late, as only a stored run needs it

        account = self.marks.account
        summary.account, summary.labels = account, self.marks.labels
        self._meter._on_spend = partial(_note_spending, summary, self._clock)
        self._appends.append(mark_uncounted(self._id))
        self._parent = parent
        if parent is not None:
            with self._meter._lock:
                parent._spawned.add(self._meter)
        if account is not None and not self._is_paid_above():
            from .._accounts.allowance import Allowance

            self._allowance = Allowance(store, account, self._id, self._meter, self._clock)
            await self._allowance.open()

    def _is_paid_above(self) -> bool:
        return self._parent is not None and self._parent.marks.account is not None

    def billed_elsewhere(self) -> Usage:
        """Give the calls in flight that another run answers for. Hold the meter's lock.

        A spawned run's are reserved in its parent too, and a crash must bill them once: to the run
        that draws on the account, or if no account is above it, to the spawned run.
        """
        if self._is_paid_above():
            return self._meter.reserved
        if not self._spawned or self.marks.account is not None:
            return _NOTHING
        return sum((meter.reserved for meter in self._spawned), _NOTHING)

    def take_appends(self) -> list[Append]:
        """Give the writes for a commit, which are outside the manifest. Hold the meter's lock."""
        appends, self._appends = self._appends, []
        return appends

    async def tick(self, poll: float) -> None:
        if self._allowance is not None:
            await self._allowance.tick(poll)

    async def close(self) -> None:
        if self._parent is not None:
            with self._meter._lock:
                self._parent._spawned.discard(self._meter)
        if self._allowance is not None:
            await self._allowance.close()


def _note_spending(summary: Summary, clock: Clock, amounts: Amounts, model: str | None) -> None:
    summary.add_spending(Usage._of(amounts), clock.time(), model)

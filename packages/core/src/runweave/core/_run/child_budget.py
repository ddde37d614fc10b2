"""Keeps a child run's own budget and spending across restarts."""

from collections.abc import Callable

from .._limits.budget import Budget
from .._limits.meter import Meter
from .._records.child_budget import SPENT, is_child_budget, read_part, read_total
from .._values.errors import parsing
from .checkpoint import Checkpoint, CheckpointOwner, checkpoint_stream


class ChildBudget:
    """Restores a child run's spending into its meter, and stores the total with every commit."""

    def __init__(
        self, run: CheckpointOwner, meter: Meter, checkpoint: Checkpoint, budget: Budget | None
    ) -> None:
        self._execution, self._meter, self._checkpoint = run.execution, meter, checkpoint
        with parsing(f"The spending of {run.address!r}"):
            last = checkpoint.payloads[-1] if checkpoint.payloads else {}
            earlier = read_total(last)
            forfeited = read_part(last, "forfeited") + read_part(last, "reserved")
        self._stored_limits = _limits(checkpoint)
        self._stored = {key: value for key, value in last.items() if key != "limits"}
        self.budget = self._stored_limits if budget is None else budget
        """The one given, or else the stored one."""
        meter._restore(earlier, forfeited, self.budget)
        self._began = run.execution.clock.monotonic() - earlier.duration
        run.execution.before_commit.append(self._record_total)

    @property
    def duration(self) -> float:
        return round(self._execution.clock.monotonic() - self._began, 3)

    def close(self) -> None:
        self._execution.before_commit.remove(self._record_total)
        self._record_total()

    def _record_total(self) -> None:
        meter = self._meter
        with meter._lock:
            usage, parts = meter.usage, {"reserved": meter.reserved, "forfeited": meter._forfeited}
        spent = (usage + parts["reserved"]).to_json()
        spent |= {name: part.to_json() for name, part in parts.items() if part._amounts}
        if self.budget.limit("duration"):
            spent["duration"] = self.duration
        if self.budget != self._stored_limits:
            self._checkpoint.append(spent | {"limits": self.budget.to_json()})
        elif spent != self._stored:
            self._checkpoint.append(spent)
        self._stored, self._stored_limits = spent, self.budget


async def open_child_budget(
    run: CheckpointOwner, budget: Budget | None, child: Callable[[str], CheckpointOwner]
) -> Checkpoint | None:
    """Open a child's record of spending, unless no limit holds for it."""
    execution, limited = run.execution, budget is not None and budget != Budget()
    if not (limited or execution._summary.child_budgets):
        return None
    if execution._child_budgets is None:  # one listing, rather than a read for every child
        store = execution.store if execution.continues else None
        headers = await store.headers(kind="checkpoint", root=execution.id) if store else []
        found = {header.stream for header in headers if is_child_budget(header)}
        execution._child_budgets = found | (execution._child_budgets or set())
    stream = checkpoint_stream(f"{run.address}/{SPENT}")
    if not limited and stream not in execution._child_budgets:
        return None
    execution._child_budgets.add(stream)
    execution._summary.child_budgets = True
    checkpoint = await Checkpoint.open(child(SPENT), kind="runweave.spent", version=1)
    assert checkpoint._log is not None
    checkpoint._log._is_progress = False
    stored = _limits(checkpoint)
    if limited or (budget is None and stored != Budget()):
        return checkpoint
    if stored != Budget():
        checkpoint.append(checkpoint.payloads[-1] | {"limits": {}})
    return None


def _limits(checkpoint: Checkpoint) -> Budget:
    limits = [payload["limits"] for payload in checkpoint.payloads if "limits" in payload]
    with parsing(f"The checkpoint {checkpoint.id!r}"):
        return Budget.from_json(limits[-1] if limits else {})

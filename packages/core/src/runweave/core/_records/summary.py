"""The header of the stream `run:ID`, which holds an execution's state after its last commit."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from .._limits.budget import Budget, Usage
from .._limits.spending import Line, Lines, day_of
from .._storage.checksums import FORMAT, Chain, require_format
from .._storage.protocol import Header
from .._values.errors import parsing
from .._values.failure import Failure
from .._values.inbox import Wait
from .._values.json import JsonObject
from .journal import run_stream

ENDED = ("completed", "failed", "cancelled")

_NOTHING, _NO_LIMITS = Usage(), Budget()


@dataclass(slots=True)
class Summary:
    """What a resume or a listing needs to know of an execution, without reading its entries."""

    name: str = ""
    run: str | None = None
    """The id of the root run of the last invocation."""
    limits: Budget = _NO_LIMITS
    usage: Usage = _NOTHING
    reserved: Usage = _NOTHING
    billed_elsewhere: Usage = _NOTHING
    """The part of `reserved` that a crash puts on the bill of a run above or below this one."""
    forfeited: Usage = _NOTHING
    """The part of `usage` that was reserved for work whose real usage is unknown."""
    control: int = 0
    """How many entries of the control stream have been handled."""
    time: int = 0
    """The last time given to an event, in microseconds."""
    child_budgets: bool = False
    """Whether any child has a budget of its own."""
    account: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    metadata_at: int | None = None
    """The offset of the last entry that has metadata."""
    spent: Lines = field(default_factory=Lines)
    """The tokens and cost that this execution paid itself: no fork's original, and none spawned."""
    waits: tuple[Wait, ...] = ()
    wakes_at: datetime | None = None
    failure: Failure | None = None

    @property
    def worst_case(self) -> Usage:
        """What counts as spent if the run is dead: its usage and its calls in flight."""
        total = (self.usage + self.reserved)._amounts
        return Usage._of({r: n for r, n in total.items() if r != "duration"})

    def add_spending(self, usage: Usage, time: float, model: str | None = None) -> None:
        self.spent.add(Line(day_of(time), self.account, model), usage.tokens, usage.cost)

    def add_lost_calls(self) -> None:
        """Add the calls that were in flight to the spending of a run that has died."""
        self.add_spending(self.reserved._less(self.billed_elsewhere), self.time / 1e6)

    @classmethod
    def of(cls, header: Header) -> Self:
        what, stored = f"The execution {execution_of(header)!r}", header.summary
        Chain.of(header)  # checks it
        require_format(stored, what)
        with parsing(what):
            wakes_at = stored.get("wakes_at")
            summary = cls(
                name=stored["name"],
                run=stored["run"],
                limits=Budget.from_json(stored["limits"]),
                usage=Usage.from_json(stored["usage"]),
                reserved=Usage.from_json(stored["reserved"]),
                billed_elsewhere=Usage.from_json(stored.get("billed_elsewhere", {})),
                forfeited=Usage.from_json(stored.get("forfeited", {})),
                control=int(stored["control"]),
                time=int(stored["time"]),
                child_budgets=bool(stored.get("accounts")),
                account=stored.get("account"),
                labels=dict(stored.get("labels", {})),
                metadata_at=stored.get("metadata_at") if "spent" in stored else 0,
                spent=Lines.from_json(stored.get("spent", ())),
                waits=tuple(map(Wait.from_json, stored.get("waits", ()))),
                wakes_at=None if wakes_at is None else datetime.fromisoformat(wakes_at),
                failure=Failure.from_json(stored["failure"]) if "failure" in stored else None,
            )
            if "spent" not in stored:  # format 1 did not say when, or to whom
                summary.add_spending(summary.usage, summary.time / 1e6)
        return summary

    def to_json(self) -> JsonObject:
        stored = {
            "v": FORMAT,
            "control": self.control,
            "name": self.name,
            "run": self.run,
            "limits": self.limits.to_json(),
            "usage": self.usage.to_json(),
            "reserved": self.reserved.to_json(),
            "time": self.time,
            "spent": self.spent.to_json(),
        }
        if self.metadata_at is not None:
            stored["metadata_at"] = self.metadata_at
        if self.forfeited._amounts:
            stored["forfeited"] = self.forfeited.to_json()
        if self.child_budgets:
            stored["accounts"] = True
        if self.account:
            stored["account"] = self.account
        if self.labels:
            stored["labels"] = self.labels
        if self.billed_elsewhere._amounts:
            stored["billed_elsewhere"] = self.billed_elsewhere.to_json()
        if self.failure:
            stored["failure"] = self.failure.to_json()
        if self.waits:
            stored["waits"] = [wait.to_json() for wait in self.waits]
        if self.wakes_at:
            stored["wakes_at"] = self.wakes_at.isoformat()
        return stored


def execution_of(header: Header) -> str:
    return header.stream.removeprefix(run_stream(""))

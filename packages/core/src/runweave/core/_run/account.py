"""A child's own budget and what it has spent, kept across restarts as the root's are.

Each payload of the checkpoint `ADDRESS/~spent` has the amounts spent, with those reserved added
in: as for the root, what was reserved when the process died counts as spent. It may also have
`reserved` and `forfeited`, which are parts of those amounts, and `limits` if they have changed.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from .._limits.budget import Budget, Usage
from .._storage.protocol import Header
from .._values.errors import parsing
from .._values.json import JsonObject
from .checkpoint import Checkpoint, checkpoint_stream

if TYPE_CHECKING:
    from .run import Run

_NAME = "~spent"
_NOT_AMOUNTS = ("reserved", "forfeited", "limits")


class Account:
    """Carries earlier spending into a run's meter, and stores the new total with every commit."""

    def __init__(self, run: "Run", book: Checkpoint, budget: Budget | None) -> None:
        self._run, self._book = run, book
        with parsing(f"The spending of {run.address!r}"):
            last = book.payloads[-1] if book.payloads else {}
            earlier = _amounts(last)
            forfeited = _part(last, "forfeited") + _part(last, "reserved")
        self._stored_limits = _limits(book)
        self._stored = {key: value for key, value in last.items() if key != "limits"}
        self.budget = self._stored_limits if budget is None else budget
        """The one given, or else the stored one."""
        run.meter._carry(earlier, forfeited, self.budget)
        self._began = run.cancellation.clock.monotonic() - earlier.duration
        run.execution.before_commit.append(self._note)

    @staticmethod
    async def book(run: "Run", budget: Budget | None) -> Checkpoint | None:
        """Open a child's record of spending, unless no limit holds for it."""
        execution, limited = run.execution, budget is not None and budget != Budget()
        if not (limited or execution._summary.accounts):
            return None
        if execution._accounts is None:  # one listing, rather than a read for every child
            store = execution.store if execution.continues else None
            headers = await store.headers(kind="checkpoint", root=execution.id) if store else []
            found = {header.stream for header in headers if is_account(header)}
            execution._accounts = found | (execution._accounts or set())
        stream = checkpoint_stream(f"{run.address}/{_NAME}")
        if not limited and stream not in execution._accounts:
            return None
        execution._accounts.add(stream)
        execution._summary.accounts = True
        book = await Checkpoint.open(run.child(_NAME), kind="runweave.spent", version=1)
        assert book._log is not None
        book._log._is_progress = False
        stored = _limits(book)
        if limited or (budget is None and stored != Budget()):
            return book
        if stored != Budget():
            book.append(book.payloads[-1] | {"limits": {}})
        return None

    @property
    def duration(self) -> float:
        return round(self._run.cancellation.clock.monotonic() - self._began, 3)

    def close(self) -> None:
        self._run.execution.before_commit.remove(self._note)
        self._note()

    def _note(self) -> None:
        meter = self._run.meter
        with meter._lock:
            usage, parts = meter.usage, {"reserved": meter.reserved, "forfeited": meter._forfeited}
        spent = (usage + parts["reserved"]).to_json()
        spent |= {name: part.to_json() for name, part in parts.items() if part._amounts}
        if self.budget.limit("duration"):
            spent["duration"] = self.duration
        if self.budget != self._stored_limits:
            self._book.append(spent | {"limits": self.budget.to_json()})
        elif spent != self._stored:
            self._book.append(spent)
        self._stored, self._stored_limits = spent, self.budget


def is_account(header: Header) -> bool:
    return header.kind == "checkpoint" and header.stream.endswith(f"/{_NAME}")


def rewound(
    header: Header, entry: JsonObject, refunds: Mapping[str, Usage], total: Usage
) -> JsonObject:
    """Give an account's last entry in a fork: without reservations, or the refunds below it.

    `total` is the fork's usage. It bounds an older entry, which does not say what was reserved.
    """
    below, payload = header.stream.partition("/")[2].removesuffix(_NAME), entry["data"]
    refunded = (usage for path, usage in refunds.items() if path.startswith(below))
    spent = _amounts(payload)._less(sum(refunded, _part(payload, "reserved")))
    kept = {key: payload[key] for key in ("forfeited", "limits") if key in payload}
    return entry | {"data": spent._less(spent._less(total)).to_json() | kept}


def _limits(book: Checkpoint) -> Budget:
    limits = [payload["limits"] for payload in book.payloads if "limits" in payload]
    with parsing(f"The checkpoint {book.id!r}"):
        return Budget.from_json(limits[-1] if limits else {})


def _amounts(payload: JsonObject) -> Usage:
    return Usage.from_json({key: n for key, n in payload.items() if key not in _NOT_AMOUNTS})


def _part(payload: JsonObject, name: str) -> Usage:
    return Usage.from_json(payload.get(name, {}))

"""What a child with a budget of its own has spent, kept across restarts as the root's is.

As for the root, what was reserved when the process died counts as spent.
"""

from typing import TYPE_CHECKING

from ._budget import Usage
from ._checkpoint import Checkpoint
from ._errors import parsing

if TYPE_CHECKING:
    from ._run import Run


class Account:
    """Carries earlier spending into a run's meter, and stores the new total with every commit."""

    def __init__(self, run: "Run", book: Checkpoint, *, timed: bool) -> None:
        self._run, self._book, self._timed = run, book, timed
        self._stored = book.payloads[-1] if book.payloads else {}
        with parsing(f"The spending of {run.address!r}"):
            earlier = Usage.from_json(self._stored)
        run.meter._carry(earlier)
        self._began = run.cancellation.clock.monotonic() - earlier.duration
        run.execution.before_commit.append(self._note)

    @staticmethod
    async def book(run: "Run") -> Checkpoint:
        return await Checkpoint.open(run.child("~spent"), kind="runweave.spent", version=1)

    @property
    def duration(self) -> float:
        return round(self._run.cancellation.clock.monotonic() - self._began, 3)

    def close(self) -> None:
        self._run.execution.before_commit.remove(self._note)
        self._note()

    def _note(self) -> None:
        spent = (self._run.meter.usage + self._run.meter.reserved).to_json()
        if self._timed:
            spent["duration"] = self.duration
        if spent != self._stored:
            self._book.append(spent)
            self._stored = spent

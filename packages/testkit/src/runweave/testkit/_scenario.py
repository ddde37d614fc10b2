"""A root run whose events are the same every time."""

from collections.abc import Iterable

from runweave.core import Budget, Event, Grantable, MemoryJournal, Run, Store

from ._clock import ManualClock, sequential_ids

__all__ = ["RunScenario"]


class RunScenario:
    """An isolated root `run`, with a `journal` in memory, a manual `clock` and counted ids.

    Enter the run as any other: `async with scenario.run as run`.
    """

    def __init__(
        self,
        *,
        grant: Iterable[Grantable] = (),
        budget: Budget | None = None,
        timeout: float | None = None,
        policies: Iterable[object] = (),
        store: Store | None = None,
        clock: ManualClock | None = None,
    ) -> None:
        self.clock = clock or ManualClock()
        self.journal = MemoryJournal()
        self.run = Run(
            id="test",
            store=store,
            grant=grant,
            budget=budget,
            timeout=timeout,
            journal=self.journal,
            policies=policies,
            clock=self.clock,
            ids=sequential_ids(),
        )

    @property
    def events(self) -> tuple[Event, ...]:
        """All that the run and its descendants have recorded so far."""
        return self.journal.events

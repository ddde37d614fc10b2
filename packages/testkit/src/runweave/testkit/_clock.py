"""Time and ids that a test controls."""

import asyncio
import heapq
import itertools
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar, Unpack

from runweave.core import InvalidInput, MemoryStore, Outcome, RunOptions
from runweave.core.extend import new_id

__all__ = ["ManualClock", "sequential_ids"]

_NEW_YEAR_2026 = 1_767_225_600.0
_MOST_RESUMES = 1000

Ended = TypeVar("Ended", bound=Outcome[Any])


class ManualClock:
    """A `Clock` that moves only when it is told to. Give it to a run, a store or a router."""

    def __init__(self, start: float = _NEW_YEAR_2026) -> None:
        self._start = start
        self._elapsed = 0.0
        self._order = itertools.count()
        self._timers: list[tuple[float, int]] = []
        self._callbacks: dict[int, Callable[[], None]] = {}

    def time(self) -> float:
        """Return the wall time, which `advance` and `jump` move."""
        return self._start + self._elapsed

    def monotonic(self) -> float:
        """Return the seconds by which it has been advanced."""
        return self._elapsed

    def now(self) -> datetime:
        """Return the wall time as a `datetime` in UTC."""
        return datetime.fromtimestamp(self.time(), UTC)

    def advance(self, seconds: float | timedelta) -> None:
        """Move on, firing each timer and ending each sleep that falls due, in order."""
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        if not seconds >= 0:
            raise InvalidInput(f"A clock cannot advance by {seconds}. To set it back, use `jump`.")
        end = self._elapsed + seconds
        while self._timers and self._timers[0][0] <= end:
            when, number = heapq.heappop(self._timers)
            if callback := self._callbacks.pop(number, None):
                self._elapsed = max(self._elapsed, when)
                callback()
        self._elapsed = end

    async def fast_forward(
        self, program: Callable[..., Awaitable[Ended]], /, **options: Unpack[RunOptions]
    ) -> Ended:
        """Run a program on this clock, advancing to each `wakes_at` and running it again.

        `program` takes `RunOptions`, as `partial(agent.run, "Remind me")` does. Returns the first
        outcome that time alone cannot move on. Signals time out and approvals expire on the way.
        """
        options = {"store": MemoryStore(clock=self), "id": new_id(), "clock": self, **options}
        for _ in range(_MOST_RESUMES):
            if (wakes_at := (outcome := await program(**options)).wakes_at) is None:
                return outcome
            self.advance(max(wakes_at.timestamp() - self.time(), 0))
        raise InvalidInput(
            f"The program still sleeps after {_MOST_RESUMES:,} resumes. If it never ends, run it "
            "and call `advance` yourself."
        )

    def jump(self, seconds: float) -> None:
        """Move the wall clock alone, either way, as a correction of the system's time does."""
        self._start += seconds

    async def sleep(self, seconds: float) -> None:
        """Wait until the clock has been advanced by `seconds`."""
        if seconds <= 0:
            return await asyncio.sleep(0)
        due = asyncio.Event()
        cancel = self.call_at(self._elapsed + seconds, due.set)
        try:
            await due.wait()
        finally:
            cancel()

    def call_at(self, when: float, callback: Callable[[], None]) -> Callable[[], None]:
        """Call back once advanced to the monotonic time `when`; return a function to cancel."""
        number = next(self._order)
        self._callbacks[number] = callback
        heapq.heappush(self._timers, (when, number))

        def cancel() -> None:
            self._callbacks.pop(number, None)

        return cancel


def sequential_ids(start: int = 1) -> Callable[[], str]:
    """Return a run's `ids=` function, whose UUIDv7s count up, the same in every test run."""
    numbers = itertools.count(start)
    millis = f"{int(_NEW_YEAR_2026 * 1000):012x}"
    return lambda: f"{millis[:8]}-{millis[8:]}-7000-8000-{next(numbers):012x}"

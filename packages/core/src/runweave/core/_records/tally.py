"""Counts of runs by the day on which they began, how they stand, and how long they have worked."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from .._limits.spending import day_of
from .._storage.protocol import Header
from .summary import Summary

# Each bound is at most half as large again as the one before, up to some eleven days.
_BOUNDS = [
    round(step * 10.0**power, 3) for power in range(-2, 6) for step in (1, 1.5, 2, 3, 4, 5, 7)
] + [1e6]


class Group(NamedTuple):
    """Runs that are counted together. None of it is content."""

    day: str
    status: str
    cause: str | None
    """`Failure.cause`, for failed runs that stored one."""
    seconds: float | None
    """For completed runs, a round number of seconds within which they did their work."""


class Tally(Counter[Group]):
    """The number of runs in each group. Stored as `[[DAY, STATUS, CAUSE, SECONDS, RUNS], ...]`."""

    @classmethod
    def of(cls, header: Header, summary: Summary) -> Self:
        """Count one run."""
        bound = _BOUNDS[min(bisect_left(_BOUNDS, summary.usage.duration), len(_BOUNDS) - 1)]
        status = header.status or "running"
        cause = summary.failure.cause if summary.failure else None
        return cls(
            [Group(day_of(header.created), status, cause, bound if status == "completed" else None)]
        )

    def to_json(self) -> list[Any]:
        return [[*group, runs] for group, runs in self.items() if runs > 0]

    @classmethod
    def from_json(cls, rows: Iterable[Any]) -> Self:
        return cls({Group(*group): int(runs) for *group, runs in rows})

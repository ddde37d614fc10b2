"""The time axis of a waterfall, in percent of its width.

A run may wait for days between seconds of work, so each pause is drawn at one small width.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import floor, log10

_PAUSE, _ALL_PAUSES, _THINNEST = 3.0, 24.0, 0.4

Bar = tuple[float, float]
"""A left edge and a width."""


class Timeline:
    def __init__(self, intervals: Sequence[tuple[float, float]]) -> None:
        self._intervals = intervals
        self._starts = [start for start, _ in intervals]
        self._worked = [0.0, *accumulate(end - start for start, end in intervals)]
        pauses = len(intervals) - 1
        self._pause = min(_PAUSE, _ALL_PAUSES / max(pauses, 1))
        self._scale = (100 - pauses * self._pause) / max(self._worked[-1], 1e-6)

    def bar(self, start: float, end: float) -> Bar:
        left = min(self._place(start), 100 - _THINNEST)
        return round(left, 2), round(max(self._place(end) - left, _THINNEST), 2)

    def pauses(self) -> list[Bar]:
        """Give the pauses, unless they are too many to tell apart."""
        if self._pause < 1:
            return []
        return [(round(self._place(end), 2), self._pause) for _, end in self._intervals[:-1]]

    def ticks(self) -> Iterator[tuple[float, float]]:
        """Give a few round numbers of seconds at work, each with its place."""
        least = max(self._worked[-1] / 5, 0.001)
        clock = next(size for size in (3600, 60, 1) if size <= max(2 * least, 1))
        unit = clock * 10 ** floor(log10(least / clock))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
        for seconds in (step * count for count in range(5)):
            interval = bisect_right(self._worked, seconds, hi=len(self._starts)) - 1
            if (place := seconds * self._scale + interval * self._pause) < 90:
                yield seconds, round(place, 2)

    def _place(self, time: float) -> float:
        interval = max(bisect_right(self._starts, time) - 1, 0)
        start, end = self._intervals[interval]
        worked = self._worked[interval] + min(max(time, start), end) - start
        return min(worked * self._scale + (interval + (time > end)) * self._pause, 100)

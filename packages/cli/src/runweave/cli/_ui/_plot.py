"""Lays out bars by day, in percent of a plot's width and height, so that it fits any screen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from math import floor, log10

_DATES = 4


@dataclass(frozen=True, slots=True)
class Bar:
    series: str
    title: str
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True, slots=True)
class Plot:
    series: list[str]
    bars: list[Bar]
    levels: list[tuple[float, str]]
    """The height and label of each line of the grid."""
    dates: list[tuple[float, str]]


def plot(
    days: Sequence[date],
    series: Mapping[str, Sequence[float]],
    words: Callable[[float], str],
    *,
    stacked: bool = True,
) -> Plot:
    """Lay out a value for each day of each series: on top of each other, or else side by side."""
    columns = list(zip(*series.values(), strict=True))
    top = _round_up(max(sum(column) if stacked else max(column) for column in columns))
    step, bars = 100 / len(days), []
    width = step * 0.76 / (1 if stacked else len(series))
    for place, (day, column) in enumerate(zip(days, columns, strict=False)):
        x, floor_ = (place + 0.12) * step, 100.0
        for name, value in zip(series, column, strict=True):
            if value:
                height, title = max(100 * value / top, 1), f"{day}, {name}: {words(value)}"
                bars.append(
                    Bar(name, title, *(round(n, 2) for n in (x, floor_ - height, width, height)))
                )
                floor_ -= height * stacked
            x += width * (not stacked)
    named = range(len(days) - 1, -1, -max(round(len(days) / _DATES), 1))
    return Plot(
        list(series),
        bars,
        [(100 - 100 * share, words(top * share)) for share in (1, 0.5)],
        [(round((at + 0.5) * step, 2), f"{days[at]:%b} {days[at].day}") for at in named],
    )


def _round_up(value: float) -> float:
    """Give a round number whose half is round too."""
    unit = 10.0 ** floor(log10(value or 1))
    return next(unit * n for n in (2, 4, 6, 8, 10) if unit * n >= value)

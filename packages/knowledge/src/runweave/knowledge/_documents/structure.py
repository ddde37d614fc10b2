"""What several formats have in common: nested headings, and tables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from .._values import Block

Row = tuple[tuple[int, int] | None, Sequence[str]]
"""A row's lines, and its cells."""

_LONGEST_HEADING = 200


class Headings:
    """The headings above the place that a reader has reached."""

    def __init__(self) -> None:
        self._open: dict[int, str] = {}
        self.path = ""

    def enter(self, level: int, title: str) -> None:
        self._open = {above: text for above, text in self._open.items() if above < level}
        self._open[level] = " ".join(title.split())[:_LONGEST_HEADING]
        self.path = " > ".join(filter(None, self._open.values()))


def table(rows: Iterable[Row], place: Block) -> Iterator[Block]:
    """Give a block for each row. The header is the first row that is as full as most are."""
    tidy = [(lines, [" ".join(cell.split()) for cell in cells]) for lines, cells in rows]
    filled = [(lines, cells, sum(map(bool, cells))) for lines, cells in tidy if any(cells)]
    widths = Counter(width for _, _, width in filled)
    usual = max(widths, key=lambda width: (widths[width] * width, width), default=0)
    columns = ""
    for lines, cells, width in filled:
        while not cells[-1]:
            cells.pop()
        text = " | ".join(cells)
        if not columns and width >= max(usual - 1, min(usual, 2)):
            columns = text
        yield replace(place, text=text, lines=lines, columns=columns)

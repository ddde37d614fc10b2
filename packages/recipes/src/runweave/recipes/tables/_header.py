"""Finds the header among a table's first rows by their shape, or that there is none."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from ._amounts import read_amount
from ._dates import read_date

SAMPLE = 200
_NO_VALUE = frozenset({"n/a", "#n/a", "na", "nan", "none", "null", "unknown"})

Kind = Literal["date", "amount", "text", ""]


class Row(NamedTuple):
    """The trimmed cells of one row, and the line of the file on which it starts, from 1."""

    line: int
    cells: tuple[str, ...]


class Start(NamedTuple):
    """Where a table starts among some rows."""

    at: int
    has_header: bool = True
    rival_line: int | None = None
    """The line of another possible header, or 0 if there may be none."""


def find_start(rows: Sequence[Row]) -> Start:
    at = _header_by_shape(rows)
    is_title = _filled(rows[at].cells) == 1 or rows[at].cells[0].endswith(":")
    titled = is_title and at + 1 < len(rows) and _filled(rows[at + 1].cells) > 2
    kinds = column_kinds(rows[at + titled + 1 :])
    if _is_data(rows[first := at + titled].cells, kinds):
        while first and _is_data(rows[first - 1].cells, kinds):
            first -= 1
        if is_transaction(rows[first].cells):
            return Start(first, has_header=False)
        if not titled:
            return Start(first, rival_line=0)
    at, rival_line = _choose_header(rows, at)
    return Start(at, rival_line=rival_line)


def kind_of(cell: str) -> Kind:
    if not any(map(str.isdigit, cell)):
        return "text" if any(map(str.isalpha, cell)) else ""
    if read_date(cell) and not re.fullmatch(r"\d{5}(\.\d+)?", cell):
        return "date"
    return "amount" if read_amount(cell)[0] else "text"


def column_kinds(rows: Sequence[Row]) -> list[Kind]:
    """Give what each column mostly holds, blanks aside."""
    kinds: list[Kind] = []
    for n in range(min(usual_length(rows), SAMPLE)):
        found = Counter(kind_of(row.cells[n]) for row in rows[:50] if n < len(row.cells))
        kinds.append(max(found, key=lambda kind: found[kind] * bool(kind), default=""))
    return kinds


def is_transaction(cells: Sequence[str]) -> bool:
    """Say whether a row has both a date and an amount, as no header does."""
    return {"date", "amount"} <= {*map(kind_of, cells[:SAMPLE])}


def _is_data(cells: Sequence[str], kinds: Sequence[Kind]) -> bool:
    """Say whether a row has figures where the rows below have, and no word above any of theirs."""
    if not any(kinds) or len(cells) == 1:
        return not any(kinds) and is_transaction(cells)
    pairs = [(kind_of(cell), kind) for cell, kind in zip(cells, kinds, strict=False)]
    figures = [own == usual for own, usual in pairs if own and usual in ("date", "amount")]
    if is_transaction(cells) and len(cells) >= len(kinds) and 2 * sum(figures) > len(figures):
        return not cells[0].endswith(":")
    is_year = re.compile(r"(19|20)\d\d").fullmatch
    has_figures = any(
        kind_of(cell) in ("date", "amount") and not is_year(cell) for cell in cells[:SAMPLE]
    )
    return has_figures and bool(figures) and all(figures) and not cells[0].endswith(":")


def regularity(rows: Sequence[Row]) -> tuple[int, int]:
    """Score a delimiter: by its longest run of split rows, then by the rows split alike."""
    runs = (len(list(run)) for split, run in groupby(len(r.cells) > 1 for r in rows) if split)
    return max(runs, default=0), _mode(len(row.cells) for row in rows)[1]


def _mode(numbers: Iterator[int]) -> tuple[int, int]:
    """Give the commonest number above one, the earliest on a tie, and how often it occurs."""
    common = Counter(number for number in numbers if number > 1).most_common(1)
    return common[0] if common else (1, 0)


def usual_length(rows: Sequence[Row]) -> int:
    return _mode(len(row.cells) for row in rows)[0]


def _filled(cells: Sequence[str]) -> int:
    return len(cells) - cells.count("")


def _header_by_shape(rows: Sequence[Row]) -> int:
    """Find the first row that is as full as the table, unless that is plainly data already."""
    length, full = usual_length(rows), _mode(_filled(row.cells) for row in rows)[0]
    for at, (_, cells) in enumerate(rows):
        corner = not cells[0] and all(cells[1:]) and len(cells) == length  # an unnamed index
        if corner or (_filled(cells) >= max(full, length / 2) and not cells[0].endswith(":")):
            return at - 1 if at and _has_figures(cells) else at
    return 0


def _choose_header(rows: Sequence[Row], at: int) -> tuple[int, int | None]:
    """Return the header's position, and the line of another possible header, if any."""
    data = next((n for n in range(at + 1, len(rows)) if _has_figures(rows[n].cells)), 0)
    if (last := data - 1) > at and _names_figures(rows, last) and all(rows[last].cells[1:]):
        gap = rows[last].line - rows[last - 1].line > rows[data].line - rows[last].line
        remarks = all(row.cells[0].startswith("#") for row in rows[at:last])
        return (last, None) if gap or remarks else (at, rows[last].line)
    if at and not _names_figures(rows, at) and rows[at].line - rows[at - 1].line == 1:
        above = rows[at - 1].cells  # perhaps a header that leaves some column unnamed
        is_title = _has_figures(above) or above[0].startswith("#") or above[0].endswith(":")
        if not is_title and _filled(above) > max(1, len(rows[at].cells) / 2):
            return at, rows[at - 1].line
    return at, None


def _names_figures(rows: Sequence[Row], at: int) -> bool:
    """Say whether a row has a word above a column that holds nearly only figures."""
    below = rows[at + 1 :]
    for n, cell in enumerate(rows[at].cells[:SAMPLE]):
        if cell.casefold() not in _NO_VALUE and any(map(str.isalpha, cell)):
            filled = [row.cells[n : n + 1] for row in below if any(row.cells[n : n + 1])]
            if sum(map(_has_figures, filled)) > 0.9 * len(filled):
                return True
    return False


def _has_figures(cells: Sequence[str]) -> bool:
    """Say whether any cell is a number or a date, other than the years and months of a header."""
    return any(re.fullmatch(r"(?!(19|20)\d\d(-\d\d)?$)[-+(]?\d[\d.,/: )-]*", c) for c in cells)


def named_columns(header: tuple[str, ...], below: Sequence[Row]) -> tuple[str, ...]:
    """Drop the unnamed columns at the end, which a trailing separator makes, unless in use."""
    width = len(header)
    while not header[width - 1]:
        if 2 * sum(any(row.cells[width - 1 : width]) for row in below) > max(len(below), 2):
            break
        width -= 1
    return header[:width]

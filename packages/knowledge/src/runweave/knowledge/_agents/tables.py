"""Finds the tables and lists in passages."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, takewhile
from typing import NamedTuple

from .._values import Hit

Rows = list[list[str]]

_LIST_MARK = re.compile(r"\s*(?:[-*+•]|\d+[.)])\s+")
_CELL_END = re.compile(r"\t+| {2,}|: | [-–—=] |(?<=[^\W_]|%) (?=[$€£]?\d)")
_FIGURE = re.compile(r"\W*\d")
_YEAR = re.compile(r"\W*(?:19|20)\d\d\b")
_RULE = re.compile(r"\s*:?-{3,}:?\s*")
_SHORT_CELL = 5  # words; lines with longer parts are prose


class Table(NamedTuple):
    title: str
    header: list[str]
    """The columns' names, if it has them."""
    rows: Rows


def tables_in(passages: Iterable[Hit]) -> Iterator[Table]:
    """Give each table, whole if it runs over several passages."""
    found: dict[tuple[str, str, tuple[str, ...]], Rows] = {}
    for hit in passages:
        for header, rows in _tables(hit.text):
            found.setdefault((hit.path, hit.heading or hit.sheet, tuple(header)), []).extend(rows)
    for (_, title, names), rows in found.items():
        blank = min((len([*takewhile(lambda c: not c.strip(), row)]) for row in rows), default=0)
        yield Table(title, [*names[blank:]], [row[blank:] for row in rows])


def is_figure(cell: str) -> bool:
    return bool(_FIGURE.match(cell))


def _tables(text: str) -> Iterator[tuple[list[str], Rows]]:
    """Give each table's header and rows. In a PDF or a list, rows are short lines of one shape."""
    lines = [line for line in text.split("\n") if line.strip()]
    for has_bars, group in groupby(lines, lambda line: "|" in line):
        if has_bars:
            rows = [re.split(r"(?<!\\)\|", line.strip().removeprefix("|")) for line in group]
            yield (rows.pop(0) if _starts_with_header(rows) else []), rows
            continue
        above = ""
        for width, alike in groupby(group, lambda line: len(_cells(line))):
            rows = [*map(_cells, block := list(alike))]
            if len(rows) > 1 and width == 2:
                yield [], rows
            elif len(rows) > 1 and width > 2:
                has_header = _starts_with_header(rows) and any(map(is_figure, rows[1][1:]))
                yield (rows.pop(0) if has_header else _names_in(above, width)), rows
            above = block[-1]


def _starts_with_header(rows: Rows) -> bool:
    """Say so unless the first row has figures other than years, and no rule below it."""
    if len(rows) > 1 and _RULE.fullmatch(rows[1][0]):
        return True
    figures = [cell for cell in rows[0][1:] if is_figure(cell)]
    return len(figures) != 1 and all(map(_YEAR.match, figures))


def _cells(line: str) -> list[str]:
    mark = _LIST_MARK.match(line)
    cells = _CELL_END.split(line[mark.end() if mark else 0 :].strip())
    is_prose = not mark and (line[0].islower() or line.rstrip().endswith((".", ",")))
    return [] if is_prose or len(cells[0].split()) > _SHORT_CELL else cells


def _names_in(line: str, width: int) -> list[str]:
    """Cut a header that a PDF gives with single spaces, if its capitals or words fit the rows."""
    ways = re.split(r" (?=[A-Z][a-z])", line.strip()), line.split()
    return next((names for names in ways if len(names) == width), [])

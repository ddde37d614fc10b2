"""Notices a number that an answer takes from another column of a table than the one it names.

A word names the columns whose headers have it, unless one of those holds no figures. If a sentence
or clause has as many names as numbers, they are paired off in order. Otherwise a number goes with
the names in its clause, or else with those of the clauses around it.
"""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

from .._ranking.fts import texts_with
from .figures import numbers, with_plain_numbers
from .rows import rows_named, telling_words
from .tables import Table, is_figure

_CLAUSE_END = re.compile(r"[,;，]|\b(?:and|but|while|whereas|plus)\b")
_PERIODS = {"hourly": "hour", "daily": "day", "nightly": "night", "weekly": "week"}
_PERIODS |= {"monthly": "month", "yearly": "year", "annual": "year", "annually": "year"}
_RATE = re.compile(
    rf"(?:\bper +|/ *)(?=[a-z])|\b(?:an?|each|every) +(?=(?:{'|'.join(_PERIODS.values())})\b)"
)


class _Name(NamedTuple):
    clause: int
    columns: set[int]


class _Number(NamedTuple):
    clause: int
    cells: set[tuple[int, int]]
    """The rows and columns that it could be from."""

    def rows_in(self, columns: Container[int]) -> set[int]:
        return {row for row, column in self.cells if column in columns}


def mixes_columns(sentences: Sequence[str], table: Table, elsewhere: Container[str]) -> bool:
    """Say whether a number is given for a column that lacks it. Those `elsewhere` are let be."""
    figures = {at for row in table.rows for at, cell in enumerate(row) if at and is_figure(cell)}
    if not table.header or len(figures) < 2:
        return False
    said = [[*map(telling_words, _CLAUSE_END.split(_plain(sentence)))] for sentence in sentences]
    words = {word for clauses in said for clause in clauses for word in clause}
    headed = texts_with(words, [*map(_plain, table.header)])
    columns = {word: found for word, found in headed.items() if found and found < figures}
    cells: dict[str, set[tuple[int, int]]] = {}
    for n, row in enumerate(table.rows):
        for at in figures.intersection(range(len(row))):
            for number in (each for each in numbers(row[at]) if each not in elsewhere):
                cells.setdefault(with_plain_numbers(number).strip(), set()).add((n, at))
    heading: list[_Name] = []  # the names of a sentence with no numbers, as above a list
    for clauses, rows in zip(said, rows_named(sentences, table), strict=True):
        names = _names(clauses, columns)
        given = [
            _Number(n, {cell for cell in cells[word] if not rows or cell[0] in rows})
            for n, clause in enumerate(clauses)
            for word in clause
            if word in cells and not headed[word]
        ]
        if not _fit(names or heading, [number for number in given if number.cells]):
            return True
        if names:
            heading = [] if given else [name._replace(clause=0) for name in names]
    return False


def _plain(text: str) -> str:
    """Spell a rate as one word, so that "20 per seat" names no column of seats."""
    text = _RATE.sub(" per", with_plain_numbers(text))
    return re.sub(r"\w+", lambda w: f"per{_PERIODS[w[0]]}" if w[0] in _PERIODS else w[0], text)


def _names(clauses: Sequence[list[str]], columns: Mapping[str, set[int]]) -> list[_Name]:
    names: list[_Name] = []
    for n, clause in enumerate(clauses):
        for found in filter(None, map(columns.get, clause)):
            if names and names[-1].clause == n and names[-1].columns & found:
                found = found & names.pop().columns  # more words of the same header
            names.append(_Name(n, found))
    return names


def _fit(names: Sequence[_Name], given: Sequence[_Number]) -> bool:
    if not names:
        return True
    if not len(given) % len(names) and all(
        number.rows_in(name.columns) for number, name in zip(given, cycle(names))
    ):
        return True
    # A further number of the same row may be for a column that is called by another word.
    named = {column for name in names for column in name.columns}
    fitting = [(number, number.rows_in(meant)) for number, meant in _meant(names, given)]
    rows = {row for _, found in fitting for row in found}
    return all(
        found or any(row in rows and column not in named for row, column in number.cells)
        for number, found in fitting
    )


def _meant(names: Sequence[_Name], given: Sequence[_Number]) -> Iterator[tuple[_Number, set[int]]]:
    """Give each number with the columns that it may be meant for."""
    for clause in {number.clause for number in given}:
        near = [name.columns for name in names if name.clause == clause]
        here = [number for number in given if number.clause == clause]
        if len(near) == len(here):
            yield from zip(here, near, strict=True)
            continue
        before = [name.columns for name in names if name.clause < clause]
        after = [name.columns for name in names if name.clause > clause]
        yield from ((number, set().union(*near or before[-1:] + after[:1])) for number in here)

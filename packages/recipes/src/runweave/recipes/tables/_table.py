"""From lines to a header and rows: which separator, which line is the header, what is a row."""

import csv
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from ._errors import Messages, TableError
from ._text import Text

MAX_ROWS = 2_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 50_000_000  # short rows are filled out, so a small file can be a huge table
MAX_ROW_CHARACTERS = 4 * 2**20
_SAMPLE = 200
_NO_VALUE = frozenset({"n/a", "#n/a", "na", "nan", "none", "null", "unknown"})
_DELIMITERS = "\t;,|"  # on a tie, the one least likely to be part of a value comes first


class Row(NamedTuple):
    """The trimmed cells of one row, and the line of the file on which it starts, from 1."""

    line: int
    cells: tuple[str, ...]


class Unreadable(NamedTuple):
    """A row that could not be read, and why."""

    line: int
    problem: str


@dataclass(frozen=True, slots=True)
class Table:
    """A table as text. Every row has one cell for each column, and blank rows are left out."""

    columns: tuple[str, ...]
    rows: list[Row]
    title: list[Row]
    """What stands above the header."""
    encoding: str
    delimiter: str
    unreadable: tuple[Unreadable, ...] = ()
    """The rows that a `CSVSource` with `fields` could not read as those."""


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_line: int | None = None,
) -> Table:
    """Read a table of text, finding its encoding, separator and header unless told.

    Raises `TableError`, with file and line, for a row with more cells than the header, a quote that
    is never closed, or a file over 256 MiB, 2,000,000 rows, 16,384 columns or 50,000,000 cells.
    Raises `AmbiguousTable` if two lines could be the header.
    """
    sheet = Sheet(path, encoding, delimiter, Messages(os.fspath(path)), header_line=header_line)
    if sheet.rival_line is not None:
        lines = sorted((sheet.header_line, sheet.rival_line))
        problem = f"either this line or line {lines[1]} could be the header."
        raise sheet.words.ambiguous(lines[0], problem, "header_line", *lines)
    rows = []
    for row in sheet.rows():
        if len(row.cells) > len(sheet.columns):
            raise sheet.words.error(row.line, sheet.too_wide(row))
        rows.append(row)
    return Table(sheet.columns, rows, sheet.title, sheet.text.encoding, sheet.delimiter)


class Sheet:
    """A file and its header row. `is_header`, if given, recognises the header by its names."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        encoding: str | None,
        delimiter: str | None,
        words: Messages,
        is_header: Callable[[Sequence[str]], bool] = lambda cells: False,
        header_line: int | None = None,
    ) -> None:
        self.words, self.text = words, Text(Path(path), encoding, words)
        declared = re.match(r'"?sep=(.)"?[,;\t]*\s*$', next(self.text.lines(), ""), re.IGNORECASE)
        self._first = 2 if declared else 1
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise words.error(None, "the delimiter must be one character, such as ';'.")
        candidates = delimiter or (declared[1] if declared else _DELIMITERS)
        samples = {each: self._sample(each) for each in candidates}
        named = {
            each: next((n for n, row in enumerate(rows) if is_header(row.cells)), None)
            for each, rows in samples.items()
        }
        self.delimiter = max(samples, key=lambda d: (named[d] is not None, _regularity(samples[d])))
        if not (sample := samples[self.delimiter]):
            next(self._parse(self.delimiter), None)  # what stopped the sample, if anything did
            raise words.error(None, "it is empty. Export it again.")
        self.rival_line: int | None = None
        if header_line is not None:
            if (
                at := next((n for n, r in enumerate(sample) if r.line == header_line), None)
            ) is None:
                raise words.error(
                    None, f"no row starts on line {header_line}. Check `header_line`."
                )
        elif (at := named[self.delimiter]) is None:
            at, self.rival_line = _choose_header(sample, _header_by_shape(sample))
        self.title, self.header_line = sample[:at], sample[at].line
        self.columns = _columns(sample[at].cells, sample[at + 1 :])
        self._usual = max(len(sample[at].cells), _usual_length(sample[at:]))
        self._rows_end = _usual_length(sample[at + 1 :])
        if len(self.columns) > MAX_COLUMNS:
            raise words.error(self.header_line, f"it has over {MAX_COLUMNS:,} columns. Drop some.")

    def rows(self) -> Iterator[Row]:
        """Give the rows below the header, at its width unless they have too many cells."""
        width, names = len(self.columns), set(self.columns)
        below = islice(self._parse(self.delimiter), len(self.title) + 1, None)
        for count, row in enumerate(below, 1):
            if count > MAX_ROWS:
                raise self.words.error(row.line, f"it has over {MAX_ROWS:,} rows. Split it.")
            if count * width > MAX_CELLS:
                raise self.words.error(row.line, f"it has over {MAX_CELLS:,} cells. Split it.")
            line, cells = row
            if cells[0] in names and cells != self.columns and sorted(cells) == sorted(names):
                problem = "a second header has the columns in another order. Split the file there."
                raise self.words.error(line, problem)
            if len(cells) == width or any(cells[width:]) or self._split_number(cells):
                yield row
            else:
                yield Row(line, cells[:width] + ("",) * (width - len(cells)))

    def too_wide(self, row: Row) -> str:
        return (
            f"the row has {len(row.cells)} cells and the header {len(self.columns)}. Put quotes "
            f"round any value that holds {self.delimiter!r}."
        )

    def spilled(self, row: Row) -> str | None:
        """Give an unquoted `2,292.00` that runs on into a column which most rows leave off."""
        if self.delimiter != "," or not 1 < self._rows_end < len(self.columns):
            return None
        tail = ",".join(row.cells[self._rows_end - 1 :])
        found = re.match(r"[^\d,]{0,4}[1-9]\d{0,2}(,\d{3})+\.\d\d\b", tail)
        return found[0] if found and "," not in row.cells[self._rows_end - 1] else None

    def _split_number(self, cells: tuple[str, ...]) -> bool:
        """Say whether an unquoted `2,292.00` may have pushed a blank cell past the last column."""
        return (
            self.delimiter == ","
            and len(cells) > self._usual
            and any(a[-1:].isdigit() and b[:1].isdigit() for a, b in pairwise(cells))
            and any(re.fullmatch(r"\d{1,3}(\.\d+)?\)?", cell) for cell in cells[1:])
        )

    def _sample(self, delimiter: str) -> list[Row]:
        rows: list[Row] = []
        with suppress(TableError):  # under the right delimiter, reading the rows raises it again
            rows.extend(islice(self._parse(delimiter), _SAMPLE))
        return rows

    def _parse(self, delimiter: str) -> Iterator[Row]:
        last, before, size = "", 0, 0

        def lines() -> Iterator[str]:
            nonlocal last, size
            for last in islice(self.text.lines(), self._first - 1, None):
                if (size := size + len(last)) > MAX_ROW_CHARACTERS:
                    problem = f"the row is over {MAX_ROW_CHARACTERS:,} characters long. Split it."
                    raise self.words.error(before + self._first, problem)
                yield last

        reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
        while True:
            before, size = reader.line_num, 0
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                # Text after a closing quote is harmless; a quote that swallows rows is not.
                if reader.line_num > before + 1 or last.count('"') % 2 or "limit" in str(error):
                    raise self.words.error(
                        before + self._first,
                        f"a quote is not closed, or a cell is over {csv.field_size_limit():,} "
                        'characters long. Close it, and write a quote inside a value as "".',
                    ) from None
                cells = next(csv.reader([last], delimiter=delimiter, skipinitialspace=True))
            if any(trimmed := tuple(map(str.strip, cells))):
                yield Row(before + self._first, trimmed)


def _mode(numbers: Iterator[int]) -> tuple[int, int]:
    """Give the commonest number above one, the earliest on a tie, and how often it occurs."""
    common = Counter(number for number in numbers if number > 1).most_common(1)
    return common[0] if common else (1, 0)


def _usual_length(rows: Sequence[Row]) -> int:
    return _mode(len(row.cells) for row in rows)[0]


def _regularity(rows: Sequence[Row]) -> tuple[int, int]:
    """Score a delimiter: by its longest run of split rows, then by the rows split alike."""
    runs = (len(list(run)) for split, run in groupby(len(r.cells) > 1 for r in rows) if split)
    return max(runs, default=0), _mode(len(row.cells) for row in rows)[1]


def _filled(cells: Sequence[str]) -> int:
    return len(cells) - cells.count("")


def _header_by_shape(rows: Sequence[Row]) -> int:
    """Find the first row that is as full as the table, unless that is plainly data already."""
    length, full = _usual_length(rows), _mode(_filled(row.cells) for row in rows)[0]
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
    for n, cell in enumerate(rows[at].cells[:_SAMPLE]):
        if cell.casefold() not in _NO_VALUE and any(map(str.isalpha, cell)):
            filled = [row.cells[n : n + 1] for row in below if any(row.cells[n : n + 1])]
            if sum(map(_has_figures, filled)) > 0.9 * len(filled):
                return True
    return False


def _has_figures(cells: Sequence[str]) -> bool:
    """Say whether any cell is a number or a date, other than the years and months of a header."""
    return any(re.fullmatch(r"(?!(19|20)\d\d(-\d\d)?$)[-+(]?\d[\d.,/: )-]*", c) for c in cells)


def _columns(header: tuple[str, ...], below: Sequence[Row]) -> tuple[str, ...]:
    """Drop the unnamed columns at the end, which a trailing separator makes, unless in use."""
    width = len(header)
    while not header[width - 1]:
        if 2 * sum(any(row.cells[width - 1 : width]) for row in below) > max(len(below), 2):
            break
        width -= 1
    return header[:width]

"""From lines to a header and rows: which separator, which line is the header, what is a row."""

import csv
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from ._errors import Messages, TableError, quoted
from ._header import (
    SAMPLE,
    Row,
    Start,
    find_start,
    is_transaction,
    named_columns,
    regularity,
    usual_length,
)
from ._text import Text, read_file
from ._workbook import Worksheet, is_workbook, read_workbook

MAX_ROWS = 2_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 50_000_000  # short rows are filled out, so a small file can be a huge table
MAX_ROW_CHARACTERS = 4 * 2**20
_DELIMITERS = "\t;,|"  # on a tie, the one least likely to be part of a value comes first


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
    sheet: str = ""
    """The name of a workbook's sheet, which has no `encoding` or `delimiter`."""


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_line: int | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a CSV file or a workbook as text, finding its encoding, separator and header.

    A table with no header, which `header_line=0` declares, has `Column 1`, `Column 2` and so on.

    Raises `TableError`, with file and line, for a row with more cells than the header, a quote that
    is never closed, or a file over 256 MiB, 2,000,000 rows, 16,384 columns or 50,000,000 cells.
    Raises `AmbiguousTable` if the header or the sheet could be either of two.
    """
    words = Messages(os.fspath(path))
    found = Sheet(path, encoding, delimiter, words, header_line=header_line, sheet=sheet)
    line, words = found.header_line, found.words
    if found.rival_line == 0:
        problem = f"this {words.unit} could be the header, or data in a table that has none."
        raise words.ambiguous(line, problem, "header_line", line, 0)
    if found.rival_line is not None:
        lines = sorted((line, found.rival_line))
        problem = f"either this {words.unit} or {words.unit} {lines[1]} could be the header."
        raise words.ambiguous(lines[0], problem, "header_line", *lines)
    rows = []
    for row in found.rows():
        if len(row.cells) > len(found.columns):
            raise words.error(row.line, found.too_wide(row))
        rows.append(Row(row.line, tuple(map(str, row.cells))) if found.name else row)
    return found.table(found.columns, rows)


class Sheet:
    """A file and its header row. `is_header`, if given, recognises the header by its names.

    Without a header, `header_line` is 0 and the columns are `Column 1`, `Column 2` and so on.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        encoding: str | None,
        delimiter: str | None,
        words: Messages,
        is_header: Callable[[Sequence[str]], bool] = lambda cells: False,
        header_line: int | None = None,
        sheet: str | None = None,
    ) -> None:
        self.words, self._is_header = words, is_header
        self.encoding = self.delimiter = self.name = ""
        if is_workbook(data := read_file(Path(path), words)):
            self.words = words = replace(words, unit="row")
            self._open_workbook(read_workbook(Path(path), data, words), sheet)
        else:
            self._open_text(Text(data, encoding, words), delimiter)
        if not (sample := _sample(self._all_rows())):
            next(self._all_rows(), None)  # what stopped the sample, if anything did
            raise words.error(None, "it is empty. Export it again.")
        at, has_header, self.rival_line = self._start(sample, header_line)
        self.title, self.sample = sample[:at], sample[at + has_header :]
        self.header_line, self._skipped = sample[at].line * has_header, at + has_header
        self._usual = max(len(sample[at].cells), usual_length(sample[at:]))
        self._rows_end = usual_length(self.sample)
        self.columns = tuple(f"Column {n + 1}" for n in range(self._rows_end))
        if has_header:
            self.columns = tuple(map(str, named_columns(sample[at].cells, self.sample)))
        if len(self.columns) > MAX_COLUMNS:
            raise words.error(self.header_line, f"it has over {MAX_COLUMNS:,} columns. Drop some.")

    def _open_text(self, text: Text, delimiter: str | None) -> None:
        self._text, self.encoding = text, text.encoding
        declared = re.match(r'"?sep=(.)"?[,;\t]*\s*$', next(text.lines(), ""), re.IGNORECASE)
        self._first = 2 if declared else 1
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise self.words.error(None, "the delimiter must be one character, such as ';'.")

        def fit(delimiter: str) -> tuple[bool, tuple[int, int]]:
            sample = _sample(self._parse(delimiter))
            return self._named(sample) is not None, regularity(sample)

        self.delimiter = max(delimiter or (declared[1] if declared else _DELIMITERS), key=fit)
        self._all_rows: Callable[[], Iterator[Row]] = lambda: self._parse(self.delimiter)

    def _open_workbook(self, sheets: Sequence[Worksheet], name: str | None) -> None:
        """Take the sheet that is named, or the only one that has the header, or any rows."""
        if name is not None:
            found = [sheet for sheet in sheets if sheet.name.casefold() == name.casefold()]
            names = ", ".join(quoted(sheet.name) for sheet in sheets[:30])
            if not found:
                raise self.words.error(None, f"there is no sheet {quoted(name)} among {names}.")
        else:
            filled = [sheet for sheet in sheets if any(sheet.rows())]
            shown = [sheet for sheet in filled if not sheet.hidden] or filled
            found = [s for s in shown if self._named(_sample(s.rows())) is not None] or shown
        if len(found) > 1:
            problem, choices = f"{len(found)} sheets could hold the table.", found[:10]
            raise self.words.ambiguous(0, problem, "sheet", *(sheet.name for sheet in choices))
        self.name = found[0].name if found else ""
        self._all_rows = found[0].rows if found else lambda: iter(())

    def _named(self, sample: Sequence[Row]) -> int | None:
        named = (n for n, row in enumerate(sample) if self._is_header(row.cells))
        return next((n for n in named if not is_transaction(sample[n].cells)), None)

    def _start(self, sample: Sequence[Row], header_line: int | None) -> Start:
        if header_line == 0:
            return Start(0, has_header=False)
        if header_line is None:
            return find_start(sample) if (at := self._named(sample)) is None else Start(at)
        for at, row in enumerate(sample):
            if row.line == header_line:
                return Start(at)
        raise self.words.error(None, f"no row starts on line {header_line}. Check `header_line`.")

    def rows(self) -> Iterator[Row]:
        """Give the rows below the header, at its width unless they have too many cells."""
        width, names = len(self.columns), set(self.columns)
        below = islice(self._all_rows(), self._skipped, None)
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

    def table(
        self, columns: tuple[str, ...], rows: list[Row], unreadable: Sequence[Unreadable] = ()
    ) -> Table:
        title = [Row(line, tuple(map(str, cells))) for line, cells in self.title]
        return Table(columns, rows, title, self.encoding, self.delimiter, (*unreadable,), self.name)

    def too_wide(self, row: Row) -> str:
        if not self.delimiter:
            return "the row has a cell to the right of the last heading. Give that column a name."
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

    def _parse(self, delimiter: str) -> Iterator[Row]:
        last, before, size = "", 0, 0

        def lines() -> Iterator[str]:
            nonlocal last, size
            for last in islice(self._text.lines(), self._first - 1, None):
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


def _sample(rows: Iterator[Row]) -> list[Row]:
    sample: list[Row] = []
    with suppress(TableError):  # under the right delimiter, reading the rows raises it again
        sample.extend(islice(rows, SAMPLE))
    return sample

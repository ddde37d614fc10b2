"""From rows of text to typed records."""

import hashlib
import os
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ._amounts import read_amount
from ._columns import AMOUNT_NAMES, DATE_NAMES, matching
from ._dates import ORDERS, read_date
from ._errors import Messages, quoted
from ._evidence import Evidence
from ._statements import CREDITS, DEBITS, SIDES, Summaries, are_sides, net, signed
from ._table import Row, Sheet, Table, Unreadable

_CURRENCIES = ("currency", "ccy", "währung")
# Gathered with the fields, under names that none has.
_SIDE, _KIND, _CURRENCY = "\0side", "\0kind", "\0currency"
_MARKS = {".": "a decimal point", ",": "a decimal comma"}
_ORDERS = {"dmy": "the day first", "mdy": "the month first", "ymd": "the year first"}


class _Column(NamedTuple):
    values: Mapping[str, Any]
    """By cell; one that cannot be read is missing."""
    expected: str


@dataclass(frozen=True, slots=True)
class Texts:
    """A column of text, which may be blank. `column` is its name, or usual names, best first."""

    column: str | Sequence[str]

    def _find(self, columns: Sequence[str]) -> list[tuple[int, ...]]:
        return [(at,) for at in matching(columns, self.column)]

    def _read(self, name: str, lines: list[int], cells: list[str], words: Messages) -> _Column:
        tidy = {c: unicodedata.normalize("NFC", c).replace("\xa0", " ") for c in set(cells)}
        return _Column(tidy, "text")


@dataclass(frozen=True, slots=True)
class Dates:
    """A column of dates, by default under `DATE_NAMES`. `order` settles what 01/02/03 means."""

    column: str | Sequence[str] | None = None
    _: KW_ONLY
    order: Literal["dmy", "mdy", "ymd"] | None = None

    def _find(self, columns: Sequence[str]) -> list[tuple[int, ...]]:
        return [(at,) for at in matching(columns, self.column or DATE_NAMES)]

    def _read(self, name: str, lines: list[int], cells: list[str], words: Messages) -> _Column:
        if self.order not in (None, *ORDERS):
            raise words.error(None, f"the order of {name} must be dmy, mdy or ymd.")
        readings = {cell: read_date(cell) for cell in set(cells)}
        order = self.order or Evidence(lines, cells, readings).decide(
            _plausible(list(readings.values())), f"{name}_order", words
        )
        values = {cell: ways[order] for cell, ways in readings.items() if order in ways}
        mattered = any(ways and len(ways) < 3 for ways in readings.values()) or self.order
        return _Column(values, f"a date with {_ORDERS[order]}" if mattered else "a date")


def _plausible(readings: Sequence[Mapping[str, date]]) -> Sequence[str]:
    """Nearly any 27/07/17 could have its year first, which counts only if the dates bunch."""

    def misfit(order: str) -> tuple[int, timedelta]:
        dates = [ways[order] for ways in readings if order in ways]
        return -len(dates), max(dates) - min(dates) if dates else timedelta.max

    return ORDERS if misfit("ymd") < min(misfit("dmy"), misfit("mdy")) else ORDERS[:2]


@dataclass(frozen=True, slots=True)
class Amounts:
    """A column of money, by default under `AMOUNT_NAMES`, or else debits less credits.

    Values are `Decimal`s of two or more places. `decimal` settles what 1,234 means.
    """

    column: str | Sequence[str] | None = None
    _: KW_ONLY
    decimal: Literal[".", ","] | None = None

    def _find(self, columns: Sequence[str]) -> list[tuple[int, ...]]:
        if (found := matching(columns, self.column or AMOUNT_NAMES)) or self.column:
            return [(at,) for at in found]
        credits = matching(columns, CREDITS)
        return [(d, c) for d in matching(columns, DEBITS) for c in credits if c != d]

    def _read(self, name: str, lines: list[int], cells: list[str], words: Messages) -> _Column:
        if self.decimal not in (None, *_MARKS):
            raise words.error(None, f"the decimal mark of {name} must be '.' or ','.")
        readings, currencies = {}, {}
        for cell in dict.fromkeys(cells):
            readings[cell], currencies[cell] = read_amount(cell)
        evidence = Evidence(lines, cells, readings)
        mark = self.decimal or evidence.decide(list(_MARKS), f"{name}_decimal", words)
        named = Counter(currencies[cell] for cell in cells if currencies[cell])
        usual = max(named, key=named.__getitem__, default="")
        values = {
            cell: ways[mark]
            for cell, ways in readings.items()
            if mark in ways and currencies[cell] in ("", usual)
        }
        return _Column(values, f"an amount{usual and f' in {usual}'} with {_MARKS[mark]}")


@dataclass(frozen=True, slots=True)
class Record:
    """One row, read. Equal rows, whatever their letter case, share a `key`."""

    line: int
    values: dict[str, Any]
    key: str
    occurrence: int
    """1 for the first row with this key, 2 for the next, and so on."""

    @property
    def id(self) -> str:
        """An identity that does not shift when other rows are inserted or deleted."""
        return f"{self.key}-{self.occurrence}"


@dataclass(frozen=True, slots=True)
class Records:
    """Every row below the header that is not blank is in either `rows` or `unreadable`."""

    rows: list[Record]
    unreadable: list[Unreadable]
    notes: list[str]
    """How the file was understood: its encoding and header, and each field's column and form."""


Field = Texts | Dates | Amounts


def read_records(
    path: str | os.PathLike[str],
    fields: Mapping[str, Field],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    flags: bool = False,
) -> Records:
    """Read some columns of a table as typed values, deciding each one's form from all its cells.

    Raises `AmbiguousTable` where the file does not tell, naming the option that does: a field's
    `column`, `order` or `decimal`; with `flags`, as `--date-order` for a field `date`.
    Raises `TableError` if a column is missing or none of its cells can be read.
    """
    return _records(_sheet(path, fields, encoding, delimiter, flags), fields)


def read_normalized(path: Path, fields: Mapping[str, Field], encoding: str | None) -> Table:
    """Give `read_records` as text, with every date and every amount spelled in one way."""
    records = _records(sheet := _sheet(path, fields, encoding, None, False), fields)
    rows = [Row(row.line, tuple(map(_plain, row.values.values()))) for row in records.rows]
    form = sheet.title, sheet.text.encoding, sheet.delimiter
    return Table(tuple(fields), rows, *form, tuple(records.unreadable))


def _plain(value: object) -> str:
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def _sheet(
    path: str | os.PathLike[str],
    fields: Mapping[str, Field],
    encoding: str | None,
    delimiter: str | None,
    flags: bool,
) -> Sheet:
    def is_header(cells: Sequence[str]) -> bool:
        found = [field._find(cells) for field in fields.values()] if len(cells) > 1 else [[]]
        return all(found) and len({at for each in found for at in each}) >= len(fields)

    return Sheet(path, encoding, delimiter, Messages(os.fspath(path), flags), is_header)


def _records(sheet: Sheet, fields: Mapping[str, Field]) -> Records:
    words = sheet.words
    places = {name: _place(sheet, name, field) for name, field in fields.items()}
    lines, cells, unreadable = _gather(sheet, places | _related_columns(sheet))
    sides, currencies = cells.pop(_SIDE, []), {*cells.pop(_CURRENCY, ())} - {""}
    if are_sides(kinds := cells.pop(_KIND, [])):
        sides = sides or kinds
    notes = [f"Read as {sheet.text.encoding}, with the header on line {sheet.header_line}."]
    columns = {}
    for name, field in fields.items():
        if isinstance(field, Amounts) and len(places[name]) == 1:
            cells[name] = signed(cells[name], sides)
        column = columns[name] = field._read(name, lines, cells[name], words)
        label = " less ".join(quoted(sheet.columns[at]) for at in places[name])
        if lines and not column.values:
            raise words.error(
                lines[0],
                f"{quoted(cells[name][0])} is not {column.expected}, nor is any other cell under "
                f"{label}. If that is the wrong column, name the right one with "
                f"{words.option(f'{name}_column', 'NAME')}.",
            )
        notes.append(f"The {name} is {label}, read as {column.expected}.")
    if len(currencies) > 1 and any(isinstance(field, Amounts) for field in fields.values()):
        named = ", ".join(map(quoted, sorted(currencies)[:5]))
        notes.append(f"The file names several currencies ({named}), and none is converted.")
    rows = _assemble(lines, cells, columns, unreadable)
    return Records(rows, sorted(unreadable), notes)


def _related_columns(sheet: Sheet) -> dict[str, tuple[int, ...]]:
    """Find the columns that qualify an amount, such as its currency."""
    usual = {_SIDE: SIDES, _KIND: ("transaction type",), _CURRENCY: _CURRENCIES}
    return {
        key: (found[0],)
        for key, names in usual.items()
        if (found := [at for name in names for at in matching(sheet.columns, name)])
    }


def _place(sheet: Sheet, name: str, field: Field) -> tuple[int, ...]:
    found, option = field._find(sheet.columns), f"{name}_column"
    if len(found) == 1:
        return found[0]
    if not found:
        wanted = quoted(field.column) if isinstance(field.column, str) else f"for the {name}"
        headless = ", or add a header if this is data" if any(map(read_date, sheet.columns)) else ""
        raise sheet.words.error(
            sheet.header_line,
            f"there is no column {wanted} among {', '.join(map(quoted, sheet.columns[:30]))}. "
            f"Name it with {sheet.words.option(option, 'NAME')}{headless}.",
        )
    rivals = list(dict.fromkeys(sheet.columns[place[0]] for place in found))
    if len(rivals) == 1:
        problem = f"several columns could go with {quoted(rivals[0])}. Rename all but one."
        raise sheet.words.error(sheet.header_line, problem)
    problem = f"{len(rivals)} columns could hold the {name}."
    raise sheet.words.ambiguous(sheet.header_line, problem, option, *rivals[:10])


def _gather(
    sheet: Sheet, places: Mapping[str, tuple[int, ...]]
) -> tuple[list[int], dict[str, list[str]], list[Unreadable]]:
    """Keep only the cells that are wanted, so that a wide table costs no more than a narrow one."""
    lines: list[int] = []
    kept: dict[int, list[str]] = {at: [] for place in places.values() for at in place}
    unreadable = []
    for row in sheet.rows():
        if len(row.cells) > len(sheet.columns):
            unreadable.append(Unreadable(row.line, sheet.too_wide(row)))
            continue
        if number := sheet.spilled(row):
            problem = f"{quoted(number)} could be one cell or two. If one, put quotes round it."
            unreadable.append(Unreadable(row.line, problem))
            continue
        lines.append(row.line)
        for at, column in kept.items():
            column.append(row.cells[at])
    if unreadable and not lines:
        raise sheet.words.error(*unreadable[0])
    cells = {
        name: kept[at[0]] if len(at) == 1 else net(kept[at[0]], kept[at[1]])
        for name, at in places.items()
    }
    return lines, cells, unreadable


def _assemble(
    lines: list[int],
    cells: Mapping[str, list[str]],
    columns: Mapping[str, _Column],
    unreadable: list[Unreadable],
) -> list[Record]:
    rows, summaries = [], Summaries()
    seen: Counter[str] = Counter()
    for at, line in enumerate(lines):
        values = {name: column.values.get(cells[name][at]) for name, column in columns.items()}
        if bad := next((name for name, value in values.items() if value is None), None):
            cell = cells[bad][at]
            problem = f"{quoted(cell)} is not {columns[bad].expected}" if cell else "is blank"
            unreadable.append(Unreadable(line, f"the {bad} {problem}."))
            continue
        texts = [value for value in values.values() if isinstance(value, str)]
        amount = next((value for value in values.values() if isinstance(value, Decimal)), None)
        if amount is not None and (label := summaries.label(texts, amount)):
            unreadable.append(Unreadable(line, f"{quoted(label)} sums up other rows."))
            continue
        content = "\0".join(map(str, values.values())).casefold()
        key = hashlib.sha256(content.encode(errors="replace")).hexdigest()[:16]
        seen[key] += 1
        rows.append(Record(line, values, key, seen[key]))
    return rows

"""The kinds of field: how each finds its column, and reads the cells in it."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date, timedelta
from decimal import Decimal, InvalidOperation
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from ._amounts import ZERO, canonical, read_amount
from ._columns import AMOUNT_NAMES, DATE_NAMES, matching
from ._dates import ORDERS, read_date
from ._errors import quoted
from ._evidence import Evidence
from ._header import Row
from ._refunds import find_refunds
from ._scale import find_scale, is_unit
from ._signs import Marks, Signer
from ._statements import CREDITS, DEBITS, LABEL, mostly_negative, net
from ._table import Sheet

_MARKS = {".": "a decimal point", ",": "a decimal comma"}
_ORDERS = {"dmy": "the day first", "mdy": "the month first", "ymd": "the year first"}


class Source(NamedTuple):
    """What a field is read from: one column, or one of debits and one of credits."""

    name: str
    sheet: Sheet
    place: tuple[int, ...]
    lines: list[int]
    cells: list[list[str]]
    marks: list[Marks]
    last_rows: Sequence[Row]
    """The end of the table, whole, where a footer would be."""


class Column(NamedTuple):
    values: list[Any]
    """One for each row: None where it cannot be read."""
    expected: str
    notes: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Texts:
    """A column of text, which may be blank. `column` is its name, or usual names, best first."""

    column: str | Sequence[str]

    def _find(self, columns: Sequence[str]) -> list[tuple[int, ...]]:
        return [(at,) for at in matching(columns, self.column)]

    def _read(self, source: Source) -> Column:
        (cells,) = source.cells
        tidy = {c: unicodedata.normalize("NFC", str(c)).replace("\xa0", " ") for c in set(cells)}
        return Column([tidy[cell] for cell in cells], "text")


@dataclass(frozen=True, slots=True)
class Dates:
    """A column of dates, by default under `DATE_NAMES`. `order` settles what 01/02/03 means."""

    column: str | Sequence[str] | None = None
    _: KW_ONLY
    order: Literal["dmy", "mdy", "ymd"] | None = None

    def _find(self, columns: Sequence[str]) -> list[tuple[int, ...]]:
        return [(at,) for at in matching(columns, self.column or DATE_NAMES)]

    def _read(self, source: Source) -> Column:
        name, lines, (cells,), words = source.name, source.lines, source.cells, source.sheet.words
        if self.order not in (None, *ORDERS):
            raise words.error(None, f"the order of {name} must be dmy, mdy or ymd.")
        readings = {cell: read_date(cell) for cell in set(cells)}
        order = self.order or Evidence(lines, cells, readings).decide(
            _plausible(list(readings.values())), f"{name}_order", words
        )
        values = [readings[cell].get(order) for cell in cells]
        mattered = any(ways and len(ways) < 3 for ways in readings.values()) or self.order
        return Column(values, f"a date with {_ORDERS[order]}" if mattered else "a date")


def _plausible(readings: Sequence[Mapping[str, date]]) -> Sequence[str]:
    """Nearly any 27/07/17 could have its year first, which counts only if the dates bunch."""

    def misfit(order: str) -> tuple[int, timedelta]:
        dates = [ways[order] for ways in readings if order in ways]
        return -len(dates), max(dates) - min(dates) if dates else timedelta.max

    return ORDERS if misfit("ymd") < min(misfit("dmy"), misfit("mdy")) else ORDERS[:2]


@dataclass(frozen=True, slots=True)
class Amounts:
    """A column of money, by default under `AMOUNT_NAMES`, or else debits less credits.

    Values are `Decimal`s of two or more places. These settle what the file leaves open:

    - `decimal`: what 1,234 means.
    - `credits`: the words that mark money coming back, as a list or with commas, or `"none"`.
    - `scale`: what to multiply by, such as 1000 for a column in thousands.
    - `negate`: reverses every sign, for an export that shows spending as negative.
    """

    column: str | Sequence[str] | None = None
    _: KW_ONLY
    decimal: Literal[".", ","] | None = None
    credits: str | Sequence[str] | None = None
    scale: Decimal | float | str | None = None
    negate: bool = False

    @property
    def _credits(self) -> list[str] | None:
        if not isinstance(self.credits, str):
            return None if self.credits is None else list(self.credits)
        listed = (word.strip() for word in self.credits.split(","))
        return [word for word in listed if word not in ("", "none")]

    def _find(self, columns: Sequence[str]) -> list[tuple[int, ...]]:
        found = matching(columns, self.column or AMOUNT_NAMES)
        if self.column:
            return [(at,) for at in found]
        credits = matching(columns, CREDITS)
        debits = [*matching(columns, DEBITS), *matching(columns, ["charge", "spend"])]
        if not found or (credits and {*found} <= {*debits, *credits}):
            pairs = [(d, c) for d in dict.fromkeys(debits) for c in credits if c != d]
            if pairs or not found:
                return [*pairs]
        return [(at,) for at in found]

    def _read(self, source: Source) -> Column:
        values, expected, mark = self._parse(source)
        notes = []
        if len(values) == 1:
            amounts, option = values[0], f"{source.name}_credits"
            is_ledger = isinstance(self, Spending)
            signer = Signer(amounts, source.lines, option, source.sheet.words, is_ledger)
            notes += find_refunds(signer, source.cells[0], source.marks, mark, self._credits)
        else:
            amounts = _net(source, *values)
            if mostly_negative(values[0]):
                debits = quoted(source.sheet.columns[source.place[0]])
                notes.append(f"The sign of {debits} was reversed, as most of it is negative.")
        scale, reason = self._scale(source, amounts)
        if scale != 1:
            amounts = [_scaled(amount, scale) for amount in amounts]
            notes.append(f"Each {source.name} was multiplied by {scale:,f}, {reason}.")
        if self.negate:
            notes.append(f"The sign of each {source.name} was reversed, as asked.")
        return Column(amounts, expected, notes)

    def _parse(self, source: Source) -> tuple[list[list[Decimal | None]], str, str]:
        name, words = source.name, source.sheet.words
        if self.decimal not in (None, *_MARKS):
            raise words.error(None, f"the decimal mark of {name} must be '.' or ','.")
        counts = Counter(cells := [cell for column in source.cells for cell in column])
        readings, currencies, named = {}, {}, Counter[str]()
        for cell, count in counts.items():
            readings[cell], currency = read_amount(cell)
            if currency:
                currencies[cell] = currency
                named[currency] += count
        evidence = Evidence(source.lines * len(source.cells), cells, readings)
        mark = self.decimal or evidence.decide(list(_MARKS), f"{name}_decimal", words)
        usual = max(named, key=named.__getitem__, default="")
        readings |= {cell: {} for cell, currency in currencies.items() if currency != usual}
        values = [[readings[cell].get(mark) for cell in column] for column in source.cells]
        return values, f"an amount{usual and f' in {usual}'} with {_MARKS[mark]}", mark

    def _scale(self, source: Source, amounts: Sequence[Decimal | None]) -> tuple[Decimal, str]:
        sheet = source.sheet
        if self.scale is not None:
            try:
                if Decimal("1e-9") <= (given := Decimal(str(self.scale))) <= 10**9:
                    return given, "as asked"
            except InvalidOperation:
                pass
            raise sheet.words.error(
                None, f"the scale of {source.name} must be a positive number, such as 1000."
            )
        names = [(sheet.header_line, sheet.columns[at]) for at in source.place]
        names += [
            (source.lines[0], cells[0]) for cells in source.cells if cells and is_unit(cells[0])
        ]
        around = [*sheet.title, *_footer(source, amounts)]
        titles = [(line, cell) for line, cells in around for cell in cells[:30]]
        found = find_scale(names, titles, f"{source.name}_scale", sheet.words)
        return (found[0], f"as {quoted(found[1])} says") if found else (Decimal(1), "")


class Spending(Amounts):
    """A ledger's amounts. If none is negative, an unknown word beside them may mark a refund."""

    __slots__ = ()


def _footer(source: Source, amounts: Sequence[Decimal | None]) -> list[Row]:
    """Give the rows below the last that has a date, or an amount that is not a total."""
    count = len(source.last_rows)
    ends = dict(zip(source.lines[-count:], amounts[-count:], strict=True))

    def is_below(row: Row) -> bool:
        if ends.get(row.line) and not any(map(LABEL.match, row.cells)):
            return False
        return not any(read_date(cell) for cell in row.cells if cell[5:] or not cell.isdigit())

    below = takewhile(is_below, reversed(source.last_rows))
    return [Row(line, tuple(c for c in cells if not c.isdigit())) for line, cells in below]


def _net(source: Source, *sides: list[Decimal | None]) -> list[Decimal | None]:
    """Combine debits and credits. A blank is zero, unless the other is blank too."""
    filled = list(map(any, zip(*source.cells, strict=True)))
    debits, credits = (
        [
            ZERO if row and not cell else value
            for row, cell, value in zip(filled, cells, values, strict=True)
        ]
        for cells, values in zip(source.cells, sides, strict=True)
    )
    return net(debits, credits)


def _scaled(amount: Decimal | None, scale: Decimal) -> Decimal | None:
    return (
        None if amount is None or (amount * scale).adjusted() >= 18 else canonical(amount * scale)
    )


Field = Texts | Dates | Amounts

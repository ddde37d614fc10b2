"""From rows of text to typed records."""

import hashlib
import os
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from ._columns import matching
from ._errors import Messages, quoted
from ._fields import Amounts, Column, Dates, Field, Source, Texts
from ._header import Row, column_kinds
from ._refunds import is_for_refunds
from ._sign_words import exact_meaning, role_of
from ._signs import FEW, Marks, spellings
from ._statements import DEBITS, LABEL, Summaries
from ._table import Sheet, Table, Unreadable

_CURRENCIES = ("currency", "ccy", "währung")
_FOOTER_ROWS = 20
_MOST_MARKING = 50
_KINDS = {Texts: "text", Dates: "date", Amounts: "amount"}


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
    """How the file was understood: each field's column and form, and any sign or scale applied."""
    file: str = ""
    """The file's name, without its folder."""

    @property
    def locators(self) -> list[str]:
        """Where each of `rows` is, as in `ledger.csv:12`. In a workbook, that is the row."""
        return [f"{self.file}:{row.line}" for row in self.rows]


def read_records(
    path: str | os.PathLike[str],
    fields: Mapping[str, Field],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    sheet: str | None = None,
    flags: bool = False,
) -> Records:
    """Read some columns of a CSV file or a workbook as typed values.

    Each one's form is decided from all its cells. Raises `AmbiguousTable` where the file does not
    tell, naming the option that does: `sheet`, or one of a field's; with `flags`, as `--date-order`
    for a field `date`. Raises `TableError` if a column is missing or none of its cells can be read.
    """
    words = Messages(os.fspath(path), flags)
    return _records(_sheet(words, fields, encoding, delimiter, sheet), fields)


def read_normalized(path: Path, fields: Mapping[str, Field], encoding: str | None) -> Table:
    """Give `read_records` as text, with every date and every amount spelled in one way."""
    records = _records(sheet := _sheet(Messages(os.fspath(path)), fields, encoding), fields)
    rows = [Row(row.line, tuple(map(_plain, row.values.values()))) for row in records.rows]
    return sheet.table(tuple(fields), rows, records.unreadable)


def _plain(value: object) -> str:
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def _sheet(
    words: Messages,
    fields: Mapping[str, Field],
    encoding: str | None,
    delimiter: str | None = None,
    sheet: str | None = None,
) -> Sheet:
    def is_header(cells: Sequence[str]) -> bool:
        if len(cells) < 2 or not all(field._find(cells) for field in fields.values()):
            return False
        return len({at for field in fields.values() for at in field._find(cells)}) >= len(fields)

    return Sheet(words.file, encoding, delimiter, words, is_header, sheet=sheet)


def _records(sheet: Sheet, fields: Mapping[str, Field]) -> Records:
    places = {name: _place(sheet, name, field) for name, field in fields.items()}
    if not sheet.header_line and len({*places.values()}) < len(places):
        raise _missing(sheet, [*places][-1], [*fields.values()][-1])
    amounts = [field for field in fields.values() if isinstance(field, Amounts)]
    used = {at for place in places.values() for at in place}
    figures = used - {places[n][0] for n, field in fields.items() if isinstance(field, Texts)}
    currency = [at for name in _CURRENCIES for at in matching(sheet.columns, name)][:1]
    signs = frozenset[str]().union(*(spellings(field._credits) for field in amounts))
    lines, cells, unreadable, last_rows = _gather(
        sheet, {*used, *currency, *_marking(sheet)} if amounts else used, signs
    )
    marks = [Marks(sheet.columns[n], cells[n], n in used) for n in sorted(cells.keys() - figures)]

    notes, columns = [_how_read(sheet)], {}
    sources = {
        n: Source(n, sheet, at, lines, [cells[c] for c in at], marks, last_rows)
        for n, at in places.items()
    }
    for name, source in sources.items():
        column = columns[name] = fields[name]._read(source)
        label = " less ".join(quoted(sheet.columns[at]) for at in source.place)
        if lines and all(value is None for value in column.values):
            raise sheet.words.error(
                lines[0],
                f"{quoted(_cell(source, 0))} is not {column.expected}, nor is any other cell under "
                f"{label}. If that is the wrong column, name the right one with "
                f"{sheet.words.option(f'{name}_column', 'NAME')}.",
            )
        notes += [f"The {name} is {label}, read as {column.expected}.", *column.notes]
    if amounts and currency and len(currencies := {*cells[currency[0]]} - {""}) > 1:
        named = ", ".join(map(quoted, sorted(currencies)[:5]))
        notes.append(f"The file names several currencies ({named}), and none is converted.")
    rows = _assemble(lines, sources, columns, unreadable)
    for name in (n for n, field in fields.items() if isinstance(field, Amounts) and field.negate):
        for row in rows:  # after the keys, so that a row keeps its id
            row.values[name] = -row.values[name]
    return Records(rows, sorted(unreadable), notes, Path(sheet.words.file).name)


def _marking(sheet: Sheet) -> list[int]:
    """Give the columns that may say which way the money went: by name, or as they repeat words."""
    named, repetitive = matching(sheet.columns, DEBITS), []
    for at, role in enumerate(map(role_of, sheet.columns)):
        if role in ("side", "kind", "flag", "remark") or is_for_refunds(sheet.columns[at]):
            named.append(at)
        elif (
            role in ("topic", "other") and len({r.cells[at : at + 1] for r in sheet.sample}) <= FEW
        ):
            repetitive.append(at)
    return named + repetitive[:_MOST_MARKING]


def _how_read(sheet: Sheet) -> str:
    source = f"the sheet {quoted(sheet.name)}" if sheet.name else f"as {sheet.encoding}"
    header = f"the header on {sheet.words.unit} {sheet.header_line}"
    return f"Read {source}, with {header if sheet.header_line else 'no header'}."


def _place(sheet: Sheet, name: str, field: Field) -> tuple[int, ...]:
    found = field._find(sheet.columns)
    if not (found or sheet.header_line or isinstance(field.column, str)):
        found = _by_content(sheet, field)
    if len(found) == 1:
        return found[0]
    if not found:
        raise _missing(sheet, name, field)
    rivals = list(dict.fromkeys(sheet.columns[place[0]] for place in found))
    if len(rivals) == 1:
        problem = f"several columns could go with {quoted(rivals[0])}. Rename all but one."
        raise sheet.words.error(sheet.header_line, problem)
    problem = f"{len(rivals)} columns could hold the {name}."
    if not sheet.header_line:
        first = sheet.sample[0].cells + ("",) * len(sheet.columns)
        starts = ", ".join(quoted(first[place[0]]) for place in found[:10])
        problem = f"there is no header, and {problem} They start with {starts}."
    raise sheet.words.ambiguous(sheet.header_line, problem, f"{name}_column", *rivals[:10])


def _by_content(sheet: Sheet, field: Field) -> list[tuple[int, ...]]:
    """Give the columns that hold a field's kind of value, other than words such as `Debit`."""
    wanted = next(kind for type, kind in _KINDS.items() if isinstance(field, type))
    found = [at for at, kind in enumerate(column_kinds(sheet.sample)) if kind == wanted]
    cells = {
        at: {*(cell for row in sheet.sample for cell in row.cells[at : at + 1] if cell)}
        for at in found
    }
    return [(at,) for at in found if any(exact_meaning(c) == "unknown" for c in cells[at])]


def _missing(sheet: Sheet, name: str, field: Field) -> Exception:
    wanted = quoted(field.column) if isinstance(field.column, str) else f"for the {name}"
    among = ", ".join(map(quoted, sheet.columns[:30]))
    is_data = not sheet.header_line or sheet.rival_line == 0
    return sheet.words.error(
        sheet.header_line,
        f"there is no column {wanted} among {among}. Name it with "
        f"{sheet.words.option(f'{name}_column', 'NAME')}{', or add a header' * is_data}.",
    )


def _gather(
    sheet: Sheet, wanted: Collection[int], signs: frozenset[str]
) -> tuple[list[int], dict[int, list[str]], list[Unreadable], list[Row]]:
    """Keep only the columns that are wanted, or that hold one of the words in `signs`.

    So a wide table costs no more than a narrow one. Only its last rows are kept whole.
    """
    lines: list[int] = []
    kept: dict[int, list[str]] = {at: [] for at in wanted}
    unreadable, others, last = [], set[int](), deque[Row](maxlen=_FOOTER_ROWS)
    for row in sheet.rows():
        last.append(row)
        if len(cells := row.cells) > len(sheet.columns):
            unreadable.append(Unreadable(row.line, sheet.too_wide(row)))
            continue
        if number := sheet.spilled(row):
            problem = f"{quoted(number)} could be one cell or two. If one, put quotes round it."
            unreadable.append(Unreadable(row.line, problem))
            continue
        lines.append(row.line)
        for at, column in kept.items():
            column.append(cells[at])
        if not signs.isdisjoint(cells):
            others.update(at for at, cell in enumerate(cells) if cell in signs and at not in kept)
    if unreadable and not lines:
        raise sheet.words.error(*unreadable[0])
    if others:
        return _gather(sheet, {*wanted, *others}, frozenset())
    return lines, kept, unreadable, [*last]


def _cell(source: Source, at: int) -> str:
    return " less ".join(cells[at] for cells in source.cells if cells[at])


def _assemble(
    lines: list[int],
    sources: Mapping[str, Source],
    columns: Mapping[str, Column],
    unreadable: list[Unreadable],
) -> list[Record]:
    rows, names, seen = [], list(columns), dict[str, int]()
    left_out = _unreadable_cells(sources, columns)
    left_out |= _summaries(columns, left_out)
    for at, row in enumerate(zip(*(column.values for column in columns.values()), strict=True)):
        if at not in left_out:
            content = "\0".join(map(str, row)).casefold()
            key = hashlib.sha256(content.encode(errors="replace")).hexdigest()[:16]
            count = seen[key] = seen.get(key, 0) + 1
            rows.append(Record(lines[at], dict(zip(names, row, strict=True)), key, count))
    unreadable += (Unreadable(lines[at], problem) for at, problem in left_out.items())
    return rows


def _unreadable_cells(
    sources: Mapping[str, Source], columns: Mapping[str, Column]
) -> dict[int, str]:
    found: dict[int, str] = {}
    for name, column in columns.items():
        for at in (at for at, value in enumerate(column.values) if value is None):
            cell = _cell(sources[name], at)
            problem = f"{quoted(cell)} is not {column.expected}" if cell else "is blank"
            found.setdefault(at, f"the {name} {problem}.")
    return found


def _summaries(columns: Mapping[str, Column], left_out: Collection[int]) -> dict[int, str]:
    """Find the rows that sum up others."""
    texts = [column.values for column in columns.values() if column.expected == "text"]
    sums = [c.values for c in columns.values() if any(isinstance(v, Decimal) for v in c.values)]
    if not (sums and any(LABEL.fullmatch(text) for column in texts for text in {*column})):
        return {}
    summaries = Summaries()
    amounts = ((at, amount) for at, amount in enumerate(sums[0]) if at not in left_out)
    labels = ((at, summaries.label([t[at] for t in texts], amount)) for at, amount in amounts)
    return {at: f"{quoted(label)} sums up other rows." for at, label in labels if label}

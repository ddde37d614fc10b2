"""Datasets as CSV. A cell is text, except in the columns that hold JSON."""

import csv
import io
import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice, zip_longest
from typing import Any

from runweave.core import InvalidInput, JsonObject

from .._inputs.case import FIELDS
from .._inputs.files import DECODER, decoding
from .errors import Position

_TEXTS = ("id", "input", "expected")
_NESTED = ("input", "expected", "metadata")
_HEADER_WITHIN = 20


def read_sheet(text: str, at: Position) -> Iterator[JsonObject]:
    source = io.StringIO(text)
    delimiter, header = _header(source, at)
    _check(columns := list(map(_column, header)))
    header_line = at.line
    rows = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        at.line = header_line + rows.line_num + 1
        try:
            if (cells := next(rows, None)) is None:
                return
        except csv.Error:
            raise InvalidInput(
                f"A quote is misplaced or not closed, or a cell is over {csv.field_size_limit():,} "
                "characters. Double any quote inside a cell, or use JSON Lines."
            ) from None
        if cells and cells[0].startswith("```"):
            raise InvalidInput("CSV has no code fences. Remove this line.")
        if any(map(str.strip, cells)) and cells != header:  # joined files repeat the header
            yield _case(columns, cells)


def _header(source: io.StringIO, at: Position) -> tuple[str, list[str]]:
    """Find the row that names the columns, below any title, and the delimiter that it uses."""
    for number, line in enumerate(islice(source, _HEADER_WITHIN), 1):
        for delimiter in ",;\t|" if len(line) <= csv.field_size_limit() else "":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(cells) > 1 and "id" in (cell.strip().lower() for cell in cells):
                at.line = number
                return delimiter, cells
    raise InvalidInput("No header names the columns. Start with one, such as id,input,expected.")


def _column(cell: str) -> str:
    field, dot, key = cell.strip().partition(".")
    if get_close_matches(field.lower().removesuffix("_json"), FIELDS, cutoff=0.75) or not field:
        return field.lower() + dot + key  # a field, or a misspelling for `_check` to refuse
    return f"metadata.{cell.strip()}"


def _check(columns: list[str]) -> None:
    kinds: dict[str, set[str]] = {}
    for column in filter(None, columns):
        field, _, key = column.removesuffix("_json").partition(".")
        if field not in (_NESTED if key else FIELDS):
            raise InvalidInput(
                f"The column {column[:40]!r} is unknown, and like a field's name. Correct it, or "
                f"if it is your own, name it metadata.{column[:40]}."
            )
        keys = kinds.setdefault(field, set())
        if key in keys or "" in keys or (keys and not key):
            raise InvalidInput(f"Two columns give {field}. Keep one.")
        keys.add(key)


def _case(columns: list[str], cells: list[str]) -> JsonObject:
    case: JsonObject = {}
    for column, cell in zip_longest(columns, cells, fillvalue=""):
        if not (cell := cell.strip()):
            continue
        if not column:
            raise InvalidInput("A cell has no column. Quote any text that holds the delimiter.")
        field, _, key = column.removesuffix("_json").partition(".")
        value = _value(column, cell, is_text=bool(key) or field in _TEXTS)
        if key:
            case.setdefault(field, {})[key] = value
        else:
            case[field] = value
    return case


def _value(column: str, cell: str, *, is_text: bool) -> Any:
    if is_text and not column.endswith("_json"):
        return cell
    if column in ("tags", "real") and not cell.startswith("["):
        return [name.strip() for name in re.split("[,;|\n]", cell) if name.strip()]
    with decoding(f"Write JSON under {column}."):
        return DECODER.decode(cell)

"""Reads the sheets of an XLSX, XLS or ODS workbook as rows of text."""

import io
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from runweave.knowledge import DocumentError
from runweave.knowledge.extend import check_workbook

from ._amounts import Number
from ._errors import Messages
from ._header import Row

_ZIP, _OFFICE_2003 = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def is_workbook(data: bytes) -> bool:
    return data.startswith((_ZIP, _OFFICE_2003))


class Worksheet:
    """One sheet. Only the results of formulas are read, as the spreadsheet last stored them."""

    def __init__(
        self, name: str, first: int, cells: Sequence[Sequence[object]], hidden: bool
    ) -> None:
        self.name, self.hidden, self._first, self._cells = name, hidden, first, cells

    def rows(self) -> Iterator[Row]:
        """Give each row that is not blank, with the number that the spreadsheet shows for it."""
        for number, row in enumerate(self._cells, self._first):
            if any(cells := tuple(map(_text, row))):
                yield Row(number, cells)


def read_workbook(path: Path, data: bytes, words: Messages) -> list[Worksheet]:
    import python_calamine as calamine

    try:
        if data.startswith(_ZIP):
            check_workbook(path)
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            sheets = []
            for about in book.sheets_metadata:
                if about.typ == calamine.SheetTypeEnum.WorkSheet:
                    sheet = book.get_sheet_by_name(about.name)
                    first = sheet.start[0] + 1 if sheet.start else 1
                    hidden = about.visible != calamine.SheetVisibleEnum.Visible
                    sheets.append(Worksheet(about.name, first, sheet.to_python(), hidden))
            return sheets
    except DocumentError as error:
        raise words.error(None, f"as a workbook, {error}") from None
    except calamine.CalamineError as error:
        problem = "it is no workbook, or is too large. Save it as XLSX, with no password."
        raise words.error(None, problem) from error


def _text(value: object) -> str:
    if isinstance(value, float | int) and not isinstance(value, bool):
        return Number(f"{Decimal(f'{value:.15g}'):f}")  # the 15 digits that a spreadsheet shows
    return str(value).strip()

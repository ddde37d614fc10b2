"""Tables as people save them: read as they were meant, or refused with the cause."""

from ._columns import AMOUNT_NAMES, DATE_NAMES, MERCHANT_NAMES
from ._errors import AmbiguousTable, TableError
from ._escape import csv_cell, markdown_text
from ._records import Amounts, Dates, Record, Records, Texts, read_records
from ._table import Row, Table, Unreadable, read_table

__all__ = [
    "AMOUNT_NAMES",
    "DATE_NAMES",
    "MERCHANT_NAMES",
    "AmbiguousTable",
    "Amounts",
    "Dates",
    "Record",
    "Records",
    "Row",
    "Table",
    "TableError",
    "Texts",
    "Unreadable",
    "csv_cell",
    "markdown_text",
    "read_records",
    "read_table",
]

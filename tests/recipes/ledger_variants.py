"""Ways in which people save a ledger again. Each takes the clean rows and gives bytes."""

import csv
import io
from datetime import date, datetime
from decimal import Decimal


def clean_rows(path):
    """Read a clean ledger with the standard library alone: its header, and typed rows."""
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = (row for row in csv.reader(file) if any(row))
    return header, [
        (datetime.strptime(day, "%d/%m/%Y").date(), merchant, Decimal(amount.replace(",", "")))
        for day, merchant, amount in rows
    ]


def saved(
    *,
    day="{:%d/%m/%Y}".format,
    amount=str,
    names=str,
    above="",
    gaps=False,
    reverse=False,
    encoding="utf-8",
    **dialect,
):
    def save(header, rows):
        table = [list(map(names, header))]
        for number, row in enumerate(rows):
            table.append([day(row[0]), row[1], amount(row[2])])
            table += [[], ["", "", ""]] if gaps and number % 7 == 0 else []
        text = io.StringIO()
        csv.writer(text, **dialect).writerows(row[::-1] if reverse else row for row in table)
        return (above + text.getvalue()).encode(encoding)

    return save


def continental(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


VARIANTS = {
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "a sep line": saved(delimiter=";", above="sep=;\r\n"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "old Mac line ends": saved(lineterminator="\r"),
    "decimal commas": saved(delimiter=";", amount=continental),
    "quoted decimal commas": saved(amount=continental),
    "spaces between thousands": saved(amount=lambda n: continental(n).replace(".", "\u202f")),
    "Swiss francs": saved(amount=lambda n: f"CHF {n:,.2f}".replace(",", "’")),
    "pound signs": saved(amount=lambda n: f"{'-' * (n < 0)}£{abs(n):,.2f}"),
    "euro signs in Windows-1252": saved(
        delimiter=";", amount=lambda n: f"{continental(n)} €", encoding="cp1252"
    ),
    "pound signs in Latin-1": saved(amount="£{}".format, encoding="latin-1"),
    "bracketed negatives": saved(amount=lambda n: f"(${-n:,.2f})" if n < 0 else f"${n:,.2f} "),
    "trailing minus": saved(amount=lambda n: f"{-n}-" if n < 0 else str(n)),
    "credits marked CR": saved(amount=lambda n: f"{-n} CR" if n < 0 else str(n)),
    "UTF-8 with a mark": saved(encoding="utf-8-sig"),
    "UTF-16": saved(delimiter="\t", encoding="utf-16"),
    "UTF-16 without a mark": saved(encoding="utf-16-le"),
    "big-endian UTF-16": saved(encoding="utf-16-be"),
    "ISO dates": saved(day=str),
    "ISO times": saved(day="{}T09:30:00+01:00".format),
    "month first": saved(day=lambda d: f"{d.month}/{d.day}/{d.year} 12:00:00 AM"),
    "dotted dates": saved(day="{:%d.%m.%Y}".format),
    "short years": saved(day="{:%d/%m/%y}".format),
    "short month names": saved(day="{:%d-%b-%y}".format),
    "long dates": saved(day="{:%A, %B %d, %Y}".format),
    "compact dates": saved(day="{:%Y%m%d}".format),
    "spreadsheet serials": saved(day=lambda d: (d - date(1899, 12, 30)).days),
    "title rows": saved(above="Card spending, by merchant\r\nExported:,2018-03-01,\r\n\r\n"),
    "titles over semicolons": saved(
        above="Spending, by card\r\nOxford, England\r\n", delimiter=";", amount=continental
    ),
    "blank rows": saved(gaps=True),
    "headers in lower case": saved(names=str.lower),
    "plain headers": saved(
        names=lambda name: name.replace(" NAME", "").replace(".", " ").split()[-1]
    ),
    "columns reversed": saved(reverse=True),
}

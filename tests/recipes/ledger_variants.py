"""Ways in which people save a ledger again. Each takes the clean rows and gives bytes."""

import csv
import io
import zipfile
from datetime import date, datetime
from decimal import Decimal
from xml.sax.saxutils import escape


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


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return data.getvalue()


def xlsx(**sheets):
    """Write a workbook whose cells are text, numbers and dates. `None` is an empty cell."""

    def cell(column, number, value):
        place = f'r="{chr(65 + column)}{number}"'
        if isinstance(value, str):
            return f'<c {place} t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        if isinstance(value, date):
            return f'<c {place} s="1"><v>{(value - date(1899, 12, 30)).days}</v></c>'
        return "" if value is None else f"<c {place}><v>{value}</v></c>"

    links = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    members, listed, related = {}, "", ""
    for n, (name, rows) in enumerate(sheets.items(), 1):
        body = "".join(
            f'<row r="{r}">{"".join(cell(c, r, value) for c, value in enumerate(row))}</row>'
            for r, row in enumerate(rows, 1)
        )
        members[f"xl/worksheets/s{n}.xml"] = f"<worksheet><sheetData>{body}</sheetData></worksheet>"
        listed += f'<sheet name="{name}" sheetId="{n}" r:id="r{n}"/>'
        related += (
            f'<Relationship Id="r{n}" Type="{links}/worksheet" Target="worksheets/s{n}.xml"/>'
        )
    book = f'<Relationship Id="b" Type="{links}/officeDocument" Target="xl/workbook.xml"/>'
    styles = '<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs>'
    members["_rels/.rels"] = f"<Relationships>{book}</Relationships>"
    members["xl/workbook.xml"] = f'<workbook xmlns:r="{links}"><sheets>{listed}</sheets></workbook>'
    members["xl/_rels/workbook.xml.rels"] = f"<Relationships>{related}</Relationships>"
    return zipped(members | {"xl/styles.xml": f"<styleSheet>{styles}</styleSheet>"})


def ods(**sheets):
    """The same as an OpenDocument spreadsheet."""

    def cell(value):
        kind = "" if value is None else f'office:value-type="float" office:value="{value}"'
        if isinstance(value, date):
            kind = f'office:value-type="date" office:date-value="{value}"'
        if isinstance(value, str):
            kind = 'office:value-type="string"'
        text = f"<text:p>{escape(value)}</text:p>" if isinstance(value, str) else ""
        return f"<table:table-cell {kind}>{text}</table:table-cell>"

    def table(name, rows):
        cells = ("".join(map(cell, row or [None])) for row in rows)
        body = "".join(f"<table:table-row>{row}</table:table-row>" for row in cells)
        return f'<table:table table:name="{name}">{body}</table:table>'

    content = "".join(table(*sheet) for sheet in sheets.items())
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f"<office:document-content>{content}</office:document-content>",
        }
    )


def marked(name, spent, back):
    """Unsigned amounts, beside a column that says which way the money went."""

    def save(header, rows):
        table = [(f"{day:%d/%m/%Y}", who, abs(n), back if n < 0 else spent) for day, who, n in rows]
        csv.writer(text := io.StringIO()).writerows([[*header, name], *table])
        return text.getvalue().encode()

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
    "debits and credits under Type": marked("Type", "Debit", "Credit"),
    "sales and refunds": marked("Entry", "SALE", "REFUND"),
    "in thousands": saved(
        amount=lambda n: f"{n / 1000:.5f}",
        names=lambda name: name.replace("AMOUNT", "AMOUNT (£000)"),
    ),
    "an XLSX workbook": lambda header, rows: xlsx(Card=[header, *rows]),
    "an ODS workbook": lambda header, rows: ods(Card=[header, *rows]),
}

import csv
import io
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from runweave.recipes.tables import (
    MERCHANT_NAMES,
    AmbiguousTable,
    Amounts,
    Dates,
    TableError,
    Texts,
    csv_cell,
    markdown_text,
    read_records,
    read_table,
)
from tests.recipes.ledger_variants import VARIANTS, clean_rows

LEDGER = {"date": Dates(), "merchant": Texts(MERCHANT_NAMES), "amount": Amounts()}


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def column(file):
    def read(field, *cells, **options):
        text = "n;x\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))
        return read_records(file(text), {"x": field}, **options)

    return read


def values(records):
    return [str(record.values["x"]) for record in records.rows]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_real_ledger_saved_in_another_way_reads_the_same(shared, file, variant):
    for path in sorted(shared("ledgers").glob("*.csv")):
        header, rows = clean_rows(path)
        again = file(VARIANTS[variant](header, rows))

        records = read_records(again, LEDGER)

        assert records.unreadable == []
        assert [tuple(r.values.values()) for r in records.rows] == [
            (day, merchant.strip(), amount) for day, merchant, amount in rows
        ]
        assert [r.id for r in records.rows] == [r.id for r in read_records(path, LEDGER).rows]
        assert [row.line for row in read_table(again).rows] == [r.line for r in records.rows]


@pytest.mark.contract("X4")
def test_rows_know_the_line_they_start_on(file):
    table = read_table(file('Report\r\n\r\na;b\r\n1;"two\r\nlines"\r\n;\r\n2\r3;x\u2028y\n'))

    assert (table.columns, table.delimiter, table.title) == (("a", "b"), ";", [(1, ("Report",))])
    assert table.rows == [(4, ("1", "two\r\nlines")), (7, ("2", "")), (8, ("3", "x\u2028y"))]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("name\nAnn\nBob\n", ("name",)),
        (",value\nx,1\ny,2\n", ("", "value")),
        ("Sales\nCountry,2019,2020\nPeru,1,2\n", ("Country", "2019", "2020")),
        ("id,tags\n1,a;b\n2,c;d\n", ("id", "tags")),
        ("a,b,\n1,2,\n3,4,\n", ("a", "b")),
        ("a,b,\n1,2,x\n3,4,y\n", ("a", "b", "")),
    ],
)
def test_the_header_is_found_by_its_shape(file, text, columns):
    assert read_table(file(text)).columns == columns


@pytest.mark.contract("X4")
@pytest.mark.parametrize(
    ("text", "line"),
    [("a,b\n1,2\n3,4,5\n", 3), ("a,b\nx,y,z\n", 2), ("a,b\n1,2,3\n4,5,6\n", 2)],
)
def test_a_row_with_more_cells_than_the_header_raises_with_file_and_line(file, text, line):
    with pytest.raises(TableError, match=rf"t\.csv, line {line}: the row has 3 cells") as raised:
        read_table(file(text))
    assert raised.value.line == line


@pytest.mark.parametrize("tail", ["", ","])
def test_an_unquoted_thousands_comma_is_reported_and_not_read_as_two(file, tail):
    rows = ["date,merchant,amount", "2024-01-02,A,5", "2024-01-03,B,2,292.00", "2024-01-04,C,6"]

    records = read_records(file("".join(f"{row}{tail}\n" for row in rows)), LEDGER)

    assert [r.values["amount"] for r in records.rows] == [5, 6]
    assert [bad.line for bad in records.unreadable] == [3]


@pytest.mark.parametrize("rest", ['"open,2\nc,3\n', '"open,2\nc,"3,000"\n', 'b,"2,29'])
def test_a_quote_that_would_swallow_rows_is_refused(file, rest):
    with pytest.raises(TableError, match="line 3: a quote is not closed"):
        read_table(file(f"x,y\na,1\n{rest}"))


def test_harmless_stray_quotes_are_kept(file):
    table = read_table(file('x,y\n12" pipe,1\n"Joe" s,2\n'))
    assert [row.cells[0] for row in table.rows] == ['12" pipe', "Joe s"]


def test_western_text_is_read_as_windows_1252(file):
    text = "x,y\nCafé Müller – Ação,€5\nÅHLÉNS Joe’s,£6\n"
    assert read_table(file(text.encode("cp1252"))).rows == read_table(file(text)).rows


@pytest.mark.contract("X4")
@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Магазин", "cp1251"),
        ("Małgosia", "cp1250"),
        ("Přeprava zboží za březen", "cp1250"),
        ("Καφενείο Αθήνα", "cp1253"),
        ("Şişli Kırtasiye Doğan", "cp1254"),
        ("株式会社山田商事 交通費", "cp932"),
        ("北京科技有限公司 交通费", "gb18030"),
        ("주식회사 한국상사 교통비", "cp949"),
    ],
)
def test_a_windows_code_page_is_detected_and_named(file, name, encoding):
    path = file(f"Payee,Amount\na,1\n{name},2\n".encode(encoding))

    assert read_table(path).rows[1].cells[0] == name
    assert f"Read as {encoding}," in read_records(path, {"amount": Amounts()}).notes[0]


@pytest.mark.parametrize("name", ["Café", "Señor Peña", "Bäckerei Groß", "São João", "£5"])
def test_one_western_name_in_a_long_table_is_read_rightly(file, name):
    rows = "The Stationery Shop,5.00\nNorthern Railway tickets,12.40\nHighway Hotel,90.00\n"
    text = "Payee,Amount\n" + rows * 3000 + f"{name},2\n"
    assert read_table(file(text.encode("cp1252"))).rows[-1].cells[0] == name


@pytest.mark.parametrize(
    ("name", "encoding"), [("東京商店", "shift_jis"), ("東京", "iso2022_jp"), ("Café", "mac_roman")]
)
def test_a_given_encoding_is_used(file, name, encoding):
    table = read_table(file(f"x,y\na,1\n{name},2\n".encode(encoding)), encoding=encoding)
    assert (table.rows[1].cells[0], table.encoding) == (name, encoding)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b"", {}, "it is empty"),
        (b"PK\x03\x04rest", {}, "workbook.* Save it again"),
        (b"a,b\n\xff,1\n", {"encoding": "utf-8"}, "line 2: this is not utf-8"),
        (b"a,b\n", {"encoding": "klingon"}, "no encoding 'klingon'"),
        (b"a,b\n", {"delimiter": "tab"}, "one character"),
        (b"a," * 20_000, {}, "over 16,384 columns"),
        (b"a,b\n1," + b"x" * 200_000, {}, "line 2: .* characters long"),
    ],
    ids=range(7),
)
def test_what_is_no_table_is_refused_with_the_cause(file, content, options, cause):
    with pytest.raises(TableError, match=cause):
        read_table(file(content), **options)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(TableError, match=r"gone\.csv: No such file"):
        read_table(tmp_path / "gone.csv")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "5.50"], ["1234.00", "5.50"]),
        (["1,234", "5,5"], ["1.234", "5.50"]),
        (["1.234", "1.000.000"], ["1234.00", "1000000.00"]),
        (["0,125"], ["0.125"]),
        (["12,34,567.8", "Rs.5"], ["1234567.80", "5.00"]),
        (["-$5", "$-5", "$(5)", "5 USD", "−5"], ["-5.00", "-5.00", "-5.00", "5.00", "-5.00"]),
        (["1.5E+2", ".5", "-0", "１２"], ["150.00", "0.50", "0.00", "12.00"]),
    ],
)
def test_amounts_are_decided_by_their_column(column, cells, expected):
    assert values(column(Amounts("x"), *cells)) == expected


@pytest.mark.parametrize(
    "cell",
    [
        "",
        "n/a",
        "NaN",
        "about 5",
        "5k",
        "5%",
        "1.2.3",
        "1 2",
        "--5",
        "(5",
        "5²",
        "1e99",
        "€7",
        "7,5",
    ],
)
def test_an_amount_that_cannot_be_read_is_reported_with_its_line(column, cell):
    records = column(Amounts("x"), "$1.50", "$2.50", "$3.50", cell)

    assert len(records.rows) == 3
    assert [bad.line for bad in records.unreadable] == [5]
    assert cell in records.unreadable[0].problem


def test_an_ambiguous_amount_names_line_value_and_option(column):
    with pytest.raises(
        AmbiguousTable, match=r"line 3: '1,234' could be 1234.00 or 1.234"
    ) as raised:
        column(Amounts("x"), "7", "1,234", flags=True)

    assert str(raised.value).endswith("--x-decimal . or --x-decimal ,.")
    assert values(column(Amounts("x", decimal="."), "1,234")) == ["1234.00"]
    assert values(column(Amounts("x", decimal=","), "1,234")) == ["1.234"]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["01/02/2024", "13/02/2024"], "2024-02-01"),
        (["01/02/2024", "02/13/2024"], "2024-01-02"),
        (["03/03/2024"], "2024-03-03"),
        (["27/07/17"], "2017-07-27"),
        (["1. März 2024"], "2024-03-01"),
        (["1er août 2024"], "2024-08-01"),
        (["2 de julio de 2024"], "2024-07-02"),
        (["Sept 2nd, 2024 5:00 pm"], "2024-09-02"),
        (["2024年7月1日"], "2024-07-01"),
    ],
)
def test_dates_are_decided_by_their_column(column, cells, first):
    assert values(column(Dates("x"), *cells))[0] == first


@pytest.mark.parametrize(
    ("cells", "order", "first"),
    [
        (["01/02/2024", "2024-02-20"], "mdy", "2024-01-02"),
        (["17/07/01", "17/07/27"], "ymd", "2017-07-01"),
        (["12/12/01", "13/01/27", "13/01/02"], "ymd", "2012-12-01"),
        (["13/02/2024", "02/14/2024", "01/02/2024"], "dmy", "2024-02-13"),
    ],
)
def test_ambiguous_dates_name_the_option_that_settles_them(column, cells, order, first):
    with pytest.raises(
        AmbiguousTable, match=rf"line \d: '\d\d/.* order='{order}'.* on the field 'x'"
    ):
        column(Dates("x"), *cells)
    assert values(column(Dates("x", order=order), *cells))[0] == first


@pytest.mark.parametrize("cell", ["31/02/2024", "soon", "02/2024", "1/2/3/4", "02/25/2024"])
def test_a_date_that_cannot_be_read_is_reported_with_its_line(column, cell):
    records = column(Dates("x"), "13/02/2024", "14/02/2024", "15/02/2024", cell)
    assert [bad.line for bad in records.unreadable] == [5]


@pytest.mark.parametrize(
    "header",
    [
        "Trans. Date,Payee,Amount (GBP),Posting Date,Description",
        "transactionDate,merchant_name,AMOUNT,Merchant Category Code,VAT Amount",
        "Date,Supplier,Total inc VAT,Supplier ID,Tax amount",
        "Buchungstag,Empfänger,Betrag,Währung,Saldo",
        "Buchungstag,Beguenstigter/Zahlungspflichtiger,Betrag,Waehrung,Saldo",
        "Date,Description,Debit,Credit,Balance",
        "Date,Description,Debit,Credit,Running Total",
        "Date,Narration,Withdrawal Amt.,Deposit Amt.,Value Dt",
        "Date,Description,Withdrawals,Deposit Amount,Foreign Amount",
    ],
)
def test_columns_are_found_under_their_usual_names(file, header):
    (record,) = read_records(file(f"{header}\n2024-01-02,Shop,5,,9\n"), LEDGER).rows
    assert record.values == {"date": date(2024, 1, 2), "merchant": "Shop", "amount": Decimal(5)}


def test_credits_count_against_debits(file):
    records = read_records(file("Paid out,Paid in\n5,\n,2.5\n0.00,1\n1,1\n"), {"x": Amounts()})

    assert values(records) == ["5.00", "-2.50", "-1.00"]
    assert [bad.line for bad in records.unreadable] == [5]


@pytest.mark.parametrize("debit", ["-5.00", "5.00-", "(5.00)", "\u22125.00"])
def test_debits_written_as_negative_still_oppose_credits(file, debit):
    path = file(f"Debit;Credit\n{debit};\n{debit};0\n-;9\n2;\n")
    assert values(read_records(path, {"x": Amounts()})) == ["5.00", "5.00", "-9.00", "-2.00"]


@pytest.mark.parametrize(("kind", "second"), [("debit", "-7.00"), ("Cash", "7.00")])
def test_a_transaction_type_gives_signs_only_if_it_is_debit_or_credit(file, kind, second):
    path = file(f"Amount,Transaction Type\n5,{kind}\n7,Credit\n")
    assert values(read_records(path, {"x": Amounts()})) == ["5.00", second]


def test_a_dated_total_or_balance_is_reported_but_a_merchant_called_total_is_not(file):
    rows = ["Opening Balance,90", "A,4", "Total,4", "Total:,8", "B,1", "C,2", "TOTAL,3", "Total,11"]
    text = "Date,Payee,Amount\n" + "".join(f"2024-01-31,{row}\n" for row in rows)

    records = read_records(file(text + "2024-01-31,New Balance,80\n"), LEDGER)

    assert [row.line for row in records.rows] == [3, 4, 6, 7, 10]
    assert [bad.line for bad in records.unreadable] == [2, 5, 8, 9]


def test_an_unquoted_amount_that_spills_into_a_spare_column_is_reported(file):
    rows = ["A,1.00", "B,1,234.00", "C,2.00", 'D,"1,234.00"', "E,7,paid"]
    text = "Date,Payee,Amount,Note\n" + "".join(f"2024-01-31,{row}\n" for row in rows)

    records = read_records(file(text), LEDGER)

    assert [row.line for row in records.rows] == [2, 4, 5, 6]
    assert [(bad.line, "'1,234.00'" in bad.problem) for bad in records.unreadable] == [(3, True)]


def test_an_amount_in_cents_is_not_taken_unasked(file):
    with pytest.raises(TableError, match="no column for the amount"):
        read_records(file("Date,Payee,Amount (cents)\n2024-01-02,A,1200\n"), LEDGER)


def test_rival_columns_are_not_chosen_between(file):
    path = file("Net Amount,Gross Amount\n5,6\n")

    with pytest.raises(AmbiguousTable, match="--x-column 'Net Amount' or --x-column 'Gross Am"):
        read_records(path, {"x": Amounts()}, flags=True)

    assert values(read_records(path, {"x": Amounts("gross amount")})) == ["6.00"]


def test_a_missing_or_wrong_column_names_the_option(file):
    with pytest.raises(
        TableError, match=r"merchant among 'Date', 'Amount'.*column=.*field 'merchant'"
    ):
        read_records(file("Date,Amount\n2024-01-02,5\n"), LEDGER)
    with pytest.raises(TableError, match=r"line 2: 'x' is not an amount.*column=.*field 'amount'"):
        read_records(file("Date,Shop,Amount\n2024-01-02,A,x\n"), LEDGER)


def test_equal_rows_are_numbered_and_keep_their_ids_when_a_row_is_inserted(column):
    before = column(Texts("x"), "Costa", "Inn", " COSTA ").rows
    after = column(Texts("x"), "New", "Costa", "Inn", " COSTA ").rows

    assert [record.occurrence for record in before] == [1, 1, 2]
    assert [record.id for record in before] == [record.id for record in after[1:]]


@settings(max_examples=150, deadline=None)
@given(st.text('a1,;.\t"\n\r-/()£é \0', max_size=60), st.sampled_from(["utf-8", "cp1252"]))
def test_any_text_is_read_or_refused_in_words(tmp_path_factory, text, encoding):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    for prefix, read in (("", read_table), ("date,shop,sum\n", lambda p: read_records(p, LEDGER))):
        path.write_bytes((prefix + text).encode(encoding))
        try:
            lines = [row.line for row in read(path).rows]
        except TableError as error:
            assert error.file == str(path)
        else:
            assert lines == sorted(set(lines))


@settings(deadline=None)
@given(
    st.lists(st.sampled_from([*"a1 \n\\`*_[]()<>|~&#!-+=.:", "http://x.y", "&amp;"])).map("".join)
)
def test_text_written_into_markdown_stays_text(text):
    renderer, shown = MarkdownIt("js-default", {"html": True}), " ".join(text.split())
    escaped = markdown_text(text)
    for document in (escaped, f"| {escaped} |\n|---|"):
        tokens = renderer.parse(document)
        inline = [child for token in tokens for child in token.children or ()]
        assert {token.tag for token in tokens} <= {"", "p", "table", "thead", "tr", "th"}
        assert {child.type for child in inline} <= {"text"}
        assert "".join(child.content for child in inline) == shown


def test_a_formula_written_into_csv_stays_text():
    out = io.StringIO()
    csv.writer(out).writerow(map(csv_cell, ["=1+1", " @A1", "-2+3", Decimal("-2.50"), "a=b"]))
    assert out.getvalue() == "'=1+1,' @A1,'-2+3,-2.50,a=b\r\n"


@pytest.mark.contract("X4")
@pytest.mark.parametrize(
    "text",
    [
        "name,,city\nAnn,x,y\nBob,z,w\nCy,q,r\n",
        "name,note,\nAnn,x,y\nBob,z,w\nCy,q,r\n",
        "a,b\nx,y,z\nx,y,z\nx,y,z\n",
        "Account,Main card\nDate,Amount\n2024-01-01,5\n2024-01-02,6\n",
    ],
)
def test_two_lines_that_could_be_the_header_are_not_chosen_between(file, text):
    with pytest.raises(AmbiguousTable, match=r"line 1: .* header_line=1 or header_line=2\.$"):
        read_table(file(text))
    table = read_table(file(text), header_line=2)
    assert ",".join(table.columns) == text.split("\n")[1] and table.rows[0].line == 3
    with pytest.raises(TableError, match="no row starts on line 9"):
        read_table(file(text), header_line=9)


@pytest.mark.contract("X4")
@pytest.mark.parametrize(
    "start", ["Report,Final\n\nname,qty", "# made, by hand\nname,qty", "name,qty\nAl,n/a"]
)
def test_a_title_as_wide_as_the_table_is_not_its_header(file, start):
    assert read_table(file(f"{start}\nAnn,1\nBob,2\n")).columns == ("name", "qty")


@pytest.mark.parametrize(("first", "read"), [("5", ["5.00", "-7.00"]), ("-5", ["-5.00", "7.00"])])
def test_a_column_of_debit_or_credit_signs_amounts_that_have_no_sign(file, first, read):
    path = file(f"Amount,Dr/Cr\n{first},DR\n7,CR\n")
    assert values(read_records(path, {"x": Amounts()})) == read


def test_a_column_of_several_currencies_is_noted(file):
    notes = read_records(file("Amount,Currency\n5,USD\n5,JPY\n"), {"x": Amounts()}).notes
    assert "several currencies ('JPY', 'USD')" in notes[-1]


def test_a_second_header_in_another_order_is_refused(file):
    assert len(read_table(file("From,To\nOslo,Rome\nFrom,To\nBern,Riga\n")).rows) == 3
    with pytest.raises(TableError, match=r"line 3.*another order"):
        read_table(file("From,To\nOslo,Rome\nTo,From\nBern,Riga\n"))

"""Finding a column by the names that other people's exports give it."""

import re
import unicodedata
from collections.abc import Sequence

DATE_NAMES = (
    *("transaction date", "trans date", "txn date", "purchase date", "expense date", "date"),
    *("datetime", "timestamp", "posted", "day", "buchungstag", "buchungsdatum", "datum"),
    *("fecha", "data", "dato", "дата", "日期", "日付"),
)
"""The usual names of the date of a transaction, best first."""

MERCHANT_NAMES = (
    *("merchant name", "merchant", "supplier name", "supplier", "vendor name", "vendor"),
    *("payee", "paid to", "beneficiary", "counterparty", "counter party", "retailer", "store"),
    *("shop", "händler", "lieferant", "empfänger", "zahlungsempfänger", "commerçant"),
    *("fournisseur", "bénéficiaire", "comercio", "proveedor", "fornitore", "leverancier", "商户"),
    *("begünstigter", "beguenstigter"),
    *("description", "narrative", "narration", "details", "libellé", "concepto", "omschrijving"),
    "name",
)
"""The usual names of who was paid, best first."""

AMOUNT_NAMES = (
    *("amount", "amt", "total", "value", "gross", "cost", "spend", "sum", "price", "charge"),
    *("betrag", "umsatz", "montant", "importe", "importo", "bedrag", "valor", "belopp", "kwota"),
    *("сумма", "金额", "金額"),
)
"""The usual names of a sum of money, best first."""

# Words that make a column something else: `Merchant Category` names no merchant.
_OTHER = {
    *("address", "balance", "cardholder", "category", "centre", "center", "city", "code"),
    *("country", "credit", "currency", "date", "debit", "discount", "due", "employee", "fee"),
    *("group", "id", "mcc", "no", "number", "phone", "postcode", "ref", "reference", "state"),
    *("tax", "tip", "type", "unit", "vat", "zip"),
    *("bal", "cents", "cumulative", "deposit", "deposits", "dt", "foreign", "pence", "running"),
    *("withdrawal", "withdrawals"),
}
_ONLY_ALONE: set[tuple[str, ...]] = {
    ("name",),
    ("day",),
    ("data",),
    ("out",),
    ("spent",),
    ("received",),
}
_ONLY_ALONE |= {("expense",), ("expenses",), ("income",), ("charges",), ("cargo",), ("dare",)}
_ONLY_ALONE |= {("amount", "in"), ("amount", "out")}


def words(name: str) -> tuple[str, ...]:
    """Split a name at case changes and punctuation, dropping case and accents."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200])
    bare = (c for c in unicodedata.normalize("NFKD", spaced) if not unicodedata.combining(c))
    return tuple(re.findall(r"[^\W_]+", "".join(bare).casefold()))


def matching(columns: Sequence[str], names: str | Sequence[str]) -> list[int]:
    """Give the columns that go by one given name, or by the best of several usual ones."""
    if isinstance(names, str) and names in columns:
        return [at for at, column in enumerate(columns) if column == names]
    split = [words(column) for column in columns]
    for name in map(words, [names] if isinstance(names, str) else names):
        found = [at for at, column in enumerate(split) if name and "".join(column) == "".join(name)]
        if not found and not isinstance(names, str) and name not in _ONLY_ALONE:
            found = [at for at, column in enumerate(split) if _qualifies(column, name)]
        if found:
            return found
    return []


def _qualifies(column: tuple[str, ...], name: tuple[str, ...]) -> bool:
    others = set(column) - set(name)
    if others & {"inc", "incl", "including"}:
        others -= {"tax", "vat"}
    return f" {' '.join(name)} " in f" {' '.join(column)} " and not others & _OTHER

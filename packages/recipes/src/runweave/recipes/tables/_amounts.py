"""Parses a cell as an amount, once for each decimal mark that fits it."""

import re
import unicodedata
from decimal import Decimal
from functools import cache

_CODES = (
    "AED|ARS|AUD|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|KES|"
    "KRW|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
CURRENCY = rf"{_CODES}|[A-Z]{{0,2}}\$|[£¥¢฿\u20a0-\u20c0元円원]|kr\.?|zł|Kč|Ft|Fr\.?|Rs\.?|руб\.?"
_SAME = {"€": "EUR", "£": "GBP", "$": "USD", "US$": "USD", "₹": "INR"}
_SIGNS = {"": 1, "+": 1, "DR": 1, "-": -1, "()": -1, "<>": -1, "CR": -1}
_SIGNS |= {"D": 1, "DB": 1, "DEBIT": 1, "C": -1, "CREDIT": -1, "REFUND": -1}
_PLAIN = re.compile(r"-?[1-9][0-9]{0,14}\.[0-9][0-9]")
_CENT = Decimal("0.01")
ZERO = Decimal("0.00")


class Number(str):
    """A workbook's cell that holds a number, and so has no decimal mark to decide."""

    __slots__ = ()


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str], dict[str, re.Pattern[str]]]:
    def number(mark: str, group: str) -> re.Pattern[str]:
        thousands = rf"[1-9]\d{{0,2}}(?P<group>[{group} '])(?:\d{{3}}(?P=group))*\d{{3}}"
        lakhs = rf"[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
        return re.compile(rf"(\d*|{thousands}|{lakhs})(?:[{mark}](?P<part>\d+))?", re.ASCII)

    cell = r"'?([^\d]*?)((?<![A-Za-z])[.,]\d+|\d(?:[\d., ']*\d)?)([Ee][-+]?\d{1,2})?([^\d]*)"
    return (
        re.compile(cell),
        re.compile(CURRENCY, re.IGNORECASE),
        {".": number(".", ","), ",": number(",", ".")},
    )


def read_amount(cell: str) -> tuple[dict[str, Decimal], str]:
    """Give a cell's value under each decimal mark that fits it, and its currency if it has one."""
    if isinstance(cell, Number):
        fits = (value := Decimal(cell)).is_finite() and value.adjusted() < 18
        return dict.fromkeys(".,", canonical(value)) if fits else {}, ""
    if _PLAIN.fullmatch(cell):
        return {".": Decimal(cell)}, ""
    whole, currency, numbers = _patterns()
    if len(text := cell if cell.isascii() else _normalize(cell)) > 40:
        return {}, ""
    if "-" in text:
        if re.fullmatch(r"'?-{1,2}(\?\?)?", currency.sub("", text).replace(" ", "")):
            return dict.fromkeys(".,", ZERO), ""  # how the Accounting format shows it
        text = re.sub(r"(?<=\d)([.,])--?(?!\d)", r"\g<1>00", text)  # `12,-`
    if (parts := whole.fullmatch(text)) is None:
        return {}, ""
    before, digits, exponent, after = parts.groups("")
    named = currency.findall(f"{before} {after}") if before or after else []
    signs = (
        currency.sub("", f"{before} {after}").replace(" ", "").upper() if before or after else ""
    )
    if signs not in _SIGNS or (signs == "()" and "(" not in before) or after.startswith("-("):
        return {}, ""
    values = {}
    for mark, pattern in numbers.items():
        if found := pattern.fullmatch(digits):
            units = "".join(filter(str.isdigit, found[1]))
            value = Decimal(f"{units or 0}.{found['part'] or 0}{exponent}")
            if value.adjusted() < 18:
                values[mark] = canonical(value * _SIGNS[signs])
    name = max(named, key=len, default="").upper().rstrip(".")
    return values, _SAME.get(name, name)


def _normalize(cell: str) -> str:
    """Replace typographic signs and full-width digits. A footnote mark must not become a digit."""
    if any(unicodedata.category(character) == "No" for character in cell):
        return ""
    return re.sub("[−–—‐]", "-", unicodedata.normalize("NFKC", cell)).replace("’", "'")


def canonical(value: Decimal) -> Decimal:
    """Give 13.5 and 13.500 as 13.50, so that equal amounts are also equal as text."""
    cents = value.quantize(_CENT)
    return cents + 0 if cents == value else value.normalize()

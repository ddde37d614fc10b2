"""Parses a cell as a date, once for each order of day, month and year that fits it."""

import re
import unicodedata
from datetime import date, timedelta

from ._columns import words

ORDERS = ("dmy", "mdy", "ymd")

_MONTHS = (
    "january januar janner janvier enero gennaio januari janeiro",
    "february februar fevrier febrero febbraio februari fevereiro",
    "march marz mrz mars marzo maart mrt marco",
    "april avril abril aprile",
    "may mai mayo maggio mei maio",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_FILLER = r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|er|of|de|at|[年月日]"
_TIME = r"(?i)[T ,]+\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]\.?m\.?)? ?([a-z]{1,4})? ?([+-]\d\d:?\d*)?"
_SERIAL_ZERO = date(1899, 12, 30)


def read_date(cell: str) -> dict[str, date]:
    """Give a cell's date under each order that fits. One that shows its own order fits all."""
    text = re.sub(_TIME, " ", unicodedata.normalize("NFKC", cell[:80])).strip(" '")
    if re.fullmatch(r"[2-7]\d{4}(\.\d+)?", text):  # a spreadsheet's count of days
        return dict.fromkeys(ORDERS, _SERIAL_ZERO + timedelta(int(text[:5])))
    if re.fullmatch(r"\d{8}", text):
        if found := _date(text[:4], text[4:6], text[6:]):
            return dict.fromkeys(ORDERS, found)
        text = f"{text[:2]} {text[2:4]} {text[4:]}"
    parts = [p for w in words(text) for p in re.findall(r"\d+|\D+", w)]
    parts = [part for part in parts if not re.fullmatch(_FILLER, part)]
    if len(parts) != 3:
        return {}
    if (found := _evident(*parts)) is not None:
        return dict.fromkeys(ORDERS, found)
    a, b, c = parts
    readings = {"dmy": _date(c, b, a), "mdy": _date(c, a, b), "ymd": _date(a, b, c)}
    if not b.isdigit():  # 01-Jul-17 is also how American spreadsheets write it
        readings["mdy"] = readings["dmy"]
    return {order: found for order, found in readings.items() if found}


def _evident(a: str, b: str, c: str) -> date | None:
    if not a.isdigit():
        return _date(c, a, b)
    if len(a) == 4:
        return _date(a, b, c)
    return _date(c, b, a) if len(c) == 4 and not b.isdigit() else None


def _date(year: str, month: str, day: str) -> date | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    try:
        number = int(year) + (0 if len(year) == 4 else 2000 if int(year) < 69 else 1900)
        return date(number, _month(month), int(day)) if 1900 <= number < 2200 else None
    except (ValueError, OverflowError):
        return None


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    found = [n for n, names in enumerate(_MONTHS, 1) if f" {text}" in f" {names}"]
    return found[0] if len(found) == 1 and len(text) >= 3 else 0

"""Finds the unit in which a column gives its amounts, as in `Amount (£000)`."""

import re
from collections.abc import Sequence
from decimal import Decimal

from ._amounts import CURRENCY
from ._errors import Messages, quoted

_ZEROS = r"[,.' ]?000"
_NAMES = {
    "1000000000": r"billions?|bn|mrd|milliarden|milliards",
    "10000000": r"crores?",
    "1000000": r"millions?|millionen|millones|milioni|miljoen|mio|mln|mn|млн|百万",
    "100000": r"lakhs?|lacs?",
    "10000": r"万",
    "1000": r"thousands?|thous|tausend|tsd|milliers|(?<=en )miles|miles(?= de )"
    r"|migliaia|duizend(?:en)?|tys|тыс|千",
    "0.01": r"cents|pence|centimes|centavos|paise|minor units?",
}
_LETTERS = {"1000000000": "b", "1000000": "mm?", "1000": "k"}
_DIGITS = {"1000000000": f"000{_ZEROS * 2}", "1000000": f"000{_ZEROS}", "1000": "000"}
_MONEY = rf"(?:{CURRENCY}|dollars|pounds|euros?|元|円)"
_START, _END = r"(?<![^\W_])", r"(?![^\W_]|[,.]\d)"


def _in_title(scale: str) -> list[str]:
    """The spellings that can mean nothing else. `£25k` and `Thousand Oaks` are no units."""
    forms = [rf"{_START}(?:in|en|{_MONEY}) ?(?:{_NAMES[scale]})"]
    forms += [rf"(?:\(|^)(?:{_NAMES[scale]})(?= of | {_MONEY}|\)|$)"]
    if digits := _DIGITS.get(scale):
        forms += [rf"(?:{_MONEY} ?'?|(?<!\d)'|\(|{_START}in ){digits}'?s?", rf"^{digits}'?s"]
        forms += [rf"(?:{_START}x|[×*]) ?{_MONEY}? ?1{_ZEROS * digits.count('000')}"]
    if letter := _LETTERS.get(scale):
        forms += [rf"{_START}{_MONEY} ?'?{letter}", rf"(?<!\d){_START}{letter} ?{_MONEY}"]
    return forms


def _in_name(scale: str) -> list[str]:
    forms = [*_in_title(scale), rf"{_START}(?:{_NAMES[scale]})(?:{_MONEY})?"]
    if digits := _DIGITS.get(scale):
        forms += [rf"(?<![\d,.])(?:1[,.' ]?)?{digits}'?s?"]
    return forms + {"1000": [r"[(\[ ]k", rf"{_START}T(?:EUR|€|CHF|kr)"], "0.01": [r"\(p"]}.get(
        scale, []
    )


def _named(text: str, *, is_title: bool) -> str | None:
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", text[:200]).replace("’", "'")
    text = re.sub(r"(?i)(over|above|under|below|[<>]) ?\S*\d\S*", "", text)  # a threshold
    for scale in _NAMES:
        forms = "|".join((_in_title if is_title else _in_name)(scale))
        if re.search(f"(?:{forms}){_END}", text, re.IGNORECASE):
            return scale
    return None


def _counts_things(text: str) -> bool:
    """Say whether a text may be like `in thousands of shops`, which names no money."""
    found = re.search(r"(?i)(?:thousand|[mb]illion)(?:s of)? (.+)", text)
    return found is not None and not re.search(rf"(?i){_START}{_MONEY}{_END}", found[1][:30])


def is_unit(cell: str) -> bool:
    """Say whether a cell only names a unit, as one in a row below the header does."""
    return not re.search("[2-9]", cell) and _named(cell, is_title=True) is not None


def find_scale(
    names: Sequence[tuple[int, str]],
    titles: Sequence[tuple[int, str]],
    option: str,
    words: Messages,
) -> tuple[Decimal, str] | None:
    """Give the factor that the columns' names, or else titles and footers, state, and its text.

    Raises `AmbiguousTable` if they state several, or one that programs often apply themselves.
    """
    for texts in (names, titles):
        found = {
            scale: (line, text)
            for line, text in texts
            if (scale := _named(text, is_title=texts is titles))
        }
        for line, text in names if not found else ():
            if re.search(r"(?i)[(\[]mm?[)\]]", text):
                problem = f"{quoted(text)} could be in thousands or in millions."
                raise words.ambiguous(line, problem, option, 1000, 1000000, 1)
        if len(found) > 1 or "0.01" in found or any(_counts_things(t) for _, t in found.values()):
            line, text = next(iter(found.values()))
            said = " and ".join(quoted(text) for _, text in found.values())
            problem = f"by {said}, the amounts may have to be multiplied."
            raise words.ambiguous(line, problem, option, *map(Decimal, found), 1)
        for scale, (_, text) in found.items():
            return Decimal(scale), text
    return None

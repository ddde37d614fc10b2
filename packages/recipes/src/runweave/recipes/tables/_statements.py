"""Handles bank statements: separate debit and credit columns, and rows of totals."""

import re
from decimal import Decimal

DEBITS = ("debit", "paid out", "money out", "withdrawal", "withdrawals", "soll")
CREDITS = ("credit", "paid in", "money in", "deposit", "deposits", "haben")
SIDES = (
    *("dr cr", "cr dr", "d c", "debit credit", "credit debit", "debit credit indicator"),
    *("credit debit indicator", "soll haben", "s h", "af bij"),
)
_CREDITED = ("c", "cr", "crdt", "credit", "h", "haben", "bij")
_MINUS = r"(?<!\d[Ee])[-−–()]"
_SUMMARY = (
    r"(sub|grand)[ -]?total|(opening|closing|beginning|starting|ending|previous) balance"
    r"|(balance )?(brought|carried) forward|balance (forward|[bc]/f)"
    r"|zwischensumme|(anfangs|end)saldo"
)
_TOTAL = r"totals?|sum|summe|gesamt|totale|totaal"


def net(debits: list[str], credits: list[str]) -> list[str]:
    """Make one column of two, with debits positive even if the file writes them as negative."""
    filled = [cell for cell in debits if re.search("[1-9]", cell)]
    if 2 * sum(bool(re.search(_MINUS, cell)) for cell in filled) > len(filled):
        debits = [_opposite(cell) if re.search("[1-9]", cell) else cell for cell in debits]
    return list(map(_net_cell, debits, credits))


def _opposite(cell: str) -> str:
    return re.sub(_MINUS, "", cell) if re.search(_MINUS, cell) else f"{cell.lstrip('+')} CR"


def _net_cell(debit: str, credit: str) -> str:
    """Combine a debit and a credit cell. If both are filled, the result is unreadable."""
    if not credit.strip("0.,-") and debit.strip("-"):
        return debit
    if not debit.strip("0.,-"):
        return credit and f"{credit.lstrip('+-')} CR"
    return f"{debit} less {credit}"


def are_sides(cells: list[str]) -> bool:
    """Say whether a column holds debits and credits, and no other kind of transaction."""
    kinds = {cell.casefold() for cell in cells} - {""}
    return kinds in ({"debit", "credit"}, {"dr", "cr"})


def signed(cells: list[str], sides: list[str]) -> list[str]:
    """Take the signs from a column that says debit or credit, unless the amounts have their own."""
    if not sides or any(re.search(r"(?i)[-−–(]|[CD]R$", cell) for cell in cells):
        return cells
    credited = (side.casefold() in _CREDITED for side in sides)
    return [f"{c} CR" if c and credit else c for c, credit in zip(cells, credited, strict=True)]


class Summaries:
    """Recognises rows of totals and balances. Pass it the rows in order.

    `Total` also sells fuel, so that word counts only beside the sum of several rows above.
    """

    def __init__(self) -> None:
        self._label = re.compile(rf"(?:{_SUMMARY}|(?P<total>{_TOTAL})):?", re.IGNORECASE)
        self._sums = [Decimal(0)]
        self._section = 0

    def label(self, texts: list[str], amount: Decimal) -> str | None:
        """Give the text that marks this row as a summary, or else count the row."""
        for found in filter(None, map(self._label.fullmatch, texts)):
            starts = (self._sums[at] for at in (0, self._section) if len(self._sums) - at > 2)
            if not found["total"] or any(self._sums[-1] - start == amount for start in starts):
                self._section = len(self._sums) - 1
                return found[0]
        self._sums.append(self._sums[-1] + amount)
        return None

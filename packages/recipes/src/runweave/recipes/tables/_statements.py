"""Handles bank statements: separate debit and credit columns, and rows of totals."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

DEBITS = (
    *("debit", "paid out", "money out", "withdrawal", "withdrawals", "soll", "debits", "spent"),
    *("outflow", "charges", "expense", "expenses", "ausgaben", "cargo", "out"),
    *("amount out", "debet", "dare", "uttag", "addebiti", "uscite", "cargos", "débito", "borç"),
)
CREDITS = (
    *("credit", "paid in", "money in", "deposit", "deposits", "haben", "credits", "refund"),
    *("refunds", "received", "inflow", "income", "einnahmen", "gutschrift", "abono"),
    *("amount in", "kredit", "avere", "insättning", "accrediti", "entrate", "abonos", "crédito"),
    *("alacak", "refunded"),
)
_SUMMARY = (
    r"(sub|grand)[ -]?total|(opening|closing|beginning|starting|ending|previous) balance"
    r"|(balance )?(brought|carried) forward|balance (forward|[bc]/f)"
    r"|zwischensumme|(anfangs|end)saldo"
)
_TOTAL = r"totals?|sum|summe|gesamt|totale|totaal"
LABEL = re.compile(rf"(?:{_SUMMARY}|(?P<total>{_TOTAL})):?", re.IGNORECASE)


def net(
    debits: Sequence[Decimal | None], credits: Sequence[Decimal | None]
) -> list[Decimal | None]:
    """Make one column of two, with debits positive even if the file writes them as negative.

    A row that has both is unreadable.
    """
    if mostly_negative(debits):
        debits = [debit and -debit for debit in debits]
    return [
        None if debit is None or credit is None or (debit and credit) else debit or -abs(credit)
        for debit, credit in zip(debits, credits, strict=True)
    ]


def mostly_negative(amounts: Sequence[Decimal | None]) -> bool:
    signs = Counter(amount < 0 for amount in amounts if amount)
    return signs[True] > signs[False]


class Summaries:
    """Recognises rows of totals and balances. Pass it the rows in order.

    `Total` also sells fuel, so that word counts only beside the sum of several rows above.
    """

    def __init__(self) -> None:
        self._sums = [Decimal(0)]
        self._section = 0

    def label(self, texts: list[str], amount: Decimal) -> str | None:
        """Give the text that marks this row as a summary, or else count the row."""
        for found in filter(None, map(LABEL.fullmatch, texts)):
            starts = (self._sums[at] for at in (0, self._section) if len(self._sums) - at > 2)
            if not found["total"] or any(self._sums[-1] - start == amount for start in starts):
                self._section = len(self._sums) - 1
                return found[0]
        self._sums.append(self._sums[-1] + amount)
        return None

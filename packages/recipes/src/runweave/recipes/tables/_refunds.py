"""Finds money coming back in one column of amounts: by a word, a plus sign or another column."""

from collections.abc import Sequence

from ._amounts import ZERO, read_amount
from ._columns import matching, words
from ._errors import quoted
from ._signs import Marks, Signer
from ._statements import DEBITS, mostly_negative

_NAMES = """credit, credits, credited, refund, refunds, refunded, paid in, money in, gutschrift,
    erstattung, remboursement, reembolso, abono"""
_REFUNDS = [{*words(name)} for name in _NAMES.split(",")]
_FIGURE = {"amount", "amt", "value", "total", "gbp", "eur", "usd"}

Given = list[str] | None
"""What the user has listed as marking money coming back, which may be nothing."""


def is_for_refunds(column: str) -> bool:
    """Say whether a column has a name such as `Credit` or `Refund amount`."""
    return {*words(column)} - _FIGURE in _REFUNDS


def find_refunds(
    signer: Signer, cells: Sequence[str], columns: Sequence[Marks], mark: str, given: Given
) -> list[str]:
    """Sign the amounts that were read from `cells` with a decimal `mark`, and say what was done."""
    figures = [column for column in columns if is_for_refunds(column.name) and column.has_figures()]
    marks = [column for column in columns if column not in figures]
    has_debits = bool(matching([column.name for column in columns], DEBITS))
    names = {"+", *(column.name.casefold() for column in figures)}
    listed = given and [
        word
        for word in given
        if word.casefold() not in names or any(column.matching([word]) for column in marks)
    ]
    notes = signer.sign(marks, listed) + _sign_pluses(signer, cells, given)
    for column in figures:
        notes += _subtract(signer, cells, column, mark, given, has_debits)
    return notes + signer.reminders(marks, given, is_quiet=not notes)


def _subtract(
    signer: Signer, cells: Sequence[str], column: Marks, mark: str, given: Given, has_debits: bool
) -> list[str]:
    """Take a column of refunds off the amounts.

    A refund with no amount is a row of its own. Beside an amount it may have been taken off
    already, so it is subtracted only if the column's name is `given`. In a table that also
    `has_debits`, the amount only repeats the refund.
    """
    amounts, name = signer.amounts, quoted(column.name)
    spending = -1 if mostly_negative(amounts) else 1
    is_named = column.name.casefold() in map(str.casefold, given or ())
    taken, is_any_left, sums = 0, False, (ZERO, ZERO)
    for at, cell in enumerate(column.cells):
        refund = read_amount(cell)[0].get(mark) if cell else ZERO
        amount = amounts[at] if cells[at] else ZERO
        is_total = at > 1 and sums == (amount, refund)
        sums = sums[0] + (amount or 0), sums[1] + (refund or 0)
        if refund == 0 or amount is None or amount * spending < 0:
            continue
        if refund and has_debits and abs(amount) == abs(refund) and given != []:
            amounts[at], taken = -amount, taken + 1
        elif refund and (is_named or is_total or (not amount and given != [])):
            amounts[at], taken = amount - spending * abs(refund), taken + 1
        elif refund and given is None and signer.is_ledger and abs(refund) <= abs(amount):
            problem = f"{quoted(cell)} under {name} may or may not have been taken off the amount."
            line = signer.lines[at]
            raise signer.words.ambiguous(line, problem, signer.option, column.name, "none")
        else:
            is_any_left = True
    notes = [f"{taken:,} figure(s) under {name} count as money coming back."] * bool(taken)
    rest = "The other figures" if taken else "The figures"
    return notes + [f"{rest} under {name} were not subtracted."] * is_any_left


def _sign_pluses(signer: Signer, cells: Sequence[str], given: Given) -> list[str]:
    """Deal with `+5.00` among unsigned amounts, which is how some banks show a refund."""
    amounts = signer.amounts
    pluses = (at for at, cell in enumerate(cells) if "+" in cell and "E+" not in cell.upper())
    if not (rows := {at: amount for at in pluses if (amount := amounts[at]) and amount > 0}):
        return []
    if "+" in (given or ()):
        for at, amount in rows.items():
            amounts[at] = -amount
        return [f"A minus sign was given to {len(rows):,} amount(s) written with a plus sign."]
    figures = [amount for amount in amounts if amount]
    if given is None and signer.is_ledger and len(rows) < len(figures) and min(figures) > 0:
        problem = f"{quoted(cells[min(rows)])} has a plus sign, so it could be money coming back."
        raise signer.words.ambiguous(signer.lines[min(rows)], problem, signer.option, "+", "none")
    return []

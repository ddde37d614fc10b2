"""Gives a minus sign to the amounts that a word in another column marks as money coming back."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from ._columns import MERCHANT_NAMES, matching
from ._errors import Messages, quoted
from ._sign_words import (
    COMING_BACK,
    DEBITS,
    GOING_OUT,
    PURCHASES,
    REFUND,
    Meaning,
    Role,
    exact_meaning,
    is_mostly_out,
    is_purchase,
    is_unexplained,
    meaning,
    names_purposes,
    plain,
    role_of,
)
from ._statements import mostly_negative

_YES = ("y", "yes", "true", "1", "x")
FEW = 30
"""A column with more different cells than this holds names or remarks, not kinds of row."""
_DIRECTIONS = 3
"""A column that only says which way the money went has no more different cells than this."""
_USUAL = (*COMING_BACK, *GOING_OUT)
_OFTEN_INCOMING = ("credit", "income", "return", "returns", "cashback")


def spellings(given: Collection[str] | None) -> frozenset[str]:
    """Give the cells that make a column worth a look, whatever its name."""
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    texts = [*given, *(text.partition("=")[2] for text in given)] if given else _USUAL
    return frozenset(case(text) for text in texts if text for case in cases)


@dataclass(frozen=True, slots=True)
class Marks:
    """A column that may say which way the money went."""

    name: str
    cells: Sequence[str]
    is_field: bool
    """Whether it was asked for, and so is known to hold something else, such as the payee."""

    @property
    def is_free_text(self) -> bool:
        return role_of(self.name) not in ("side", "kind", "flag")

    def has_figures(self) -> bool:
        """Say whether it holds sums of money, and not just ticks such as 1 and 0."""
        return any(re.search("[1-9].|[2-9]|.1", cell) for cell in {*self.cells})

    def matching(self, given: Collection[str]) -> set[str]:
        """Give the cells that are one of some words. Free text may also mention a refund.

        In a memo, a word that is no whole cell is looked for within them. A word
        written as `Code=06` holds for that column alone.
        """
        own, free = f"{self.name}=".casefold(), self.is_free_text
        wanted = {text.casefold().removeprefix(own) for text in given}
        cells = {cell: cell.casefold() for cell in set(self.cells)}
        found = {
            cell
            for cell, folded in cells.items()
            if folded in wanted or (free and _mark_in(cell).casefold() in wanted)
        }
        if role_of(self.name) == "remark" and not self.is_field:
            for word in wanted - {*cells.values()}:
                if len(word) > 2 and not REFUND.fullmatch(word):
                    within = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)").search
                    found.update(cell for cell, folded in cells.items() if within(folded))
        return found

    def judge(self) -> tuple[list[str], list[str]]:
        """Give the cells that mean money coming back, and those that only may."""
        role, cells = role_of(self.name), [cell for cell in dict.fromkeys(self.cells) if cell]
        if role == "side" and {*cells} <= {"+", "-"}:
            return [cell for cell in cells if cell == "-"], []
        if role == "flag" and (ticked := [cell for cell in cells if cell.casefold() in _YES]):
            return ([], ticked) if meaning(self.name) == "undone" else (ticked, [])
        if not self.is_free_text:
            return _judge_kinds(role, {cell: meaning(cell) for cell in cells})
        if spellings(None).isdisjoint(cells) and not REFUND.search("\n".join(cells)):
            return [], []
        return _judge_text(role, {cell: exact_meaning(cell) for cell in cells})

    def strangers(self, payments: Iterable[Hashable]) -> list[str]:
        """Give the unknown words that may mean money coming back, in whatever language.

        One may if it stands beside purchases, or if most of its `payments` repeat those of a
        commoner word, as a refund repeats the payee and amount of its charge.
        """
        role, counts = role_of(self.name), Counter(self.cells)
        if role in ("flag", "unrelated") or len(counts) < 2:
            return []
        if self.is_free_text and len(counts) > FEW:
            return []
        unknown = [cell for cell in counts if cell and meaning(cell) == "unknown"]
        usual, most = counts.most_common(1)[0]
        if self.is_free_text:
            if usual in spellings(GOING_OUT):
                return unknown
            if role in ("remark", "detail") or self.is_field or most == 1:
                return []
        elif is_purchase(usual) or not spellings(PURCHASES).isdisjoint(counts):
            return unknown
        ranks = {cell: rank for rank, (cell, _) in enumerate(counts.most_common())}
        rows = sorted(zip(self.cells, payments, strict=True), key=lambda row: ranks[row[0]])
        first: dict[Hashable, str] = {}
        repeats = Counter(cell for cell, paid in rows if first.setdefault(paid, cell) != cell)
        return [c for c in unknown if repeats[c] * 2 > counts[c] and is_unexplained(c)]

    def oddities(self) -> list[str]:
        """Give the unexplained words, rarest first, if the column holds kinds of row."""
        counts = Counter(self.cells)
        if len(counts) < 2 or (self.is_free_text and len(counts) > FEW):
            return []
        rare = [cell for cell, _ in reversed(counts.most_common())]
        return [cell for cell in rare if cell and is_unexplained(cell)]

    def could_be_directions(self) -> bool:
        """Say whether it is named as a type, or is mostly one of few words under another name."""
        if (role := role_of(self.name)) != "other":
            return role == "kind" and not names_purposes(self.name, {*self.cells})
        counts = Counter(self.cells)
        return len(counts) <= _DIRECTIONS and 2 * max(counts.values()) >= len(self.cells)


def _either(cells: Iterable[str]) -> str:
    return " or ".join(map(quoted, sorted({*cells})[:10]))


def _mark_in(cell: str) -> str:
    return found[0] if (found := REFUND.search(cell)) else cell


def _with(meanings: Mapping[str, Meaning], *wanted: Meaning) -> list[str]:
    return [cell for cell, found in meanings.items() if found in wanted]


def _judge_kinds(role: Role, meanings: Mapping[str, Meaning]) -> tuple[list[str], list[str]]:
    back, doubts = _with(meanings, "refund", "incoming"), _with(meanings, "undone")
    spending = {plain(cell): cell for cell in _with(meanings, "spending")}
    has_debits, has_methods = not DEBITS.isdisjoint(spending), bool(_with(meanings, "method"))
    bare_credit = [cell for cell in back if cell.casefold() == "credit"]
    if has_methods and not has_debits:  # beside `Cash`, `Credit` is how it was paid
        back = [cell for cell in back if cell not in bare_credit]
    elif has_methods or (role != "side" and len(meanings) == 1):
        doubts += bare_credit
    if role == "side" or has_debits or any(meanings[cell] == "incoming" for cell in back):
        doubts += _with(meanings, "unknown", "either way")
    elif back:
        doubts += _with(meanings, "either way")
    elif len(meanings) > 1:
        doubts += [cell for cell in _with(meanings, "either way") if not is_mostly_out(cell)]
    if "payment" in spending and not PURCHASES.isdisjoint(spending):
        doubts.append(spending["payment"])  # on a card's statement, that is money coming in
    return [cell for cell in back if cell not in doubts], doubts


def _judge_text(role: Role, meanings: Mapping[str, Meaning]) -> tuple[list[str], list[str]]:
    refunds, incoming = _with(meanings, "refund"), _with(meanings, "incoming")
    if role == "unrelated":
        return refunds, []
    if len(_with(meanings, "spending")) >= max(len(unknown := _with(meanings, "unknown")), 1):
        back, doubts = _judge_kinds(role, meanings)
        letters = [cell for cell in back if len(cell) == 1]  # `C` and `D` may be grades
        return [cell for cell in back if cell not in letters], letters + doubts
    # Among other words, `IN` is a state and `Deposit` a thing to spend on.
    doubts = [cell for cell in incoming if cell.casefold() in _OFTEN_INCOMING]
    doubts += [cell for cell in incoming if cell.casefold() == "cr" and not unknown]
    return refunds, [*doubts, *_with(meanings, "undone"), *filter(REFUND.search, unknown)]


@dataclass(frozen=True, slots=True)
class Signer:
    """Signs one column of amounts in place. `option` lists the words for money coming back."""

    amounts: list[Decimal | None]
    lines: Sequence[int]
    option: str
    words: Messages
    is_ledger: bool
    """Whether the amounts are known to be spending, so that any odd word may mark a refund."""

    def sign(self, columns: Sequence[Marks], given: Collection[str] | None) -> list[str]:
        """Apply the `given` words, or else the usual ones, and say what was done."""
        if given is not None:
            return self._apply_given(columns, given)
        signs = Counter(amount < 0 for amount in self.amounts if amount)
        if signs[True] >= signs[False]:
            return []
        named = matching([column.name for column in columns], MERCHANT_NAMES)
        payees = [columns[at].cells for at in named] or [c.cells for c in columns if c.is_field]
        credits = [(c, self._credits(c, signs[True] > 0, payees)) for c in columns]
        notes = [note for column, cells in credits for note in self._apply(column, {*cells})]
        if signs[True]:
            return notes
        if self.is_ledger and not notes:
            for column in columns:
                if not column.is_field and column.could_be_directions():
                    self._refuse(column, column.oddities(), [])
        return [*filter(None, map(self._caution, columns)), *notes]

    def reminders(
        self, columns: Sequence[Marks], given: Collection[str] | None, *, is_quiet: bool
    ) -> list[str]:
        """Point out what still counts as spending in a ledger, once all else has been applied."""
        if not self.is_ledger or given == [] or mostly_negative(self.amounts):
            return []
        option = self.words.option(self.option, "WORDS")
        notes = [
            f"Rows with {_either(cells)} under {quoted(column.name)} count as spending, unless "
            f"listed in {option}."
            for column in columns
            if (cells := [*self._mentions(column).values()])
        ]
        figures = [amount for amount in self.amounts if amount]
        if is_quiet and not notes and given is None and figures and min(figures) > 0:
            notes.append(
                "No amount is negative, so every row counts as spending. If a word or code marks "
                f"some as refunds, give it as {option}."
            )
        return notes

    def _mentions(self, column: Marks) -> dict[int, str]:
        """Give by row the free text that mentions a refund, beside an amount that was spent."""
        if not column.is_free_text or role_of(column.name) == "unrelated":
            return {}
        found = {*filter(REFUND.search, {*column.cells})}
        rows = enumerate(zip(column.cells, self.amounts, strict=True)) if found else ()
        return {at: cell for at, (cell, amount) in rows if cell in found and (amount or 0) > 0}

    def _apply_given(self, columns: Sequence[Marks], given: Collection[str]) -> list[str]:
        for code in (text for text in given if len(text) < 3 or text.isdigit()):
            if len(found := [column for column in columns if column.matching([code])]) > 1:
                problem = f"{quoted(code)} stands under {_either(each.name for each in found)}."
                choices = (f"{column.name}={code}" for column in found)
                raise self.words.ambiguous(0, problem, self.option, *choices)
        notes = [note for c in columns for note in self._apply(c, c.matching(given))]
        if given and not any(column.matching(given) for column in columns):
            notes.append(f"No row has {_either(given)}, given for money coming back.")
        return notes

    def _caution(self, column: Marks) -> str | None:
        """Point out what was counted as spending, and might not be."""
        role, name, odd = role_of(column.name), quoted(column.name), list[str]()
        if role == "flag" and any(re.search("[1-9].", cell) for cell in column.cells):
            return f"The figures under {name} were not subtracted."
        if role == "kind" and len(meanings := {c: meaning(c) for c in {*column.cells}}) > 1:
            odd = [cell for cell in _with(meanings, "unknown", "either way") if cell]
        elif role in ("topic", "other") and not column.is_field:
            odd = column.oddities()[:10]
        if not odd:
            return None
        return (
            f"Rows with {_either(odd)} under {name} count as spending, unless listed in "
            f"{self.words.option(self.option, 'WORDS')}."
        )

    def _credits(self, column: Marks, has_signs: bool, payees: list[Sequence[str]]) -> list[str]:
        back, doubts = column.judge()
        if back and has_signs:
            back, doubts = [], self._against_own_signs(column, {*back})
        elif has_signs:
            doubts = []
        else:
            strangers = column.strangers(zip(self.amounts, *payees, strict=True))
            doubts += [cell for cell in strangers if cell not in back]
        if has_signs and self.is_ledger and not doubts:
            doubts = self._mentions_of_charges(column, payees)
        self._refuse(column, doubts, back)
        return back

    def _mentions_of_charges(self, column: Marks, payees: list[Sequence[str]]) -> list[str]:
        """Give the mentions of a refund on rows that repeat a charge which no minus sign undoes."""
        if not (mentions := self._mentions(column)):
            return []
        rows = [*zip(self.amounts, *payees, strict=True)]
        others = {row for at, row in enumerate(rows) if at not in mentions}
        undone = {(-amount, *payee) for amount, *payee in others if amount and amount < 0}
        charges = others - undone
        return [cell for at, cell in mentions.items() if rows[at] in charges]

    def _refuse(self, column: Marks, doubts: Sequence[str], back: Sequence[str]) -> None:
        if not doubts:
            return
        marks = sorted({*map(_mark_in, back)} if column.is_free_text else back)
        likely = [doubts[0]]
        if column.is_free_text:
            mentions = map(_mark_in, [doubts[0], *filter(REFUND.search, doubts)])
            likely = [*{mark.casefold(): mark for mark in mentions}.values()]
        raise self.words.ambiguous(
            self.lines[column.cells.index(doubts[0])],
            f"{_either(doubts)} under {quoted(column.name)} could be money spent or money "
            "coming back, and the amounts' signs do not tell. List the words for the second.",
            self.option,
            ",".join(dict.fromkeys([*marks, *likely])),
            ",".join(marks) or "none",
        )

    def _against_own_signs(self, column: Marks, back: set[str]) -> list[str]:
        """Give the marks of money coming back that have the same sign as most spending."""
        rows = [(cell, n > 0) for cell, n in zip(column.cells, self.amounts, strict=True) if n]
        spending = Counter(positive for cell, positive in rows if cell not in back)
        if spending[False] > spending[True]:
            return []
        return [cell for cell, positive in rows if positive and cell in back]

    def _apply(self, column: Marks, credits: set[str]) -> list[str]:
        applied = Counter[str]()
        for at, cell in enumerate(column.cells if credits else ()):
            if cell in credits and (amount := self.amounts[at]) and amount > 0:
                self.amounts[at] = -amount
                applied[cell] += 1
        if not (count := applied.total()):
            return []
        said, rows = _either(applied), "row" + "s" * (count > 1)
        return [
            f"A minus sign was given to {count:,} {rows} with {said} under {quoted(column.name)}."
        ]

"""Refunds as people write them in a ledger."""

import re
import shlex

import pytest

from runweave.recipes.tables import AmbiguousTable, read_ledger
from tests.recipes.test_ledgers import DAY, amounts
from tests.recipes.test_tables import file

__all__ = ["file"]
pytestmark = pytest.mark.contract("X127")


@pytest.fixture
def ledger(file):
    def ledger(header, *rows):
        return file("\n".join([f"Date,Payee,{header}", *(f"{DAY},{row}" for row in rows)]))

    return ledger


def as_advised(path):
    """Read a ledger with the first choice that its error offers."""
    with pytest.raises(AmbiguousTable) as error:
        read_ledger(path)
    [words] = shlex.split(re.search("--amount-credits (.*) or --amount", str(error.value))[1])
    return amounts(read_ledger(path, amount_credits=words))


@pytest.mark.parametrize("name", ["Credit", "Refund", "Refund amount", "Amount refunded (GBP)"])
@pytest.mark.parametrize("nothing", ["", "0.00"])
def test_a_refund_in_a_column_beside_the_amounts_counts(ledger, name, nothing):
    for refund in ("60.00", "(60.00)"):
        path = ledger(f"Amount,{name}", f"A,60.00,{nothing}", f"A,{nothing},{refund}")
        assert amounts(read := read_ledger(path)) == "60 -60" and name in read.notes[-1]
        assert "No amount is negative" not in str(read.notes)
    path = ledger(f"Amount,{name}", f"A,-60.00,{nothing}", f"A,{nothing},20.00")
    assert amounts(read_ledger(path, spending="negative")) == "60 -20"


def test_a_refund_on_the_row_of_its_charge_is_asked_about(ledger):
    path = ledger("Amount,Refund amount", "A,60.00,20.00", "B,5.00,", "C,,3.00")
    assert as_advised(path) == "40 5 -3"
    assert amounts(read := read_ledger(path, amount_credits="none")) == "60 5"
    assert "'Refund amount' were not subtracted" in str(read.notes)


def test_a_total_of_both_columns_is_left_out(ledger):
    path = ledger("Amount,Credit", "A,60.00,", "B,5.00,", "A,,20.00", "Total,65.00,20.00")
    assert amounts(read_ledger(path)) == "60 5 -20"


def test_a_column_of_refunds_that_holds_no_amounts_is_noted(ledger):
    read = read_ledger(ledger("Amount,Refunded", "A,60.00,2024-03-20", "B,5.00,"))
    assert amounts(read) == "60 5" and "'Refunded' were not subtracted" in read.notes[-1]


@pytest.mark.parametrize(
    ("header", "charge", "refund"),
    [
        ("Amount", "60.00", "<20.00>"),
        ("Spent,Refunded", "60.00,", ",20.00"),
        ("Amount,Credit", "60.00,", "-20.00,20.00"),
        ("Amount,Debit,Credit", "60.00,60.00,", "-20.00,,20.00"),
        ("Amount,Debit,Credit", "60.00,60.00,", "20.00,,20.00"),
        ("Amount,Refund", "60.00,0", "20.00,1"),
        ("Amount,Credit limit", "60.00,900", "-20.00,900"),
    ],
)
def test_a_refund_counts_once(ledger, header, charge, refund):
    assert amounts(read_ledger(ledger(header, f"A,{charge}", f"A,{refund}"))) == "60 -20"


def test_a_plus_sign_among_unsigned_amounts_is_asked_about(ledger):
    assert as_advised(ledger("Amount", "A,£60.00", "B,£5.00", "A,+£20.00")) == "60 5 -20"
    assert amounts(read_ledger(ledger("Amount", "A,+60.00", "B,+5.00"))) == "60 5"
    assert amounts(read_ledger(ledger("Amount", "A,60.00", "B,1E+2"))) == "60 100"


@pytest.mark.parametrize(
    "memo", ["refunded - too big", "Chair returned", "credit for chair", "RFND 12", "Refund_12"]
)
def test_a_refund_that_only_a_memo_mentions_is_asked_about(ledger, memo):
    rows = ["A,60,Chair", "B,5,no refund", f"A,20,{memo}", "A,40,Refund of the rest"]
    assert as_advised(ledger("Amount,Memo", *rows)) == "60 5 -20 -40"
    rows = ["A,60,Chair", "B,-5,", f"A,60,{memo}"]
    assert as_advised(ledger("Amount,Memo", *rows)) == "60 -5 -60"
    partial = read_ledger(ledger("Amount,Memo", *rows[:2], f"A,20,{memo}"))
    assert amounts(partial) == "60 -5 20" and memo in partial.notes[-1]


def test_a_word_of_ones_own_is_found_within_a_memo(ledger):
    path = ledger("Amount,Memo", "Cancelled Ltd,60,return ticket", "A,60,order cancelled")
    assert amounts(read_ledger(path)) == "60 60"
    assert amounts(read_ledger(path, amount_credits="cancelled")) == "60 -60"

"""The expense audit, when its files are not as it would like them."""

import json
import os
import shutil
from pathlib import Path

import pytest

from benchmarks._released import unpack
from tests.cli.driver import cli, runweave
from tests.examples.auditing import AUDIT, EXAMPLES, audit, edit, notices, report, work
from tests.recipes.ledger_variants import xlsx

__all__ = ["audit", "cli"]


def test_a_line_that_was_cut_short_spoils_no_notice(audit):
    Path("audit-out").mkdir()
    (file := Path("audit-out/notices.jsonl")).write_text('{"finding": "ov')
    audit("--yes")

    torn, *lines = file.read_text().splitlines()
    assert torn == '{"finding": "ov'
    assert len({json.loads(line)["finding"] for line in lines}) == 4


def test_a_file_that_cannot_be_opened_leaves_nothing_in_doubt(audit, cli):
    (file := Path("audit-out/notices.jsonl")).mkdir(parents=True)
    failed = audit("--yes")
    file.rmdir()

    assert (failed.code, cli("inbox", "--json").json) == (1, [])
    assert "notices.jsonl: Is a directory" in failed.err
    assert work(audit()) == (0, 4)


@pytest.mark.contract("X125")
def test_notices_that_the_file_has_are_not_sent_again_from_another_store(audit):
    audit("--yes")
    other = audit("--limit", "499.99", "--store", "other.db", "--yes")

    assert (work(other), len(notices())) == ((12, 1), 5)
    assert "already has 4 of these notices" in other.err


def test_a_workbook_is_audited_with_its_rows_as_places(cli):
    rows = [["Date", "Payee", "Amount", "Type"], []]
    rows += [["2025-01-02", "Acme", 600, kind] for kind in ("Debit", "Credit")]
    Path("book.xlsx").write_bytes(xlsx(March=rows, April=rows))

    done = cli(*AUDIT, "--ledger", "book.xlsx", "--sheet", "March", "--yes")

    assert (done.json["result"]["total"], len(notices())) == ("0.00", 1)
    assert "book.xlsx:3" in report()
    assert "minus sign" in done.err


def test_it_says_how_it_read_the_ledger(audit):
    Path("ledger.csv").write_text("Date,Payee,Amount,Currency\n")
    empty = audit()
    edit("\n", "\n2025-01-02,A,5,EUR\n2025-01-02,B,9,JPY\n")
    mixed = audit()

    assert "has no rows" in empty.err
    assert "reactor" not in empty.err
    assert "The merchant is 'Payee'" in mixed.err
    assert "several currencies" in mixed.err


def test_the_help_has_the_ledgers_flags(cli):
    shown = " ".join(cli(*AUDIT[:2], "--help").out.split())
    assert "--amount-scale" in shown and "What to multiply" in shown


@pytest.mark.slow
@pytest.mark.parametrize("approved", [False, True])
def test_a_run_of_the_released_audit_goes_on_and_sends_nothing_twice(cli, released, approved):
    program, ledger = Path("expense_audit.py"), ("--ledger", EXAMPLES / "expenses.csv")
    flags = ("run", program, *ledger, "--json", "--date-order", "ymd")
    shutil.copy(released / "examples" / program, program)
    path = os.pathsep.join(map(str, released.glob("packages/*/src")))
    old = runweave(*flags, *["--yes"] * approved, cwd=".", env={"PYTHONPATH": path})
    shutil.copy(EXAMPLES / program, program)
    if not approved:
        cli("answer", old.json["inbox"][0]["id"], "yes")

    new = cli(*flags)
    Path("audit-out/notices.jsonl").rename("kept")
    other = cli(*flags, "--id", "other")

    assert (new.json["id"], work(new)) == (old.json["id"], (0, 0 if approved else 4))
    assert (work(other), len(Path("kept").read_text().splitlines())) == ((12, 0), 4)
    assert other.json["result"]["hash"] == new.json["result"]["hash"]
    if approved:
        assert new.json["result"] == old.json["result"] | {"rows_checked": 0, "notices_sent": 0}
    assert cli("replay", old.json["id"]).code == 0


@pytest.fixture
def released(tmp_path):
    """The released commit's source, from this checkout's history."""
    try:
        return unpack(tmp_path / "released")
    except LookupError as error:
        pytest.skip(str(error))

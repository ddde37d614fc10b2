"""The expense audit, when its files are not as it would like them."""

import json
from pathlib import Path

from tests.cli.driver import cli
from tests.examples.test_expense_audit import AUDIT, audit, edit, notices, work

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
    assert "--out" in failed.err
    assert work(audit()) == (0, 4)


def test_notices_that_another_run_wrote_are_pointed_out_before_the_approval(audit, cli):
    assert "already has" not in audit("--yes").err
    other = cli(*AUDIT, "--limit", "100")

    assert (other.code, len(notices())) == (3, 4)
    assert "already has 4 of these notices" in other.err


def test_it_says_how_it_read_the_ledger(audit):
    Path("ledger.csv").write_text("Date,Payee,Amount,Currency\n")
    empty = audit()
    edit("\n", "\n2025-01-02,A,5,EUR\n2025-01-02,B,9,JPY\n")
    mixed = audit()

    assert "has no rows" in empty.err
    assert "reactor" not in empty.err
    assert "The merchant is 'Payee'" in mixed.err
    assert "several currencies" in mixed.err

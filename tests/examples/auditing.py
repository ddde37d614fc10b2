"""Runs the expense audit, and reads what it leaves."""

import json
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
AUDIT = ("run", EXAMPLES / "expense_audit.py", "--json")
FIGURES = ("rows", "total", "over_limit", "duplicates", "missing_merchant")
LEDGERS = {
    "card-apr-jun-2017.csv": (653, "105969.44", 41, 24, 0),
    "card-july-2017.csv": (284, "30123.08", 15, 12, 1),
    "card-february-2018.csv": (366, "-1653.87", 23, 8, 13),
}


def figures(done):
    assert done.code == 0, done.err
    return tuple(done.json["result"][name] for name in FIGURES)


def work(done):
    assert done.code == 0, done.err
    return done.json["result"]["rows_checked"], done.json["result"]["notices_sent"]


def notices(folder="."):
    path = Path(folder, "audit-out/notices.jsonl")
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [json.loads(line) for line in lines]


def report():
    return Path("audit-out/report.md").read_text(encoding="utf-8")


def edit(old, new):
    ledger = Path("ledger.csv")
    assert old in ledger.read_text()
    ledger.write_text(ledger.read_text().replace(old, new, 1), encoding="utf-8")


@pytest.fixture
def audit(cli):
    """Audit a copy of the sample, `ledger.csv`, under one id."""
    shutil.copy(EXAMPLES / "expenses.csv", "ledger.csv")
    return lambda *flags: cli(*AUDIT, "--ledger", "ledger.csv", "--id", "march", *flags)

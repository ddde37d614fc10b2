"""Whatever is in a ledger or a dataset, reading it gives rows or a typed error that names it."""

import json
import random

import pytest
from examples.expense_audit import SAMPLE

from runweave.core import InvalidInput
from runweave.eval import Dataset
from runweave.recipes import tables
from tests.reliability.abuse import ABUSE
from tests.reliability.damage import ODD, corrupt, mutate

pytestmark = pytest.mark.timeout(180 * ABUSE)
MARKS = [
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"\xfe\xff",
    b"\xff\xfe\0\0",
    b"\0",
    b"\x1a",
    b"\x85",
    b"\xff",
]
SIGNS = [bytes([each]) for each in b'\r\n\t ",;|.-()/:\\[]{}']
CELLS = ["", "-", "()", "1e99", "1E-99", "9" * 18 + ".5", "9" * 40, "0." + "1" * 38, "NaN", "٣٫٥"]
CELLS += [
    "²",
    "½",
    "１２",
    "1,2,3",
    "€",
    "-0",
    "0000-00-00",
    "31/02/2025",
    "99999",
    "２０２５年３月４日",
]
CELLS += [
    "٢٠٢٥-٠٣-٠٤",
    "1 Jan",
    "12:00",
    "1/2/3",
    "³/²/²⁰²⁵",
    "፩/፪/2025",
    "sep=;",
    "Total",
    "\u2028",
]
FIELDS = {
    "date": tables.Dates(),
    "merchant": tables.Texts(tables.MERCHANT_NAMES),
    "amount": tables.Amounts(),
}
CASES = [
    {"id": f"c{n}", "input": {"q": ["é", n]}, "expected": 1.5, "tags": ["t"]} for n in range(3)
]


def damaged(text, chance):
    encoding = chance.choice(["utf-8"] * 5 + ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
    body = text.encode(encoding, "replace")
    for _ in range(chance.randrange(3)):
        body = corrupt(body, chance, [*MARKS, *SIGNS])
    return chance.choice(MARKS) + body if chance.random() < 0.05 else body


def fuzz_ledger(text, path, trials, tally):
    for number in range(trials):
        chance, rows = random.Random(number), [row.split(",") for row in text.splitlines()]
        for row in chance.choices(rows, k=chance.randrange(4)):
            cell = "".join(chance.choices(CELLS, k=chance.choice([1, 1, 2])))
            row[chance.randrange(len(row))] = cell
        delimiter = chance.choice(",,,;\t")
        path.write_bytes(body := damaged("\n".join(map(delimiter.join, rows)), chance))
        for read in (tables.read_table, lambda path: tables.read_records(path, FIELDS)):
            try:
                lines = [row.line for row in read(path).rows]
            except tables.TableError as error:
                assert path.name in error.message
                tally["refused"] += 1
            except Exception as error:
                error.add_note(f"in change {number}: {body[:600]!r}")
                raise
            else:
                assert lines == sorted(set(lines))
                tally["read"] += 1
    assert tally["read"] and tally["refused"]


def test_any_damage_to_a_ledger(tmp_path, tally):
    fuzz_ledger(SAMPLE.read_text(), tmp_path / "ledger.csv", 150 * ABUSE, tally)


@pytest.mark.slow
def test_any_damage_to_a_real_ledger(shared, tmp_path, tally):
    for ledger in sorted(shared("ledgers").glob("*.csv")):
        head = ledger.read_bytes().splitlines()[:25]
        fuzz_ledger(b"\n".join(head).decode("latin-1"), tmp_path / "ledger.csv", 10 * ABUSE, tally)


def test_any_damage_to_a_dataset(tmp_path, tally):
    path = tmp_path / "cases.jsonl"
    for number in range(400 * ABUSE):
        chance, cases = random.Random(number), json.loads(json.dumps(CASES))
        if number % 2:
            mutate(cases, chance, chance.choice([*ODD, float("inf")]))
        text = "\n".join(map(json.dumps, cases)).replace(
            "1.5", chance.choice(["1.5"] * 9 + ["1e999"])
        )
        path.write_bytes(body := damaged(text, chance))
        try:
            dataset = Dataset.load(path, name="cases", version="1")
        except InvalidInput as error:
            assert "cases" in error.message
            tally["refused"] += 1
            continue
        except Exception as error:
            error.add_note(f"in change {number}: {body!r}")
            raise
        path.write_text("\n".join(json.dumps(case.to_json()) for case in dataset.cases))
        assert Dataset.load(path, name="cases", version="1").digest == dataset.digest
        tally["read"] += 1
    assert tally["read"] and tally["refused"]

"""Generated programs keep the promise. `docs/reliability.md` gives the method."""

import os
import shutil
from pprint import pformat

import pytest

from tests.reliability.abuse import ABUSE
from tests.reliability.interpreter import Interpreter
from tests.reliability.random_programs import (
    EDITS,
    GROUPS,
    PAYMENTS,
    Group,
    Payment,
    Program,
    generate,
    payments,
)
from tests.reliability.trials import in_memory, trial, with_kills

pytestmark = pytest.mark.timeout(180 * ABUSE)

SEED = os.environ.get("RUNWEAVE_SEED")
"""Tries this one program in place of the others."""
CRASHED = range(30 * ABUSE)
KILLED = range(100_000, 100_000 + 10 * ABUSE)
LABELLED = range(5 * ABUSE)


def check(seeds, how, folder, tally, **options):
    """Try every seed, and then fail with all that broke and the whole story of the smallest."""
    broken = []
    for seed in [int(SEED)] if SEED else seeds:
        program = generate(seed, **options)
        (own := folder / str(seed)).mkdir()
        try:
            tally.update(trial(program, own, how))
        except Exception as error:
            broken.append((program, error))
        else:
            shutil.rmtree(own)
    if broken:
        tally["broken"] = len(broken)
        program, error = min(broken, key=lambda pair: pair[0].owed.total())
        story = (folder / str(program.seed) / "bank").read_text()
        lines = [f"RUNWEAVE_SEED={each.seed}: {why!r:.200}" for each, why in broken]
        raise AssertionError("\n".join([*lines, "", pformat(program), story])) from error


@pytest.mark.contract("K106", "K108", "K112", "K113")
def test_programs_keep_the_promise_through_crashes(tmp_path, tally):
    check(CRASHED, in_memory, tmp_path, tally)


@pytest.mark.contract("K109")
def test_nobody_is_asked_about_a_record_whose_task_was_cancelled_by_a_wait(tmp_path):
    assert trial(generate(778), tmp_path)["unchanged and completed"]


@pytest.mark.slow
@pytest.mark.contract("K106", "K108", "K112", "K113")
def test_programs_keep_the_promise_through_kills(tmp_path, tally):
    check(KILLED, with_kills, tmp_path, tally)


@pytest.mark.parametrize("how", [in_memory, pytest.param(with_kills, marks=pytest.mark.slow)])
def test_programs_with_labels_everywhere_keep_it_too(how, tmp_path, tally):
    check(LABELLED, how, tmp_path, tally, labelled=True)


@pytest.mark.parametrize(("times", "verdict"), [(2, "paid twice"), (0, "unpaid")])
def test_the_judge_sees_a_wrong_number_of_payments(times, verdict, tmp_path, monkeypatch):
    async def miscount(self, parts, run):
        for place in range(times):
            await self.tools["wire"].run({"bill": "aa"}, run=run, name=f"payment-{place}")

    monkeypatch.setattr(Interpreter, "sequence", miscount)
    with pytest.raises(AssertionError, match=verdict):
        trial(Program(1, Group("sequence", (Payment("pay", ("aa",)),))), tmp_path)


def test_a_seed_goes_the_same_way_every_time(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        trial(generate(3, labelled=True), tmp_path / name)

    assert (tmp_path / "a/bank").read_text() == (tmp_path / "b/bank").read_text()


def test_the_seeds_hold_every_part_and_edit():
    programs = [generate(seed) for seed in range(200)]

    assert {payment.how for p in programs for payment in payments(p.body)} == set(PAYMENTS)
    assert {p.body.how for p in programs} == set(GROUPS)
    assert {p.edit for p in programs} == {None, *EDITS}
    assert any(p.code.fresh_ids for p in programs)

"""Files of schema version 1, which every later release must open. Never make them again."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from runweave.core import InvalidPayload
from runweave.eval import FileRepository, Report
from tests.eval.support import dataset, run

V1 = Path(__file__).parent / "v1"


@pytest.mark.contract("E13", "E15", "E27")
async def test_a_report_a_cache_and_a_repository_of_version_1_open(tmp_path):
    cases = await FileRepository(V1).load_dataset("d", "1")
    report = Report.load(V1 / "report.json")
    cache = shutil.copytree(V1 / "cache", tmp_path / "cache")
    resumed = await run(lambda input: "never asked", cases, cache_dir=cache)

    assert cases.digest == dataset("yes", "crash").digest
    assert [trial.status for trial in report.trials] == ["passed", "target_error"]
    assert [replace(trial, case_digest=None) for trial in resumed.trials] == [*report.trials]
    assert (resumed.plan, resumed.summary) == (report.plan, report.summary)


@pytest.mark.contract("E14")
def test_a_newer_report_asks_for_an_upgrade(tmp_path):
    text = (V1 / "report.json").read_text().replace('"schema_version": 1', '"schema_version": 3')
    (tmp_path / "report.json").write_text(text)

    with pytest.raises(InvalidPayload, match="Upgrade"):
        Report.load(tmp_path / "report.json")

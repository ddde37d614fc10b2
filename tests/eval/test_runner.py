import asyncio
import gc
import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from decimal import Decimal

import pytest

from runweave.core import InvalidInput, InvalidPayload
from runweave.eval import (
    Case,
    Dataset,
    Gates,
    Report,
    Result,
    Rule,
    Shard,
    exact_match,
    merge,
    rules,
)
from tests.eval.support import dataset, echo, run, scored


@pytest.mark.contract("E9", "E20")
async def test_a_function_gets_what_it_names_and_never_the_reference():
    seen = []

    async def by_name(case_id, input, tags, sample_index, seed, expected="hidden"):
        seen.append((case_id, input, tags, sample_index, seed, expected))

    def by_position(question, *, tags):
        seen.append((question, tags))

    cases = Dataset("d", "1", [Case("one", "Q", "A", ["t"])])
    await run(by_name, cases, seed=42)
    await run(by_position, cases)

    assert seen == [("one", "Q", ["t"], 0, 422288335, "hidden"), ("Q", ["t"])]
    assert (await run(str.lower, dataset("YES"))).summary.passed == 1


@pytest.mark.contract("E9")
async def test_a_typed_output_is_scored_as_json():
    @dataclass
    class Answer:
        amounts: tuple[Decimal, ...]

    outputs = [Answer((Decimal("1.50"),)), object(), float("nan")]
    report = await run(lambda n: outputs[n], dataset(0, 1, 2, expected={"amounts": ["1.50"]}))

    assert [t.error or t.status for t in report.trials] == ["passed", *["invalid_output"] * 2]


@pytest.mark.contract("E10")
async def test_four_trials_run_at_once_and_are_reported_in_id_order():
    running, most, together = set(), [], asyncio.Barrier(4)

    async def target(n):
        running.add(n)
        most.append(len(running))
        await together.wait()
        running.remove(n)

    report = await run(target, Dataset("d", "1", [Case(id, id) for id in "hgfedcba"]))

    assert max(most) == 4
    assert [trial.case_id for trial in report.trials] == list("abcdefgh")


@pytest.mark.contract("E10")
async def test_no_failure_touches_another_trial():
    async def target(kind):
        match kind:
            case "hang":
                await asyncio.Event().wait()
            case "cancel":
                raise asyncio.CancelledError
            case "exit":
                sys.exit(1)
        return await echo(kind)

    cases = dataset("hang", "cancel", "exit", "crash", "yes")
    report = await run(target, cases, timeout=0.3, concurrency=1)

    errors = [trial.error for trial in report.trials]
    assert errors == ["timeout", "CancelledError", "SystemExit", "RuntimeError", None]


@pytest.mark.contract("E10")
async def test_a_blocking_target_or_scorer_times_out():
    released = threading.Event()

    def stuck(output, case):
        released.wait()

    try:
        cases = dataset(True, False)
        report = await run(lambda x: x and released.wait(), cases, scorers=[stuck], timeout=0.3)
    finally:
        released.set()

    assert report.trials[0].error == report.trials[1].scores[0].error == "timeout"


@pytest.mark.contract("E10")
async def test_a_plain_function_that_raises_stop_iteration_fails_at_once():
    assert (await run(lambda items: next(iter(items)), dataset([]))).trials[
        0
    ].error == "RuntimeError"


@pytest.mark.contract("E10")
async def test_changing_an_input_or_output_affects_nothing_else():
    async def target(items):
        items.append(1)
        return items

    def vandal(output, case):
        output.clear()
        return True

    cases = dataset([], expected=[1])
    report = await run(target, cases, samples=3, scorers=[vandal, exact_match()])

    assert report.summary.passed == 3


@pytest.mark.contract("E11", "E12", "F46")
async def test_errors_are_counted_and_never_raise_a_rate():
    report = await scored(*[1] * 6, 0.5, 0, "crash", "unreadable")
    summary, grade = report.summary, report.summary.scorers["grade"]

    counts = (summary.passed, summary.failed, summary.target_errors, summary.scorer_errors)
    assert counts == (6, 2, 1, 1)
    assert summary.execution_rate == 0.9
    assert (grade.scored, grade.mean, grade.pass_rate) == (8, 0.65, 0.6)
    assert not Gates(min_pass_rate=0.7).check(report)


@pytest.mark.contract("E3", "E13")
async def test_a_report_holds_evidence_and_no_payload(tmp_path):
    async def target(input):
        await echo(input)
        return Result("secret-output", run_id="r-1", tokens=3, metadata={"k": "secret-metadata"})

    cases = dataset("secret-input", "crash", expected="secret-reference")
    report = await run(target, cases, scorers=[exact_match(), rules(Rule.equals("", "secret"))])
    report.save(tmp_path / "report.json")
    text, verdict = (tmp_path / "report.json").read_text(), Gates().check(report)

    assert "secret" not in f"{text} {verdict} {verdict.to_junit()} {verdict.to_markdown()}"
    data = json.loads(text)
    assert data == report.to_json() == Report.load(tmp_path / "report.json").to_json()
    assert (data["schema_version"], data["plan"]["candidate_version"]) == (2, "v1")
    assert data["plan"]["dataset"]["digest"] == cases.digest
    assert [(t["run_id"], t["tokens"], t["error"]) for t in data["trials"]] == [
        ("r-1", 3, None),
        (None, None, "RuntimeError"),
    ]


@pytest.mark.contract("E14")
@pytest.mark.parametrize(
    "edit",
    [
        lambda r: r.update(schema_version=0),
        lambda r: r.update(trials=None),
        lambda r: r.pop("plan"),
        lambda r: r["summary"].update(passed=3),
        lambda r: r["summary"]["scorers"]["grade"].update(mean_interval=[0.9, 1]),
        lambda r: r["trials"].append(r["trials"][0]),
        lambda r: r["trials"].pop(),
        lambda r: r["trials"][1].update(status="passed"),
        lambda r: r["trials"][1].update(scores=[]),
        lambda r: r["trials"][1].update(cost_usd="1e999999999"),
        lambda r: r["trials"][1]["scores"][0].update(passed=True),
        lambda r: r["trials"][1]["scores"][0].update(value=0.25),
        lambda r: r["plan"]["scorers"][0].update(threshold=0),
    ],
)
async def test_an_edited_report_is_an_invalid_artifact(tmp_path, edit):
    data = (await scored(1, 0, "crash")).to_json()
    edit(data)
    (tmp_path / "report.json").write_text(json.dumps(data))

    with pytest.raises(InvalidPayload, match=r"report\.json is an invalid artifact"):
        Report.load(tmp_path / "report.json")


@pytest.mark.contract("E27")
async def test_the_cache_keeps_failures_and_serves_a_larger_experiment(tmp_path):
    calls = []

    async def target(input, sample_index):
        calls.append((input, sample_index))
        return await echo(input)

    cases = dataset("yes", "no", "crash")
    first = await run(target, cases, samples=1, cache_dir=tmp_path)
    calls.clear()
    second = await run(target, cases, samples=2, cache_dir=tmp_path, concurrency=1)

    assert calls == [("yes", 1), ("no", 1), ("crash", 1)]
    assert second.trials[::2] == first.trials


@pytest.mark.contract("E27")
async def test_a_trial_cut_short_by_cancellation_is_not_cached_as_a_failure(tmp_path):
    started = asyncio.Event()

    async def target(input):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            raise ConnectionError

    task = asyncio.create_task(run(target, dataset("yes"), cache_dir=tmp_path))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task

    assert (await run(echo, dataset("yes"), cache_dir=tmp_path)).summary.passed == 1


@pytest.mark.contract("E28")
@pytest.mark.parametrize(
    "change",
    [
        {"candidate_version": "v2"},
        {"cases": dataset("no!")},
        {"cases": Dataset("e", "1", dataset("no").cases)},
        {"cases": Dataset("d", "1", [Case("c000", "no", "yes", answers={"*": "yes"})])},
        {"stand_ins": {"refund": "done"}},
        {"seed": 1},
        {"timeout": 61},
    ],
)
async def test_other_settings_do_not_share_cached_trials(tmp_path, change):
    await run(lambda _: 1 / 0, dataset("no"), cache_dir=tmp_path)

    same = await run(echo, dataset("no"), cache_dir=tmp_path, concurrency=9)
    other = await run(echo, **{"cases": dataset("no"), "cache_dir": tmp_path} | change)

    assert (same.summary.target_errors, other.summary.target_errors) == (1, 0)


@pytest.mark.contract("E28")
@pytest.mark.parametrize("damage", ["truncate", "edit", "swap"])
async def test_a_bad_cache_entry_is_named_before_anything_runs(tmp_path, damage):
    await scored(0.5, 0.5, cache_dir=tmp_path)
    path, other = tmp_path.rglob("*.json")
    texts = {"edit": path.read_text().replace("0.5", "0.9"), "swap": other.read_text()}
    path.write_text(texts.get(damage, "{"))

    with pytest.raises(InvalidPayload, match=path.name):
        await scored(0.5, 0.5, cache_dir=tmp_path, samples=2)
    assert len(list(tmp_path.rglob("*.json"))) == 2


@pytest.mark.contract("E29")
def test_a_case_belongs_to_the_shard_that_its_hash_names():
    # The SHA-256 of "abc" starts with ba7816bf8f01cfea.
    assert [n for n in range(1000) if "abc" in Shard(n, 1000)] == [0xBA7816BF8F01CFEA % 1000]


@pytest.mark.contract("E29", "E30")
async def test_shards_may_be_empty_and_only_their_whole_is_gated(tmp_path):
    for index in range(4):
        (await scored(1, 0, samples=2, shard=Shard(index, 4))).save(tmp_path / f"{index}.json")
    shards = [Report.load(path) for path in tmp_path.iterdir()]

    assert min(shard.summary.trials for shard in shards) == 0
    with pytest.raises(InvalidInput, match="Merge"):
        Gates().check(shards[0])
    assert merge(shards).summary.scorers == (await scored(1, 0, samples=2)).summary.scorers


@pytest.mark.contract("E30")
async def test_merging_needs_each_shard_once_with_equal_settings_and_every_trial():
    values = [1] * 8
    a, b = [await scored(*values, shard=Shard(index, 2)) for index in range(2)]
    wrong = {
        "got \\[0\\]": [a],
        "got \\[0, 0\\]": [a, a],
        "got \\[0, 1, 1\\]": [a, b, b],
        "differ in seed": [a, await scored(*values, shard=Shard(1, 2), seed=1)],
        "differ in their count": [a, await scored(*values, shard=Shard(1, 3))],
        "cover 7 cases": [a, Report(b.plan, b.trials[1:])],
        "Only the reports of shards": [await scored(*values)],
    }
    for problem, reports in wrong.items():
        with pytest.raises(InvalidInput, match=problem):
            merge(reports)


def test_importing_the_package_loads_no_model_validator_or_command():
    code = "import sys, runweave.eval; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"runweave.model", "pydantic", "argparse", "xml"} & set(loaded)


@pytest.mark.contract("E10")
async def test_a_scorer_cannot_change_the_case_for_later_trials():
    def takes_last(output, case):
        return output == case.expected.pop()

    report = await run(echo, dataset("b", expected=["a", "b"]), scorers=[takes_last], samples=3)
    assert report.summary.passed == 3


@pytest.mark.contract("E4", "E9")
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"scorers": [exact_match]}, r"'exact_match' needs a function of \(output, case\)"),
        ({"scorers": [lambda output: 1]}, r"needs a function of \(output, case\)"),
        ({"target": lambda question, expected: 1}, r"takes \(question, expected\)"),
        ({"cases": "cases.jsonl"}, "Dataset.load"),
    ],
)
async def test_what_could_never_work_is_refused_before_any_trial(mistake, message):
    with pytest.raises(InvalidInput, match=message):
        await run(**{"target": echo, "cases": dataset(1)} | mistake)


async def test_the_threads_of_a_plain_function_end_with_the_evaluation():
    used = set()

    def target(input):
        used.add(threading.current_thread())
        return 1 / input

    await run(target, dataset(*[0, 1] * 10))
    assert used
    async with asyncio.timeout(60):
        while alive := [thread for thread in used if thread.is_alive()]:
            gc.collect()  # again, if a thread still held its last failure the first time
            await asyncio.to_thread(alive[0].join, 0.1)

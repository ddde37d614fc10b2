import re
from html import unescape

import junitparser
import pytest
from markdown_it import MarkdownIt

from runweave.eval import Case, Dataset, Gates, Result, Scorer
from tests.eval.support import AWKWARD_IDS, as_score, run, scored


@pytest.fixture
async def awkward():
    """A verdict in which every name is awkward and every case got worse."""
    name = "".join(AWKWARD_IDS)
    cases = Dataset(name, name, [Case(id, 1) for id in AWKWARD_IDS])
    options = {"scorers": [Scorer(name, as_score)], "candidate_version": name}
    baseline, report = [await run(f, cases, **options) for f in (lambda _: 1, lambda _: 0)]
    return Gates(min_case_pass_rate=1).check(report, baseline=baseline)


def spelled_out(id):
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in id)


@pytest.mark.contract("E37")
async def test_junit_tells_failures_from_errors_and_holds_the_gates():
    verdict = Gates(max_flaky_case_rate=0).check(await scored(1, 0, "crash", "text", samples=2))
    xml = junitparser.JUnitXml.fromstring(verdict.to_junit().encode())
    found = {
        case.name: [(type(result).__name__, result.message) for result in case.result]
        for suite in xml
        for case in suite
    }

    assert (xml.tests, xml.failures, xml.errors) == (6, 2, 2)
    assert all(c.time >= 0 and r.text == r.message for s in xml for c in s for r in c.result)
    assert found == {
        "c000": [],
        "c001": [("Failure", "2/2 failed grade")],
        "c002": [("Error", "2/2 target error (RuntimeError)")],
        "c003": [("Error", "2/2 grade error (invalid_score)")],
        "min-pass-rate": [("Failure", "0.250 against the limit 1.000: short by 0.750.")],
        "max-flaky-case-rate": [],
    }


@pytest.mark.contract("E37")
def test_junit_is_well_formed_for_any_case_id(awkward):
    cases, _ = junitparser.JUnitXml.fromstring(awkward.to_junit().encode())

    assert [case.name for case in cases] == [spelled_out(id) for id in sorted(AWKWARD_IDS)]


@pytest.mark.contract("E37")
def test_no_case_id_becomes_markup(awkward):
    html = MarkdownIt().enable(["table", "strikethrough"]).render(awkward.to_markdown())

    assert set(re.findall(r"<(\w+)", html)) == {
        "h2",
        "p",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    cells = {unescape(cell) for cell in re.findall("<td>(.*)</td>", html)}
    assert {spelled_out(id) for id in AWKWARD_IDS} <= cells


@pytest.mark.contract("E37")
def test_no_case_id_controls_the_terminal(awkward):
    assert str(awkward).replace("\n", "").isprintable()
    assert r"\x1b[2J" in str(awkward)


@pytest.mark.contract("E37")
async def test_markdown_has_counts_scores_intervals_deltas_and_resources():
    cases = Dataset("d", "1", [Case(f"c{n}", n, True) for n in range(10)])
    baseline = await run(lambda n: True, cases)
    report = await run(lambda n: Result(n > 0, tokens=150, cost_usd="0.01"), cases)
    lines = Gates(min_pass_rate=0.9).check(report, baseline=baseline).to_markdown().splitlines()

    assert lines[0] == "## FAILED: 2 of 4 gates"
    assert {
        "| max-mean-drop (exact) | 0.100 | 0.020 | FAIL: over by 0.080 |",
        "| 10 | 9 | 1 | 0 | 0 | 1.000 | 0 |",
        "| exact | 10 | 0.900 (0.596-0.982) | 0.900 (0.596-0.982) | - |",
        "| exact mean | 1.000 | 0.900 | -0.100 |",
        "| Tokens | 10 of 10 | 1,500 |",
        "| Cost (USD) | 10 of 10 | 0.10 |",
        "Worse: c0",
    } <= set(lines)


async def test_long_scorer_names_are_wrapped_to_fit_a_terminal():
    report = await scored(0, name="llm_judge:grounded@12")
    text = str(Gates(min_confidence_lower_bound=0.5).check(report))

    assert max(map(len, text.splitlines())) <= 80
    assert "FAIL: short by 0.500\n  (llm_judge:grounded@12)" in text


async def test_long_lists_of_cases_are_cut():
    verdict = Gates().check(await scored(*[0] * 200))

    assert "and 150 more" in verdict.to_markdown()
    assert "and 190 more" in str(verdict)

"""Agents, workflows and models as targets, with no glue code."""

import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pytest

from runweave.agent import Agent
from runweave.core import Budget, InvalidInput, MemoryStore, get_execution
from runweave.eval import Gates, Report, Rule, main, rules
from runweave.model import Price, TokenUsage, ToolCall
from runweave.testkit import ScriptedModel
from runweave.tool import tool
from runweave.workflow import Workflow
from tests.eval.support import dataset, flags, run

EXAMPLES = Path(__file__).parents[2] / "examples" / "evals"
METERED = {"usage": TokenUsage(8, 2), "price": Price(input=1000, output=1000)}


@dataclass
class Answer:
    refund: bool


@pytest.mark.contract("E9", "F47")
async def test_five_repeats_of_an_agent_are_five_runs_and_five_model_calls():
    model, store = ScriptedModel(*["yes"] * 5, **METERED), MemoryStore()
    report = await run(Agent("a", model), dataset("Q"), samples=5, options={"store": store})

    assert (report.summary.passed, len(model.requests)) == (5, 5)
    assert (report.summary.tokens.value, report.summary.cost_usd.value) == (50, Decimal("0.05"))
    assert len({trial.run_id for trial in report.trials}) == 5
    assert (await get_execution(store, report.trials[0].run_id)).status == "completed"


@pytest.mark.contract("E9")
async def test_an_agent_takes_a_json_input_and_gives_a_typed_output():
    model = ScriptedModel('{"refund": true}')
    cases = dataset({"question": "Late?"}, expected={"refund": True})

    assert (await run(Agent("a", model, output=Answer), cases)).summary.passed == 1
    assert "Late?" in model.requests[0].messages[-1].text


@pytest.mark.contract("E9")
@pytest.mark.filterwarnings("ignore::runweave.eval.RealWriteWarning")
async def test_a_run_that_waits_or_passes_its_budget_is_a_target_error():
    @tool(effect="destructive")
    async def refund() -> str:
        """Refund the order."""

    agent = Agent(
        "a", ScriptedModel(respond=lambda _: ToolCall.of("1", "refund", {})), tools=[refund]
    )
    waiting = await run(agent, dataset("Q"))
    broke = await run(agent, dataset("Q"), options={"budget": Budget(turns=0)})

    assert (waiting.trials[0].error, broke.trials[0].error) == ("waiting", "budget_exceeded")


@pytest.mark.contract("E26")
async def test_usage_that_a_model_never_gave_passes_no_limit():
    report = await run(Agent("a", ScriptedModel("yes")), dataset("Q"))

    assert Gates().check(report)
    assert not Gates(max_total_tokens=10**6).check(report)
    assert not Gates(max_total_cost_usd=10**6).check(report)


@pytest.mark.contract("E26")
async def test_a_model_without_a_price_is_not_free():
    agent = Agent("a", ScriptedModel("yes", usage=TokenUsage(8, 2)))
    report = await run(
        Workflow("w", agent), dataset("Q"), scorers=[rules(Rule.equals("/value", "yes"))]
    )

    assert Gates(max_total_tokens=10).check(report)
    assert not Gates(max_total_cost_usd=10**6).check(report)


@pytest.mark.contract("E26")
@pytest.mark.parametrize("first", [None, TokenUsage(8, 2)], ids=["estimated", "unpriced"])
async def test_one_unmeasured_call_among_several_passes_no_limit(first):
    def look() -> str:
        """Look."""
        return "found"

    call = [ToolCall.of("1", "look", {}), *([first] if first else [])]
    model = ScriptedModel(call, ["yes", TokenUsage(8, 2, cost=Decimal(1))])
    report = await run(Agent("a", model, tools=[tool(look, effect="read_only")]), dataset("Q"))

    assert Gates().check(report)
    assert bool(Gates(max_total_tokens=10**6).check(report)) == bool(first)
    assert not Gates(max_total_cost_usd=10**6).check(report)


@pytest.mark.contract("E9")
async def test_a_workflow_is_a_target_whose_trials_cannot_share_a_run():
    def lower(text: str) -> str:
        return text.lower()

    workflow = Workflow("w", lower)

    assert Gates(max_total_tokens=0).check(await run(workflow, dataset("YES"), real=["lower"]))
    with pytest.raises(InvalidInput, match="run of its own"):
        await run(workflow, dataset("YES"), options={"id": "same"})


@pytest.mark.contract("E9")
async def test_a_model_is_a_target():
    model = ScriptedModel("yes", **METERED)
    (trial,) = (await run(model, dataset({"q": 1}))).trials

    assert (trial.status, trial.tokens, trial.cost_usd) == ("passed", 10, Decimal("0.01"))
    assert model.requests[0].messages[0].text == '{"q":1}'


@pytest.mark.live
@pytest.mark.contract("E7", "E32")
def test_the_example_runs_with_a_real_model_as_candidate_and_judge(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server("ollama"))
    monkeypatch.setenv("JUDGE", "ollama:smol")
    cases, output = tmp_path / "cases.jsonl", tmp_path / "report.json"
    cases.write_text("\n".join((EXAMPLES / "support.jsonl").read_text().splitlines()[:2]))
    options = ["--scorer", f"{EXAMPLES}/judge.py:routing", "--min-pass-rate=0", "--concurrency=1"]
    candidate = ["--", sys.executable, str(EXAMPLES / "model_candidate.py"), "ollama:smol"]

    assert main(["run", *flags(cases, output), *options, *candidate]) == 0
    summary = Report.load(output).summary
    assert summary.tokens.observed == 2
    assert summary.scorers["llm_judge:routing@1"].scored > 0

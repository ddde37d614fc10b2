"""Budgets and reservations, across waits and failures."""

import asyncio
import threading

import pytest

from runweave.agent import Agent
from runweave.core import Budget, BudgetExceeded, Conflict, DeadlineExceeded, Usage, execute
from runweave.testkit import ManualClock, ScriptedModel
from runweave.workflow import Workflow, parallel, race, step
from tests.agent.shop import Shop, use
from tests.workflow.steps import RETRY


def refunder(shop, name="clerk"):
    return Agent(name, ScriptedModel(respond=lambda _: use("refund")), tools=[shop.refund])


async def approve_all(bench, run):
    while (outcome := await run()).status == "waiting":
        for item in outcome.inbox:
            await bench.inbox.answer(item.id, "yes")


@pytest.mark.contract("K31")
async def test_the_budget_of_an_attached_workflow_outlasts_its_waits(bench):
    shop = Shop()
    workflow = Workflow("w", step(refunder(shop), grant=[shop.refund]))

    async def main(run):
        await workflow.run("Go", run=run, budget=Budget(tool_calls=3))

    with pytest.raises(BudgetExceeded):
        await approve_all(bench, lambda: execute(main, needs=[workflow], store=bench.store, id="t"))
    assert len(shop.log) == 3


@pytest.mark.contract("W14", "W31")
@pytest.mark.parametrize("budget", [None, Budget(tool_calls=6)])
async def test_a_branch_that_waits_resumes_with_what_is_left_of_its_reservation(bench, budget):
    shop, share = Shop(), Usage(tool_calls=3)
    branches = [step(refunder(shop, id), grant=[shop.refund], reserve=share) for id in "ab"]
    workflow = Workflow("w", parallel("p", *branches))

    for _ in range(2):  # nor does failing renew it
        with pytest.raises(BudgetExceeded):
            await approve_all(bench, lambda: bench.run(workflow, "Go", budget=budget))
        assert len(shop.log) == 6


@pytest.mark.contract("W8", "W21")
async def test_a_race_that_the_run_cannot_pay_for_goes_on_under_a_larger_budget(bench):
    writers = [Agent(id, ScriptedModel("Done.")) for id in "ab"]
    workflow = Workflow("w", race("r", *writers))

    with pytest.raises(BudgetExceeded):
        await bench.run(workflow, "Go", budget=Budget(turns=0))

    assert (await bench.run(workflow, "Go", budget=Budget())).output.value == "Done."


@pytest.mark.contract("W29")
async def test_a_step_is_not_retried_while_its_thread_still_runs(bench):
    loop, clock = asyncio.get_running_loop(), ManualClock()
    release, entries = threading.Event(), []

    def write(_):
        entries.append(1)
        if len(entries) == 1:
            loop.call_soon_threadsafe(clock.advance, 2)
            release.wait()

    workflow = Workflow("w", step(write, timeout=1))
    try:
        with pytest.raises(DeadlineExceeded):
            await bench.run(workflow, clock=clock)
        with pytest.raises(Conflict):
            await bench.run(workflow, policies=RETRY)
    finally:
        release.set()
    assert entries == [1]

import itertools

import pytest

from runweave import Agent, Budget, NotExecuted, Usage, needs, tool
from runweave.agent import Route
from runweave.model import TokenUsage, ToolCall
from runweave.testkit import ScriptedModel, SweepFailed, crash_sweep
from runweave.workflow import Workflow, choose, parallel, race, step

USED = TokenUsage(20, 5)


def calling(*calls):
    """A model that makes the calls in one turn, and then repeats their results."""

    def respond(request):
        last = request.messages[-1]
        if last.role == "tool":
            return " ".join(result.text for result in last.content)
        return [ToolCall.of(f"c{n}", name, args) for n, (name, args) in enumerate(calls)]

    return ScriptedModel(respond=respond, usage=USED)


def writer(done, name, **options):
    async def act(what: str) -> str:
        done.append((name, what))
        return f"{name} ok"

    return tool(act, name=name, description="Act.", **{"effect": "non_idempotent_write"} | options)


def nested_program(done):
    email, refund = writer(done, "email"), writer(done, "refund", effect="destructive")
    calls = ("email", {"what": "sorry"}), ("refund", {"what": "order 7"})
    clerk = Agent("clerk", calling(*calls), tools=[email, refund])
    route = Route(clerk, description="Handles refunds.", grant=[clerk])
    lead = Agent("lead", calling(("clerk", {"input": "Refund order 7."})), tools=[route])
    log = writer(done, "log")

    @needs(log)
    async def record(text: str, run) -> str:
        return (await log.run({"what": text}, run=run)).output

    async def summarise(results: dict) -> str:
        return f"{results['lead']['value']} / {results['record']}"

    share = Usage(tokens=10_000)
    readers = [
        step(Agent(id, ScriptedModel(respond=lambda _: "ok", usage=USED)), reserve=share)
        for id in "ab"
    ]
    flow = (
        Workflow("support", parallel("work", step(lead, grant=[lead], reserve=share), record))
        .then(choose("fine", lambda _: True, then=summarise, otherwise=summarise))
        .then(race("check", *readers))
    )

    @needs(flow)
    async def main(run):
        outcome = await flow.run("Ticket 77", run=run)
        return outcome.outputs["fine"], outcome.output.value

    return main


@pytest.mark.contract("F2", "K80", "W30")
@pytest.mark.parametrize("budget", [None, Budget(tokens=100_000)])
async def test_a_workflow_of_parallel_agents_delegation_and_approval_survives_every_crash(budget):
    done = []
    report = await crash_sweep(nested_program(done), actions=done, budget=budget)

    assert sorted(done) == [("email", "sorry"), ("log", "Ticket 77"), ("refund", "order 7")]
    assert report.completed + report.in_doubt == 2 * report.writes
    assert report.completed > report.in_doubt > 0


async def test_it_catches_an_action_outside_any_tool():
    done = []

    async def main(run):
        done.append("e-mail")

    with pytest.raises(SweepFailed, match=r"before write 2 \(run:sweep\).*'e-mail' ran 2 times"):
        await crash_sweep(main, actions=done)


async def test_it_catches_a_key_that_changes_with_every_start():
    pay, starts = writer([], "pay"), itertools.count()

    @needs(pay)
    async def main(run):
        await pay.run({"what": "rent"}, run=run, key=str(next(starts)))

    with pytest.raises(SweepFailed, match=r"tool:pay with .* ran 2 times") as caught:
        await crash_sweep(main)
    assert (caught.value.write, caught.value.when) == (2, "after")


async def test_it_catches_a_reconciler_that_lies():
    async def never(call):
        return NotExecuted()

    done = []
    pay = writer(done, "pay", reconciler=never)

    async def main(run):
        await pay.run({"what": "rent"}, run=run)

    with pytest.raises(SweepFailed, match=r"before write 3 \(completed #0\)"):
        await crash_sweep(main, grant=[pay], actions=done)


async def test_it_catches_another_result_and_understated_usage():
    async def resumed(run):
        return run.execution.continues is not None

    async def evading(run):
        if not await resumed(run):
            run.meter.charge(Usage(tokens=5))

    with pytest.raises(SweepFailed, match="the result is True, and False"):
        await crash_sweep(resumed)
    with pytest.raises(SweepFailed, match="understated: tokens is 0, and at least 5"):
        await crash_sweep(evading)

"""What a restart must not change: a ceiling, a finished call, or what a person is asked."""

import pytest

from runweave.agent import Agent, Policy, Route, read_transcript
from runweave.core import Budget, BudgetExceeded, Run, Usage
from runweave.effect import Inbox
from runweave.testkit import ManualClock, ScriptedModel
from runweave.tool import ToolError
from tests.agent.shop import cancel, results, use


class NoEmail(Policy):
    async def before_call(self, turn, call):
        if call.name in ("email", "slow"):
            raise ToolError("Not now.")


@pytest.mark.contract("A76")
async def test_a_policy_cannot_refuse_a_call_that_has_been_made(shop, store, durable):
    model = ScriptedModel([use("email", "a"), use("refund", "b")], "Done.")
    [item] = (await Agent("a", model, tools=shop.tools).run("Go", **durable)).inbox
    await Inbox(store).answer(item.id, "yes")

    outcome = await Agent("a", model, tools=shop.tools, policies=[NoEmail()]).run("Go", **durable)

    assert [r.text for r in results(outcome.transcript)] == ["email 0 done", "refund 0 done"]
    assert await read_transcript(store, "r") == outcome.transcript


@pytest.mark.contract("A76")
async def test_a_policy_cannot_pass_off_a_call_in_doubt_as_refused(shop, durable):
    model = ScriptedModel(use("slow"), "Done.")
    await cancel(Agent("a", model, tools=shop.tools).run("Go", **durable), shop.entered.wait())

    outcome = await Agent("a", model, tools=shop.tools, policies=[NoEmail()]).run("Go", **durable)

    assert [item.kind for item in outcome.inbox] == ["in_doubt"]


@pytest.mark.contract("A84")
async def test_the_approval_of_a_route_is_asked_for_with_the_rest_of_its_turn(shop, store, durable):
    route = Route(Agent("clerk", ScriptedModel("Hi.")), description="Asks.", approval=True)
    model = ScriptedModel([use("refund", "a"), use("clerk", "b", input="Go")], "Done.")
    agent = Agent("a", model, tools=[shop.refund, route])

    waiting = await agent.run("Go", **durable)
    assert [item.subject for item in waiting.inbox] == ["refund", "clerk"]
    assert waiting.usage.delegations == 0

    for item in waiting.inbox:
        await Inbox(store).answer(item.id, "yes")
    assert (await agent.run("Go", **durable)).output == "Done."


@pytest.mark.contract("A84")
async def test_a_reused_key_behind_a_waiting_call_does_not_end_the_run(shop, store, durable):
    pay = shop.make("pay", effect="non_idempotent_write", key=lambda _: "k", approval=True)
    model = ScriptedModel(use("pay", n=1), [use("refund", "a"), use("pay", "b", n=2)], "Done.")
    agent = Agent("a", model, tools=[shop.refund, pay])

    while (outcome := await agent.run("Go", **durable)).status == "waiting":
        await Inbox(store).answer(outcome.inbox[0].id, "yes")

    assert shop.log == ["pay 1", "refund 0"]
    assert "other arguments" in results(outcome.transcript)[-1].text


@pytest.mark.contract("K31")
async def test_a_restart_resets_neither_the_spending_nor_the_time_of_a_child(durable):
    clock, budget = ManualClock(), Budget(tokens=10, duration=60)
    async with Run(**durable, clock=clock) as run, run.child("job", budget=budget) as job:
        job.meter.charge(Usage(tokens=7))
        clock.advance(40)

    async with Run(**durable, clock=clock) as run:
        with pytest.raises(BudgetExceeded, match="duration"):
            async with run.child("job", budget=budget) as job:
                assert (job.meter.remaining("tokens"), run.usage.tokens) == (3, 7)
                clock.advance(21)

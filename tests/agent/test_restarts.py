"""What a restart must not change: a ceiling, a finished call, or what a person is asked."""

import asyncio

import pytest

from runweave.agent import Agent, FailFast, Policy, Route, read_transcript
from runweave.core import Budget, BudgetExceeded, Run, Usage, execute
from runweave.effect import Inbox
from runweave.testkit import ManualClock, ScriptedModel
from runweave.tool import ToolContext, ToolError, tool
from runweave.workflow import Workflow, step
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


def fanning_out(kind, shop):
    """An agent or workflow whose `kind` of work makes two refunds in a task group."""

    async def fan(input, run):
        async with asyncio.TaskGroup() as tasks:
            for n in (1, 2):
                tasks.create_task(shop.refund.run({"n": n}, run=run, name=f"refund-{n}"))

    async def use_fan(input: str, context: ToolContext) -> None:
        await fan(input, context.run)

    if kind == "step":
        return Workflow("w", step(fan, grant=[shop.refund], resumable=True))
    callee = Route(fan, description="Fans.", grant=[shop.refund])
    if kind == "tool":
        callee = tool(use_fan, name="fan", description="Fans.")
    return Agent("a", ScriptedModel(use("fan", input="x"), "Done."), tools=[callee, shop.refund])


@pytest.mark.contract("A30", "A84", "W8")
@pytest.mark.parametrize("kind", ["tool", "route", "step"])
async def test_a_task_group_hides_neither_a_wait_nor_a_broken_budget(shop, store, durable, kind):
    program = fanning_out(kind, shop)

    waiting = await program.run("Go", **durable)
    assert [item.details["input"] for item in waiting.inbox] == [{"n": 1}, {"n": 2}]
    for item in waiting.inbox:
        await Inbox(store).answer(item.id, "yes")

    with pytest.raises(BudgetExceeded):
        await program.run("Go", **durable, budget=Budget(tool_calls=2 if kind == "tool" else 0))
    assert shop.log == []


@pytest.mark.contract("A54")
async def test_a_delegation_that_fails_for_good_leaves_nothing_in_the_inbox(shop, store, durable):
    async def refuse(n):
        raise ToolError("No.")

    tools = [shop.make("a", effect="pure", approval=True), shop.make("b", refuse, effect="pure")]
    child = Agent(
        "child", ScriptedModel([use("a", "1"), use("b", "2")]), tools=tools, policies=[FailFast()]
    )
    model = ScriptedModel(use("child", input="x"), "Done.")
    parent = Agent("a", model, tools=[Route(child, description="Tries.", grant=tools)])

    assert (await parent.run("Go", **durable)).output == "Done."
    assert await Inbox(store).items() == []


@pytest.mark.contract("A85")
@pytest.mark.parametrize("options", [{}, {"key": lambda _: "k", "scope": "store"}])
async def test_a_refusal_holds_though_the_rule_no_longer_asks(shop, store, durable, options):
    verdicts = iter([True, False])
    pay = shop.make("pay", approval=lambda _: next(verdicts), **options)
    agent = Agent("a", ScriptedModel(use("pay"), "Done."), tools=[pay])
    [item] = (await agent.run("Go", **durable)).inbox
    await Inbox(store).answer(item.id, "no")

    outcome = await agent.run("Go", **durable)

    assert shop.log == []
    assert "A person refused" in results(outcome.transcript)[0].text


@pytest.mark.contract("A86")
async def test_a_conversation_inside_a_program_goes_on_without_an_id(shop, durable):
    model = ScriptedModel(use("email"), "Sent.", "Just the one.")
    agent = Agent("chat", model, tools=[shop.email])

    async def say(text):
        async def program(run):
            return (await agent.run(text, run=run, if_exists="continue")).output

        return (await execute(program, grant=[agent], **durable)).output

    assert [await say("Send it."), await say("How many?")] == ["Sent.", "Just the one."]
    assert "Send it." in [message.text for message in model.requests[-1].messages]
    assert shop.log == ["email 0"]

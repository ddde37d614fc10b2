"""`RequireCitations` on an agent that also acts, and whose answers a customer reads."""

import re

import pytest

from runweave import Agent, Inbox, MemoryStore, ops, tool
from runweave.agent import Route
from runweave.knowledge import DONT_KNOW, Index, RequireCitations, cited_answer
from runweave.service import Service
from runweave.service.conversations import ReplyEnded
from runweave.testkit import ScriptedModel
from tests.knowledge.kit import playing

SEARCH = ("search_documents", {"query": "Pro plan"})
CHANGE, USAGE = ("change_plan", {"plan": "pro", "seats": 12}), ("usage", {"note": "99 seats"})
PRICE = "The Pro plan costs 20 euros a month [{0}]."


@tool(effect="non_idempotent_write", id="billing.change")
async def change_plan(plan: str, seats: int) -> None:
    """Change the plan."""


@tool(effect="destructive")
async def cancel() -> None:
    """End the subscription."""


@tool(effect="read_only")
async def usage(note: str) -> str:
    """Say what is in use."""
    return "7 seats are in use."


@pytest.fixture
async def desk(file, docs):
    (docs / "plans[v2].txt").write_text("The Pro plan costs 20 euros a month.")
    async with Index(file) as index:
        await index.sync(docs)
        guess = Agent("guess", ScriptedModel("Refunds take ten days."))
        tools = [index.as_tool(), change_plan, cancel, usage, Route(guess, description="Guesses.")]
        policies = [RequireCitations(retries=0)]
        yield lambda *steps: Agent("desk", playing(*steps), tools=tools, policies=policies)


@pytest.mark.contract("N34")
@pytest.mark.parametrize(
    ("question", "steps", "stands"),
    [
        ("Upgrade me", [CHANGE, "All done, I have upgraded you to 12 seats!"], True),
        ("Upgrade me", [SEARCH, CHANGE, "All done, I have upgraded you."], True),
        ("Upgrade me", [CHANGE, "All done, and it costs 5 euros."], False),
        ("Upgrade me", [CHANGE, "All done [0123456789ab]."], False),
        ("Upgrade me", [CHANGE, SEARCH, "Refunds take ten days."], False),
        ("Upgrade me", ["All done, I have upgraded you."], False),
        ("Seats?", [USAGE, "You have 7 seats in use."], True),
        ("Seats?", [USAGE, "You have 99 seats in use."], False),
        ("Seats?", [USAGE, "Refunds are paid by cheque."], False),
        ("Seats?", [USAGE, SEARCH, f"You have 7 seats in use. {PRICE}"], True),
        ("Price?", [USAGE, SEARCH, "The Pro plan costs 20 euros a month."], False),
        ("Refunds?", [("guess", {"input": "Refunds?"}), "Refunds take ten days."], False),
        ("Hello!", ["Hello! How can I help?"], True),
        ("Thanks", ["You are welcome."], True),
        ("Hello!", ["Hello! Refunds are paid by cheque."], False),
        ("Is Pro free?", ["Of course!"], False),
    ],
)
async def test_an_answer_may_rest_on_other_tools(desk, question, steps, stands):
    output = (await desk(*steps).run(question)).output
    assert output.startswith(steps[-1].split("[")[0] if stands else DONT_KNOW)


@pytest.mark.contract("N34")
@pytest.mark.parametrize("decision", ["yes", "no"])
async def test_a_customer_hears_how_an_approval_ended(desk, decision):
    agent = desk(("cancel", {}), None, "My manager has decided.")
    async with Service(MemoryStore(), [agent]) as service:
        chat = service.conversation(agent, "c")
        await chat.reply(await chat.send("Cancel it"))
        now = await chat.snapshot()
        await Inbox(service.store).answer(now.approvals[0].approval, decision)
        async for event in chat.events(after=now.cursor):
            if isinstance(event, ReplyEnded):
                break
        assert (await chat.history())[-1].text == "My manager has decided."


@pytest.mark.contract("N35")
async def test_a_customer_reads_the_place_of_a_citation(desk):
    agent, store = desk(SEARCH, PRICE), MemoryStore()
    async with Service(store, [agent]) as service:
        chat = service.conversation(agent, "c")
        reply = await chat.reply(await chat.send("What does Pro cost?"))
    assert re.fullmatch(r"The Pro .* month \[plansv2\.txt, line 1 #[0-9a-f]{12}\]\.", reply.text)

    for again in (PRICE, reply.text):  # a model may copy the form from its history
        outcome = await desk(SEARCH, again).run("Price?", store=store, id=str(len(again)))
        assert outcome.output == reply.text and cited_answer(outcome.transcript).verified
        assert (await ops.why(store, outcome.id, "answer")).report.sources


@pytest.mark.contract("N33", "N36")
@pytest.mark.parametrize(
    ("steps", "rests_on"),
    [
        ([USAGE, "You have 7 seats in use."], ["usage"]),
        ([SEARCH, USAGE, "You have 7 seats in use."], ["usage"]),
        ([USAGE, SEARCH, f"You have 7 seats in use. {PRICE}"], ["usage"]),
        ([USAGE, SEARCH, PRICE], []),
        ([CHANGE, SEARCH, f"I changed the plan to 12 seats. {PRICE}"], ["change_plan"]),
        ([SEARCH, CHANGE, "I changed the plan to 12 seats."], ["change_plan"]),
    ],
)
async def test_an_answer_that_rests_on_results_is_verified_and_traced(desk, steps, rests_on):
    outcome = await desk(*steps).run("Seats?", store=(store := MemoryStore()), id="r")

    answer = cited_answer(outcome.transcript, writes=[change_plan] if CHANGE in steps else [])
    assert answer.verified and answer.text.startswith(steps[-1].split("[")[0])
    assert [result.name for result in answer.results] == rests_on
    report = (await ops.why(store, "r", "answer")).report
    assert report.answer.data == {"text": answer.text, "refused_because": None}
    assert [e.data["tool"] for e in report.provenance if "tool" in e.data] == rests_on


@pytest.mark.contract("N33")
async def test_why_traces_a_report_of_a_write_in_any_words(desk):
    await desk(SEARCH, CHANGE, "All done!").run("Upgrade", store=(store := MemoryStore()), id="r")
    report = (await ops.why(store, "r", "answer")).report
    assert report.answer.data == {"text": "All done!", "refused_because": None}
    assert [entry.data["tool"] for entry in report.provenance] == ["change_plan"]


@pytest.mark.contract("N36")
@pytest.mark.parametrize(
    "steps",
    [
        [USAGE, "You have 99 seats in use."],
        [USAGE, "Refunds are paid by cheque."],
        [USAGE, DONT_KNOW],
        [CHANGE, DONT_KNOW],
        [USAGE, "The Pro plan costs 20 euros a month."],
        [("guess", {"input": "Refunds?"}), "Refunds take ten days."],
    ],
)
async def test_without_the_policy_results_verify_only_what_they_say(desk, steps):
    agent, store = desk(SEARCH, *steps).replace(policies=[]), MemoryStore()
    outcome = await agent.run("Seats?", store=store, id="r")
    for searches in (["search_documents"], ["another_name"]):
        assert not cited_answer(outcome.transcript, tools=searches, writes=[change_plan]).verified
    assert (await ops.why(store, "r", "answer")).report.answer.data["refused_because"]

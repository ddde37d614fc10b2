import asyncio
import subprocess
import sys
from collections import Counter
from datetime import timedelta

import pytest

from runweave.agent import Agent, AllowChanges, FailFast, Route, progress_of, read_transcript
from runweave.core import (
    CapabilityDenied,
    Conflict,
    IdempotencyConflict,
    InvalidInput,
    MemoryJournal,
    MemoryStore,
    NotFound,
    Run,
    StoreError,
    get_execution,
)
from runweave.effect import EffectGuard, Inbox, Recovery, list_effects
from runweave.model import ProviderError, TokenUsage
from runweave.store_sqlite import SqliteStore
from runweave.testkit import CrashingStore, Gate, ScriptedModel
from runweave.tool import Tool, ToolContext, ToolError, tool
from tests.agent.shop import Shop, cancel, results, roles, use

RETRY = [Recovery(retry_models=True)]


@pytest.mark.contract("A76", "A84", "A85", "A65", "F2")
async def test_an_approval_repeats_no_model_call_and_no_sibling(shop, store, durable):
    model = ScriptedModel([use("email", "1"), use("refund", "2", n=7), use("look", "3")], "Done.")
    agent, inbox = Agent("a", model, tools=shop.tools), Inbox(store)
    await agent.run("Go.", **durable)
    [item] = (await agent.run("Go.", **durable)).inbox
    assert (item.address, item.details["input"]) == ("r/turn-1/call-2", {"n": 7})
    assert (shop.log, await store.leased_until("r")) == (["email 0"], None)

    await inbox.answer(item.id, " Approve ", by="ops")
    outcome = await agent.run("Go.", **durable)

    assert shop.log == ["email 0", "refund 7", "look 0"]
    assert (len(model.requests), outcome.tool_calls, outcome.usage.tool_calls) == (2, 3, 3)
    [(_, answer)] = await inbox.answers("r")
    assert (answer.by, answer.time > item.created - timedelta(seconds=1)) == ("ops", True)


@pytest.mark.contract("A85", "F3", "F22")
async def test_each_approval_covers_one_call_and_a_refusal_reaches_the_model(shop, store, durable):
    both = [use("refund", "call_0", n=1), use("refund", "call_1", n=2)]
    model = ScriptedModel(both, use("refund", "call_0", n=1), "Done.")
    agent, inbox = Agent("a", model, tools=shop.tools), Inbox(store)
    first, second = (await agent.run("Go.", **durable)).inbox
    with pytest.raises(NotFound):
        await inbox.answer("r:other", "yes")
    await inbox.answer(second.id, "Too much.")
    assert (await agent.run("Go.", **durable)).inbox == (first,)
    for _ in range(2):
        await inbox.answer(first.id, "yes")
    outcome = await agent.run("Go.", **durable)

    assert (shop.log, outcome.status) == (["refund 1"], "waiting")
    refusal = results(outcome.transcript)[1]
    assert refusal.is_error
    assert "Too much." in refusal.text
    assert await read_transcript(store, "r") == outcome.transcript


@pytest.mark.contract("F7", "A74")
async def test_a_deploy_either_resumes_or_names_the_mismatch(shop, store, durable):
    @tool(name="refund", effect="destructive")
    async def reshaped(order: str) -> str:
        """Refund."""

    model = ScriptedModel(use("look"), use("refund", n=7), "Done.")
    [item] = (await Agent("a", model, tools=shop.tools).run("Go.", **durable)).inbox
    await Inbox(store).answer(item.id, "yes")
    for changed, said in (
        (Agent("a", model, tools=[shop.look]), "turn-2/call-1 .*'refund', which is gone"),
        (Agent("a", model, tools=[reshaped]), "no longer takes"),
        (Agent("b", model, tools=shop.tools), "another agent"),
        (Agent("a", ScriptedModel(name="new"), tools=shop.tools), "another model"),
    ):
        with pytest.raises(IdempotencyConflict, match=said):
            await changed.run("Go.", **durable)
    edited = Agent("a", model, instructions="New.", tools=[shop.refund])
    with pytest.raises(CapabilityDenied):
        await edited.run("Go.", grant=[], **durable)

    outcome = await edited.run("Go.", **durable)
    assert (outcome.output, model.requests[-1].messages[0].text) == ("Done.", "New.")
    assert await read_transcript(store, "r") == outcome.transcript


@pytest.mark.contract("A74")
async def test_a_policy_lets_another_model_take_up_an_interrupted_call(shop, durable):
    gate = Gate()
    first = Agent("a", ScriptedModel(use("look"), gate), tools=shop.tools)
    await cancel(first.run("Go.", **durable), gate.reached())
    second = Agent("a", ScriptedModel("Mine.", name="new"), tools=shop.tools)
    outcome = await second.run("Go on.", policies=[AllowChanges(), *RETRY], **durable)

    assert (outcome.output, outcome.transcript[0].text, shop.log) == ("Mine.", "Go on.", ["look 0"])


@pytest.mark.contract("A71", "A75", "A86")
async def test_a_finished_run_gives_its_outcome_again_and_refuses_another_input(shop, durable):
    agent = Agent("a", ScriptedModel([use("look", "1"), use("no", "2")], "Done."), tools=shop.tools)
    first, second = [await agent.run("Go.", **durable) for _ in range(2)]

    assert (second.output, second.transcript, second.tool_calls) == ("Done.", first.transcript, 2)
    assert (second.usage.tokens, shop.log) == (first.usage.tokens, ["look 0"])
    with pytest.raises(IdempotencyConflict, match="another input"):
        await agent.run("Stop.", **durable)
    with pytest.raises(Conflict, match="has run before"):
        await agent.run("Go.", if_exists="fail", **durable)


@pytest.mark.contract("A67")
async def test_a_child_cannot_keep_its_records_apart_from_its_parents(store):
    async with Run() as run:
        with pytest.raises(InvalidInput, match="store"):
            await Agent("a", ScriptedModel()).run("Go.", run=run, store=store)


@pytest.mark.contract("A60", "A70", "A71", "A72")
async def test_each_call_finds_all_that_came_before_it_in_the_store(shop, store, durable):
    async def look(*_):
        records = await list_effects(store, "r")
        usage = (await get_execution(store, "r")).usage
        seen.append(([f"{each.kind} {each.state}" for each in records], usage.turns, usage.tokens))

    async def respond(request):
        await look()
        return use("email") if len(request.messages) == 1 else "Done."

    seen, email = [], shop.make("email", look, effect="non_idempotent_write")
    model = ScriptedModel(respond=respond, usage=TokenUsage(10, 2))
    await Agent("a", model, tools=[email]).run("hunter2", **durable)

    assert seen == [
        (["model started"], 1, 0),
        (["model completed", "tool started"], 1, 12),
        (["model completed", "tool completed", "model started"], 2, 12),
    ]
    asked, sent, _ = await list_effects(store, "r")
    assert (sent.effect, "hunter2" in asked.input) == ("non_idempotent_write", False)
    checkpoint = repr(await store.read("checkpoint:r"))
    assert [text in checkpoint for text in ("hunter2", "Done.", "r/")] == [True, False, False]


@pytest.mark.contract("A62", "A67")
async def test_without_an_id_or_a_store_each_invocation_has_keys_of_its_own():
    @tool
    async def where(context: ToolContext) -> str:
        """Say where."""
        return context.key

    agent = Agent("a", ScriptedModel(*[use("where"), "Done."] * 2), tools=[where])
    first, second = [await agent.run("Go.") for _ in range(2)]
    assert first.id != second.id
    for outcome in (first, second):
        assert results(outcome.transcript)[0].text == f"{outcome.id}/turn-1/call-1"


@pytest.mark.contract("A64")
async def test_a_stored_error_replays_through_the_error_policy(shop, durable):
    async def refuse(n):
        raise ToolError("Sold out.", retry="safe")

    agent = Agent("a", ScriptedModel(use("buy"), "Sorry."), tools=[shop.make("buy", refuse)])
    for _ in range(2):
        with pytest.raises(ToolError, match="Sold out"):
            await agent.replace(policies=[FailFast()]).run("Go.", **durable)
    outcome = await agent.run("Go.", **durable)
    assert (results(outcome.transcript)[0].text, shop.log) == ("Sold out.", ["buy 0"])


@pytest.mark.contract("A77", "A66")
async def test_an_interrupted_model_call_is_in_doubt_and_retrying_it_spares_tools(shop, durable):
    gate = Gate()
    agent = Agent("a", ScriptedModel(gate, use("slow"), "Done."), tools=shop.tools)
    await cancel(agent.run("Go.", **durable), gate.reached())
    [item] = (await agent.run("Go.", **durable)).inbox
    assert (item.kind, item.address) == ("in_doubt", "r/turn-1")

    await cancel(agent.run("Go.", policies=RETRY, **durable), shop.entered.wait())
    outcome = await agent.run("Go.", policies=RETRY, **durable)
    assert [item.address for item in outcome.inbox] == ["r/turn-1/call-1"]
    assert (outcome.usage.turns, shop.log) == (2, ["slow 0"])


@pytest.mark.contract("A66")
@pytest.mark.parametrize(("how", "told"), [("completed", "output was lost"), ("failed", "failed")])
async def test_the_model_is_told_how_a_person_settled_a_call(shop, store, durable, how, told):
    agent = Agent("a", ScriptedModel(use("slow"), "Done."), tools=shop.tools)
    await cancel(agent.run("Go.", **durable), shop.entered.wait())
    await Inbox(store).resolve((await Inbox(store).items())[0].id, how)
    outcome = await agent.run("Go.", **durable)

    assert told in results(outcome.transcript)[0].text
    assert (outcome.output, shop.log) == ("Done.", ["slow 0"])


@pytest.mark.contract("A79")
async def test_a_model_error_leaves_nothing_in_doubt(store, durable):
    error = ProviderError("Down.")
    agent = Agent("a", ScriptedModel(error, "Up."))
    with pytest.raises(ProviderError) as raised:
        await agent.run("Go.", **durable)

    assert raised.value is error
    assert await Inbox(store).items() == []
    assert (await agent.run("Go.", **durable)).output == "Up."


@pytest.mark.contract("A61", "A64")
async def test_keys_come_from_position_unless_a_tool_has_its_own(shop, store, durable):
    @tool
    async def where(context: ToolContext) -> str:
        """Say where."""
        return context.key

    async def flaky(n):
        if len(shop.log) == 1:
            raise ToolError("Busy.")
        return "paid"

    pay = shop.make("pay", flaky, key=lambda args: args["n"])
    model = ScriptedModel(use("where"), use("where"), *[use("pay", n=7)] * 3, "Done.")
    outcome = await Agent("a", model, tools=[where, pay]).run("Go.", **durable)

    texts = [result.text for result in results(outcome.transcript)]
    assert texts == ["r/turn-1/call-1", "r/turn-2/call-1", "Busy.", "paid", "paid"]
    assert shop.log == ["pay 7"] * 2
    assert await read_transcript(store, "r") == outcome.transcript


@pytest.mark.contract("A64")
async def test_a_model_that_reuses_a_key_for_other_work_is_told_so(shop):
    pay = shop.make("pay", key=lambda args: "order-7")
    model = ScriptedModel(use("pay", n=1), use("pay", n=2), "Done.")
    outcome = await Agent("a", model, tools=[pay]).run("Go.")

    assert shop.log == ["pay 1"]
    assert "other arguments" in results(outcome.transcript)[1].text


@pytest.mark.contract("A63")
async def test_other_work_at_a_used_position_is_a_conflict(shop, durable):
    model = ScriptedModel([use("look", "1"), use("refund", "2")])
    await Agent("a", model, tools=shop.tools).run("Go.", **durable)
    other = shop.make("look", id="elsewhere", effect="read_only")
    with pytest.raises(IdempotencyConflict, match="another capability"):
        await Agent("a", model, tools=[other, shop.refund]).run("Go.", **durable)


@pytest.mark.contract("A87", "F13")
async def test_a_cancelled_conversation_goes_on_with_every_call_answered(shop, store, durable):
    model = ScriptedModel("Hello.", [use("look", "a"), use("slow", "b")], "Stopped.", "Bye.")
    agent, chat = Agent("a", model, tools=shop.tools), {"if_exists": "continue", **durable}
    await agent.run("Hi.", **chat)
    error = await cancel(agent.run("Go.", **chat), shop.entered.wait())
    await agent.run("Stop.", **chat)
    outcome = await agent.run("Stop.", **chat)

    sent = model.requests[2].messages
    assert tuple(sent[:-1]) == progress_of(error).transcript
    assert roles(sent) == "user assistant user assistant tool tool user"
    done, cut = results(sent)
    assert (done.text, cut.is_error, "interrupted" in cut.text) == ("look 0 done", True, True)
    assert (outcome.output, outcome.turns, outcome.usage.turns) == ("Bye.", 1, 4)
    assert await read_transcript(store, "r") == outcome.transcript
    assert [item.subject for item in await Inbox(store).items()] == ["slow"]


@pytest.mark.contract("A70", "A71", "A72", "F5")
async def test_a_turn_costs_two_commits_and_stores_nothing_twice(shop):
    async def measure(turns):
        store = CrashingStore(MemoryStore())
        model = ScriptedModel(*[use("look")] * turns, "Done.", usage=TokenUsage(10, 5))
        await Agent("a", model, tools=shop.tools, max_turns=999).run("Go.", store=store, id="r")
        rows = [row for write in store.writes for append in write for row in append.rows]
        assert len(await store.read("checkpoint:r")) == 2
        return len(store.writes), len("".join(rows))

    (commits, size), (more_commits, larger) = await measure(100), await measure(200)
    assert more_commits - commits == 200
    assert larger < min(2.05 * size, 400 * 1024)


def nested(shop):
    """A parent that delegates, on models that answer by what they are sent."""

    def script(*turns):
        return ScriptedModel(
            respond=lambda request: turns[roles(request.messages).count("assistant")],
            usage=TokenUsage(10, 1),
        )

    calls = [use("look", "1"), use("look", "2", n=2), use("email", "3", n=2)]
    child = Agent("child", script(calls, "Sent."), tools=shop.tools)
    model = script([use("email", "1", n=1), use("no", "2")], use("child", input="Send."), "Done.")
    return Agent("a", model, tools=[shop.email, Route(child, description="Child.", grant=[child])])


@pytest.mark.contract("A34", "A65", "A69", "A72", "A73", "A78")
@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_crash_at_any_write_repeats_no_write_and_changes_no_result(when):
    counter = CrashingStore(MemoryStore())
    expected = await nested(Shop()).run("Go.", store=counter, id="r")
    for at in range(1, len(counter.writes) + 1):
        shop, store = Shop(), MemoryStore()
        with pytest.raises(StoreError):
            await nested(shop).run("Go.", store=CrashingStore(store, at=at, when=when), id="r")
        options = {"store": store, "policies": [Recovery(retry_models=True, retry_safe=True)]}
        while (outcome := await nested(shop).run("Go.", id="r", **options)).inbox:
            [item] = outcome.inbox
            done = f"email {item.details['input']['n']}"
            how = ("completed", f"{done} done") if done in shop.log else ("not_executed", None)
            await Inbox(store).resolve(item.id, how[0], output=how[1])

        assert outcome.transcript == expected.transcript, at
        assert (Counter(shop.log)["email 1"], Counter(shop.log)["email 2"]) == (1, 1), at
        assert (outcome.usage.delegations, outcome.usage.tokens) == (1, 55), at


@pytest.mark.contract("A70", "F11")
async def test_the_effects_alone_replay_a_run_and_name_where_new_code_diverges(
    shop, store, durable
):
    def refuse(request, address):
        pytest.fail(f"{address} was attempted")

    async def replay(**options):
        await store.delete(["checkpoint:r"])
        agent = Agent("a", ScriptedModel(), tools=shop.tools, **options)
        return await agent.run("Go.", policies=[EffectGuard(refuse)], journal=journal, **durable)

    journal = MemoryJournal()
    model = ScriptedModel(use("email"), ProviderError("Down."), use("look"), "Done.")
    agent = Agent("a", model, tools=shop.tools)
    with pytest.raises(ProviderError):
        await agent.run("Go.", **durable)
    original = await agent.run("Go.", **durable)

    assert (await replay()).transcript == original.transcript
    assert all(e.data["replayed"] for e in journal.events if e.name == "model.completed")
    with pytest.raises(IdempotencyConflict, match="r/turn-1 "):
        await replay(instructions="New.")


PROGRAM = """
import os, signal, sys
from runweave import Agent, Recovery, tool
from runweave.model import ToolCall
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel

@tool(effect="non_idempotent_write")
def email() -> str:
    "Send."
    print("sent", flush=True)
    return "ok"

def respond(request):
    if len(request.messages) == 1:
        return ToolCall("c", "email")
    return os.kill(os.getpid(), signal.SIGKILL) if sys.argv[2] == "die" else "Done."

agent = Agent("a", ScriptedModel(respond=respond), tools=[email])
options = {"store": SqliteStore(sys.argv[1]), "policies": [Recovery(retry_models=True)]}
print(agent.run_sync("Go.", id="r", **options).output)
"""


@pytest.mark.contract("K80", "A89")
async def test_a_killed_process_is_finished_by_another(tmp_path):
    def launch(fate):
        command = [sys.executable, "-c", PROGRAM, tmp_path / "runs.db", fate]
        return subprocess.run(command, capture_output=True, text=True).stdout

    assert [await asyncio.to_thread(launch, fate) for fate in ("die", "live")] == [
        "sent\n",
        "Done.\n",
    ]
    async with SqliteStore(tmp_path / "runs.db") as store:
        assert [record.attempts for record in await list_effects(store, "r")] == [1, 1, 2]


async def test_a_transcript_that_is_not_found_says_how_to_name_an_agent_in_a_program(store):
    agent = Agent("clerk", ScriptedModel("Done."))
    async with Run(store=store, id="r") as run:
        outcome = await agent.run("Go.", run=run)
    with pytest.raises(NotFound, match="give its `path`"):
        await read_transcript(store, "r")
    assert await read_transcript(store, "r", "clerk") == outcome.transcript


async def test_a_resumed_agent_sends_the_same_messages_and_gives_the_whole_answer(shop, durable):
    looks = [[use("look", f"a{n}", n=n), use("look", f"b{n}")] for n in range(6)]
    model = ScriptedModel(*looks, ProviderError("Down.", retry="safe"), "Done.")
    agent = Agent("a", model, tools=shop.tools)
    with pytest.raises(ProviderError):
        await agent.run("Go.", **durable)
    sent = tuple(model.requests[-1].messages)

    first, again = await agent.run("Go.", **durable), await agent.run("Go.", **durable)

    assert tuple(model.requests[-1].messages) == sent == first.transcript[:-1]
    assert (len(sent), len(shop.log)) == (19, 12)
    assert (again.response, again.transcript) == (first.response, first.transcript)


async def test_a_result_that_a_tool_had_kept_from_another_call_is_there_after_a_resume(durable):
    class Cached(Tool):
        kept = None

        async def run(self, args=None, **options):
            self.kept = self.kept or await super().run(args, **options)
            return self.kept

    async def look(arguments, context):
        return "found"

    cached = Cached("look", look, input_schema={"type": "object"}, description="Look.")
    agent = Agent("a", ScriptedModel(use("look", "1"), use("look", "2"), "Done."), tools=[cached])
    first = await agent.run("Go.", **durable)

    assert [result.text for result in results(first.transcript)] == ["found", "found"]
    assert (await agent.run("Go.", **durable)).transcript == first.transcript

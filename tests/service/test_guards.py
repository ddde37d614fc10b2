"""An agent's `on_input` sees a text before a job keeps it."""

import asyncio
import itertools

import pytest

from runweave import Agent, Budget, MemoryStore, RunweaveError, execute, tool
from runweave.agent import InputRefused, Policy
from runweave.core import BudgetExceeded, Cancelled, IdempotencyConflict, InvalidInput
from runweave.service import Service, list_jobs
from runweave.testkit import ManualClock, ScriptedModel
from runweave.workflow import Workflow, parallel, step
from tests.service.test_values import everything_in


class Guard(Policy):
    def __init__(self):
        self.seen = []

    async def on_input(self, text):
        self.seen.append(text)
        if "password" in text:
            raise InputRefused("Never send us a password.")
        return f"<{text.replace('my-card-number', 'card')}>"


@pytest.mark.contract("S10")
async def test_an_agents_guard_sees_the_text_once_before_it_is_stored(backend, store):
    @tool(effect="destructive")
    async def refund() -> None:
        """Refund."""

    guard, model = Guard(), ScriptedModel().queue_call("refund").queue_text("Done.")
    agent = Agent("shop", model, tools=[refund], policies=[guard])
    async with backend.service(agent) as service:
        with pytest.raises(InputRefused):
            await service.start(agent, "my password")
        assert await list_jobs(store) == []
        handle = await service.start(agent, "my-card-number", id="a")
        assert (await handle.result()).status == "waiting"
        assert [checked.verdict for checked in await service.check()] == ["fits"]
        await handle.retry()
        await handle.result()
        assert guard.seen == ["my password", "my-card-number"]
        await service.start(agent, "my-card-number", id="a", approved_by="ann")
        assert (await handle.result()).output == "Done."
    assert model.requests[0].messages[-1].text == "<card>"
    assert "my-card-number" not in await everything_in(store)


def guarded(shape, guard):
    """Give a program that hands its input to an agent with a guard, and that agent's model."""
    agent = Agent("shop", model := ScriptedModel(respond=lambda _: "Done."), policies=[guard])
    both = parallel("both", step(agent, id="a"), step(agent, id="b"))
    firsts = {"workflow": agent, "nested": Workflow("inner", agent), "parallel": both}
    return Workflow("shop", firsts[shape]) if shape in firsts else agent, model


@pytest.mark.contract("S10", "V44")
@pytest.mark.parametrize("shape", ["workflow", "nested", "parallel"])
async def test_a_workflow_keeps_only_what_its_first_agents_guard_made_of_the_text(shape):
    (flow, model), store = guarded(shape, guard := Guard()), MemoryStore()
    async with Service(store, [flow]) as service:
        with pytest.raises(InputRefused):
            await service.start(flow, "my password")
        await (await service.start(flow, {"input": "my-card-number"})).result()
    await flow.run("my-card-number", store=store)
    assert guard.seen == ["my password", "my-card-number", "my-card-number"]
    assert {request.messages[-1].text for request in model.requests} == {"<card>"}
    assert "my-card-number" not in await everything_in(store)


@pytest.mark.contract("S10")
async def test_a_schedule_stores_only_what_the_guard_made_of_its_text():
    (agent, model), store = guarded("agent", Guard()), MemoryStore(clock=(clock := ManualClock()))
    (refused := Service(store)).schedule(agent, "my password", cron="* * * * *")
    with pytest.raises(InputRefused):
        await refused.__aenter__()
    (service := Service(store, poll=0.01)).schedule(agent, "my-card-number", cron="* * * * *")
    async with service, asyncio.timeout(30):
        clock.advance(60)
        while not (jobs := await list_jobs(store)):
            await asyncio.sleep(0.01)
        assert "my-card-number" not in await everything_in(store)
        await service.handle(jobs[0].id).result()
    assert model.requests[0].messages[-1].text == "<card>"


@pytest.mark.contract("S11")
@pytest.mark.parametrize("shape", ["agent", "workflow"])
async def test_a_text_that_was_submitted_by_name_is_refused_or_else_replaced(backend, store, shape):
    (program, model), by_name = guarded(shape, guard := Guard()), Service(store, ["shop"])
    await by_name.start("shop", "my-card-number", id="a")
    await by_name.start("shop", "my password", id="b")
    async with backend.service(program) as service:
        with pytest.raises(InvalidInput, match="has an `on_input` guard"):
            await by_name.start("shop", "my-card-number")
        assert (await service.handle("a").result()).status == "completed"
        with pytest.raises(InputRefused):
            await service.handle("b").result()
        await service.handle("b").retry()
        with pytest.raises(InvalidInput, match="refused, and is not kept"):
            await service.handle("b").result()
    with pytest.raises(InvalidInput, match="has an `on_input` guard"):
        await by_name.start("shop", "my-card-number", id="a")
    assert sorted(guard.seen) == ["my password", "my-card-number"]
    assert [request.messages[-1].text for request in model.requests] == ["<card>"]
    stored = await everything_in(store)
    assert ("my-card-number" in stored, "my password" in stored) == (False, False)


@pytest.mark.contract("S10")
@pytest.mark.parametrize("known", ["shop", Agent("shop", ScriptedModel())])
async def test_the_worker_applies_a_guard_that_the_submitter_lacks(known):
    store = MemoryStore()
    await Service(store, [known], work=False).start("shop", "my password", id="a")
    async with Service(store, [Agent("shop", ScriptedModel(), policies=[Guard()])]) as service:
        with pytest.raises(InputRefused):
            await service.handle("a").result()


@pytest.mark.contract("S11")
async def test_a_run_holds_its_lease_however_long_the_workers_guard_took():
    store, leases = MemoryStore(clock=(clock := ManualClock())), []

    class Slow(Policy):
        async def on_input(self, text):
            while await store.leased_until("a") is None:  # it was asked for with the claim
                await asyncio.sleep(0)
            clock.advance(60)
            return text

        async def review(self, turn, answer):
            leases.append(await store.leased_until("a"))

    await Service(store, ["shop"]).start("shop", "Hello", id="a")
    async with Service(store, [guarded("agent", Slow())[0]]) as service, asyncio.timeout(30):
        await service.handle("a").result()
    assert len(leases) == 1 and leases[0] is not None


@pytest.mark.contract("S11")
@pytest.mark.parametrize("shape", ["agent", "workflow"])
async def test_a_text_that_was_cancelled_before_any_worker_saw_it_is_replaced_too(shape):
    (program, model), store = guarded(shape, Guard()), MemoryStore()
    for id, text in (("a", "my-card-number"), ("b", "my password")):
        await (await Service(store, ["shop"]).start("shop", text, id=id)).cancel()
    async with Service(store, [program]) as service, asyncio.timeout(30):
        for id in "ab":
            with pytest.raises(Cancelled):
                await service.handle(id).result()
        stored = await everything_in(store)
        assert ("my-card-number" in stored, "my password" in stored) == (False, False)
        await service.handle("a").retry()
        await service.handle("a").result()
    assert [request.messages[-1].text for request in model.requests] == ["<card>"]


@pytest.mark.contract("S11")
async def test_a_text_that_the_guard_fails_on_is_kept_for_a_retry_unless_it_is_cancelled():
    class Broken(Policy):
        async def on_input(self, text):
            raise ConnectionError

    store = MemoryStore()
    await Service(store, ["shop"]).start("shop", "kept", id="a")
    await (await Service(store, ["shop"]).start("shop", "my-card-number", id="b")).cancel()
    async with Service(store, [guarded("agent", Broken())[0]]) as service, asyncio.timeout(30):
        with pytest.raises(RunweaveError, match="ConnectionError"):
            await service.handle("a").result()
        with pytest.raises(Cancelled):
            await service.handle("b").result()
    assert {job.id: job.input for job in await list_jobs(store)} == {"a": "kept", "b": None}
    assert "my-card-number" not in await everything_in(store)


@pytest.mark.contract("S10", "S11")
@pytest.mark.parametrize("shape", ["agent", "workflow"])
@pytest.mark.parametrize(
    "input",
    [["my-card-number"], [{"role": "user", "content": "my-card-number"}], {"q": "my-card-number"}],
)
async def test_an_input_that_is_no_text_for_the_guard_is_refused_and_not_kept(shape, input):
    (program, model), store = guarded(shape, Guard()), MemoryStore()
    await Service(store, ["shop"]).start("shop", input, id="a")
    async with Service(store, [program]) as service, asyncio.timeout(30):
        with pytest.raises(InvalidInput):
            await service.start(program, input)
        with pytest.raises(InvalidInput):
            await service.handle("a").result()
    assert "my-card-number" not in await everything_in(store)
    assert not model.requests


@pytest.mark.contract("S3")
@pytest.mark.parametrize("shape", ["agent", "workflow"])
async def test_a_text_is_the_same_input_however_the_guard_rewrites_it_this_time(shape):
    class Tokens(Policy):
        numbers = itertools.count()

        async def on_input(self, text):
            return text.replace("my-card-number", f"token-{next(self.numbers)}")

    (program, model), store = guarded(shape, Tokens()), MemoryStore()
    text = "Refund order 7 to my-card-number"
    async with Service(store, [program]) as service, asyncio.timeout(30):
        with pytest.raises(BudgetExceeded):
            await (await service.start(program, text, id="a", budget=Budget(turns=0))).result()
        for options in ({"budget": Budget()}, {}, {"again": True}):
            handle = await service.start(program, text, id="a", **options)
            assert (await handle.result()).status == "completed"
        with pytest.raises(IdempotencyConflict):
            await service.start(program, text.replace("7", "8"), id="a")
    assert [request.messages[-1].text for request in model.requests] == [
        "Refund order 7 to token-0"
    ]
    assert "my-card-number" not in await everything_in(store)


@pytest.mark.contract("S3", "S11")
async def test_a_text_that_was_queued_by_name_can_be_started_again_with_the_program():
    (program, model), store = guarded("agent", Guard()), MemoryStore()
    await Service(store, ["shop"]).start("shop", "my-card-number", id="a")
    await Service(store, [program], work=False).start("shop", "my-card-number", id="a")
    async with Service(store, [program]) as service, asyncio.timeout(30):
        await service.handle("a").result()
    assert [request.messages[-1].text for request in model.requests] == ["<card>"]
    assert "my-card-number" not in await everything_in(store)


@pytest.mark.parametrize("typed", [{}, {"input_type": str}])
async def test_a_program_of_ones_own_may_have_guards_and_policies_of_another_kind(typed):
    class Echo:
        name, _guards = "echo", (str.strip,)

        async def run(self, input, /, **options):
            return await execute(lambda run: asyncio.sleep(0, input), **options | {"policies": []})

    vars(echo := Echo()).update(typed)
    async with Service(MemoryStore(), [echo]) as service, asyncio.timeout(10):
        assert (await (await service.start(echo, "Hello")).result()).output == "Hello"


@pytest.mark.contract("S3")
async def test_texts_that_a_guard_left_alone_are_told_apart_exactly():
    class Passing(Policy):
        async def on_input(self, text):
            return text

    agent = Agent("shop", ScriptedModel(respond=lambda _: "Done."), policies=[Passing()])
    async with Service(MemoryStore(), [agent]) as service:
        await (await service.start(agent, "Refund order 1", id="a")).result()
        with pytest.raises(IdempotencyConflict):  # its digest begins as the other's does
            await service.start(agent, "Refund order 1909", id="a")

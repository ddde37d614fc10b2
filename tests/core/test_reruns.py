"""What one invocation of an execution leaves for the next: limits, cancel requests and status."""

import asyncio
from contextlib import suppress
from functools import partial

import pytest

from runweave import Agent, Inbox, tool
from runweave.core import (
    Budget,
    BudgetExceeded,
    Cancelled,
    CapabilityDenied,
    Conflict,
    IdempotencyConflict,
    InvalidInput,
    InvalidPayload,
    MemoryStore,
    Usage,
    Waiting,
    execute,
    get_execution,
    request_cancel,
)
from runweave.core.extend import Control, History
from runweave.effect import ask, replay
from runweave.testkit import Crash, CrashingStore, ScriptedModel
from runweave.workflow import Workflow
from tests.effect.world import World


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def invoke(store):
    return partial(execute, store=store, id="t")


async def idle(run):
    pass


async def spend(run):
    run.meter.charge(Usage(tokens=6))


def below(work, budget=None):
    return lambda run: execute(work, run=run, id="child", budget=budget)


async def standing(store):
    found = await get_execution(store, "t")
    return found.status, found.name, found.budget


@pytest.mark.contract("K96")
async def test_a_resume_keeps_the_stored_budget_until_it_is_given_another(store, invoke):
    await invoke(spend, budget=Budget(tokens=15, turns=1))
    await invoke(spend)
    with pytest.raises(BudgetExceeded, match="tokens is 15"):
        await invoke(spend)

    await invoke(spend, budget=Budget(tokens=18))
    assert (await get_execution(store, "t")).budget == Budget(tokens=18)
    await invoke(spend, budget=Budget())
    assert (await invoke(spend)).usage.tokens == 30


@pytest.mark.contract("K96")
@pytest.mark.parametrize("place", ["root", "child"])
async def test_a_kept_limit_on_duration_still_holds(invoke, place):
    with pytest.raises(BudgetExceeded):
        if place == "root":
            await invoke(idle, budget=Budget(duration=0))
        else:
            await invoke(below(idle, Budget(duration=0)))
    with pytest.raises(BudgetExceeded, match="duration"):
        await invoke(below(idle))


@pytest.mark.contract("K96")
async def test_a_child_keeps_the_budget_at_its_address(invoke):
    await invoke(below(spend, Budget(tokens=15)))
    await invoke(below(spend))
    with pytest.raises(BudgetExceeded, match="tokens is 15"):
        await invoke(below(spend))

    await invoke(lambda run: execute(spend, run=run, id="sibling"))
    await invoke(below(idle, Budget()))
    assert (await invoke(below(spend))).usage.tokens == 24


@pytest.mark.contract("K97")
@pytest.mark.parametrize("ending", [None, ValueError, Cancelled])
@pytest.mark.parametrize("when", ["as it ends", "afterwards"])
async def test_a_cancel_request_does_not_outlast_a_run_that_ended(store, invoke, ending, when):
    async def work(run):
        if when == "as it ends":
            await request_cancel(store, "t")
        if ending:
            raise ending("Over.")

    with suppress(ValueError, Cancelled):
        await invoke(work)
    if when == "afterwards":
        await request_cancel(store, "t")

    assert (await invoke(lambda run: ask(run, "q", "Well?"))).status == "waiting"
    assert (await invoke(idle)).status == "completed"


@pytest.mark.contract("K97")
@pytest.mark.parametrize("state", ["waiting", "killed", "queued", "queued after completing"])
async def test_a_cancel_request_holds_once_for_a_run_that_has_more_to_do(store, invoke, state):
    if state == "waiting":
        await invoke(lambda run: ask(run, "q", "Well?"))
    elif state == "killed":
        with pytest.raises(Crash):
            await invoke(idle, store=CrashingStore(store, at=2))
    else:
        with suppress(TypeError):
            await invoke(None if state == "queued" else idle)
        await Control.queue(store, "t")
    await request_cancel(store, "t")

    with pytest.raises(Cancelled):
        await invoke(spend)

    left = "completed" if state == "queued after completing" else "cancelled"
    assert (await get_execution(store, "t")).status == left
    assert (await invoke(spend)).usage.tokens == 6


@pytest.mark.contract("K98")
@pytest.mark.parametrize("place", ["root", "child"])
async def test_a_reservation_lost_in_a_crash_is_stored_and_named_by_the_error(store, invoke, place):
    async def die(run):
        run.meter.charge(Usage(tokens=1))
        with run.meter.reserve(Usage(tokens=7)):
            await run.flush()

    budget = Budget(tokens=10)
    work = die if place == "root" else below(die, budget)
    with pytest.raises(Crash):
        dying = CrashingStore(store, at=2, when="after")
        await invoke(work, store=dying, budget=budget if place == "root" else None)
    assert (await get_execution(store, "t")).reserved == Usage(tokens=7)

    for _ in range(2):
        with pytest.raises(BudgetExceeded, match="Of that, 7 was forfeited"):
            await invoke(below(spend))
        found = await get_execution(store, "t")
        assert (found.usage.tokens, found.forfeited, found.reserved) == (
            8,
            Usage(tokens=7),
            Usage(),
        )


@pytest.mark.contract("K98")
async def test_a_reservation_forfeited_on_purpose_is_stored_too(store, invoke):
    async def drop(run):
        with run.meter.reserve(Usage(tokens=7)) as held:
            held.charge(Usage(tokens=2))
            held.forfeit()

    await invoke(drop)

    assert (await get_execution(store, "t")).forfeited == Usage(tokens=5)


@tool(effect="destructive")
async def refund() -> str:
    """Refund."""
    return "Refunded."


def support(*script, name="support"):
    return Agent(name, ScriptedModel(*script), tools=[refund])


@pytest.mark.contract("K99")
@pytest.mark.parametrize("status", ["completed", "waiting"])
@pytest.mark.parametrize(
    ("name", "input", "options", "error"),
    [
        ("support", "Other.", {"budget": Budget()}, IdempotencyConflict),
        ("renamed", "Go.", {}, IdempotencyConflict),
        ("support", "Go.", {"if_exists": "fail"}, Conflict),
        ("support", "Go.", {"budget": Budget(turns=0)}, BudgetExceeded),
    ],
)
async def test_a_refused_rerun_of_an_agent_changes_nothing(
    store, status, name, input, options, error
):
    model = (
        ScriptedModel("Done.") if status == "completed" else ScriptedModel().queue_call("refund")
    )
    agent, budget = Agent("support", model, tools=[refund]), Budget(turns=5)
    await agent.run("Go.", store=store, id="t", budget=budget, metadata={"n": 1})
    items = await Inbox(store).items()

    with pytest.raises(error):
        await support(name=name).run(input, store=store, id="t", metadata={"n": 2}, **options)

    assert await standing(store) == (status, "support", budget)
    assert await Inbox(store).items() == items
    assert [each.metadata for each in (await History.read(store, "t")).invocations()] == [{"n": 1}]
    assert (await replay(store, "t", partial(support().run, "Go."))).outcome.status == status


@pytest.mark.contract("K99")
async def test_a_changed_workflow_leaves_the_run_completed(store):
    async def double(n: int) -> int:
        return n * 2

    await Workflow("w", double).run(2, store=store, id="t")

    with pytest.raises(InvalidPayload):
        await Workflow("other", double).run(2, store=store, id="t")

    assert await standing(store) == ("completed", "w", Budget())


@pytest.mark.contract("K99")
async def test_a_missing_grant_in_a_task_group_leaves_the_run_and_its_childs_limit():
    world = World()

    async def grouped(run):
        async with asyncio.TaskGroup() as group:
            group.create_task(below(world.charge, Budget(tokens=99))(run))

    await world.run(below(world.charge, Budget(tokens=1)))
    with pytest.raises(CapabilityDenied):
        await world.run(grouped, grant=[])

    assert await standing(world.store) == ("completed", "run", Budget())
    with pytest.raises(BudgetExceeded, match="tokens is 1,"):
        await world.run(below(spend))


@pytest.mark.contract("K99")
@pytest.mark.parametrize("did", ["write", "write under a store-wide key", "spend", "break"])
async def test_a_rerun_that_did_something_or_broke_has_failed(did):
    world = World()

    async def work(run):
        if did == "break":
            raise ValueError
        scope = "execution" if did == "write" else "store"
        await (spend(run) if did == "spend" else world.charge(run, key="new", scope=scope))
        raise InvalidInput("No.")

    await world.run()
    with pytest.raises(ValueError):
        await world.run(work)

    assert (await get_execution(world.store, "t")).status == "failed"


@pytest.mark.contract("K99")
async def test_a_refused_rerun_of_a_waiting_run_does_not_use_up_a_cancel_request(store, invoke):
    async def wait(run):
        raise Waiting(())

    async def refuse(run):
        await request_cancel(store, "t")
        raise InvalidInput("No.")

    await invoke(wait)
    with pytest.raises(InvalidInput):
        await invoke(refuse)

    with pytest.raises(Cancelled):
        await invoke(idle)

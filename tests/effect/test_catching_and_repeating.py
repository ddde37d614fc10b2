"""Programs that catch `Waiting` by accident, and tools that act before they wait."""

import asyncio
from contextlib import suppress
from functools import partial

import pytest

from runweave import Agent, Inbox, MemoryStore, Run, ToolContext, execute, tool
from runweave.effect import ask, sleep, wait_for
from runweave.model import ToolCall
from runweave.testkit import ScriptedModel
from runweave.workflow import Workflow

paid = []


@pytest.fixture(autouse=True)
def nothing_is_paid():
    paid.clear()


@tool(effect="destructive")
async def approved() -> None:
    """Pay."""
    paid.append(1)


@tool(effect="non_idempotent_write")
async def doubtful() -> None:
    """Pay."""
    paid.append(1)
    raise ConnectionError


@tool(effect="non_idempotent_write")
async def asking(context: ToolContext) -> None:
    """Pay."""
    await context.step("pay", lambda: paid.append(1))
    await context.ask("A receipt?")


@tool(effect="non_idempotent_write")
async def sleeping(context: ToolContext) -> None:
    """Pay."""
    await context.step("pay", lambda: paid.append(1))
    await sleep(context.run, "cool-off", 3600)


def respond(request):
    return ToolCall.of("1", "asking", {}) if request.messages[-1].role == "user" else "Paid."


def agent(run):
    return Agent("clerk", ScriptedModel(respond=respond), tools=[asking]).run("Pay", run=run)


async def gathered(run):
    [result] = await asyncio.gather(asking.run(run=run), return_exceptions=True)
    if isinstance(result, Exception):
        raise RuntimeError("The batch failed.")


async def in_a_group(run):
    async with asyncio.TaskGroup() as group:
        group.create_task(approved.run(run=run))


def retrying(call):
    async def work(run):
        for _ in range(3):
            try:
                return await call(run)
            except Exception:
                continue

    store, grant = MemoryStore(), [approved, doubtful, asking, sleeping]
    return Inbox(store), lambda: execute(work, grant=grant, store=store, id="r")


@pytest.mark.contract("K180")
@pytest.mark.parametrize(
    "call",
    [
        lambda run: approved.run(run=run),
        lambda run: asking.run(run=run),
        lambda run: asyncio.wait_for(asking.run(run=run), 60),
        agent,
        gathered,
        in_a_group,
    ],
)
async def test_a_catch_all_retry_pays_once_in_whatever_order_it_is_answered(call, caplog):
    inbox, resume = retrying(call)
    items = (await resume()).inbox
    assert "'r' completed, but" in caplog.text and items[0].id in caplog.text

    for item in reversed(items):
        await inbox.answer(item.id, "yes")
        caplog.clear()
        await resume()
    assert (paid, caplog.text) == ([1], "")


@pytest.mark.contract("K180")
async def test_equal_writes_that_run_beside_each_other_are_no_retries():
    async def work(run):
        one_at_a_time = asyncio.Lock()

        async def pay():
            async with one_at_a_time:
                await asking.run(run=run)

        await asyncio.gather(pay(), pay(), return_exceptions=True)

    outcome = await execute(work, grant=[asking], store=MemoryStore())
    assert (paid, len(outcome.inbox)) == ([1, 1], 2)


@pytest.mark.contract("K180")
async def test_a_swallowed_doubt_is_not_paid_again_and_is_logged(caplog):
    _, resume = retrying(lambda run: doubtful.run(run=run))
    [doubt] = (await resume()).inbox
    assert paid == [1] and doubt.id in caplog.text


@pytest.mark.contract("K180")
async def test_a_run_that_swallows_the_sleep_of_its_tool_still_waits():
    _, resume = retrying(lambda run: sleeping.run(run=run))
    assert ((await resume()).status, paid) == ("waiting", [1])


async def pays_then_asks(context: ToolContext) -> None:
    """Pay."""
    paid.append(1)
    await context.ask("A receipt?")


async def pays_then_sleeps(context: ToolContext) -> None:
    """Pay."""
    paid.append(1)
    await sleep(context.run, "cool-off", 3600)


async def pays_in_a_loop(context: ToolContext) -> None:
    """Pay."""
    for name in ("a", "b"):
        await wait_for(context.run, name)
        paid.append(1)


async def pays_in_a_helper(context: ToolContext) -> None:
    """Pay."""
    await pays_then_asks(context)


async def asks_then_pays(context: ToolContext) -> None:
    """Pay."""
    question = f"Pay {len(paid)}?".strip()
    if (await context.ask(question)).approved:
        paid.append(1)


@pytest.mark.contract("K181")
@pytest.mark.parametrize(
    ("function", "effect", "warns"),
    [
        (pays_then_asks, "non_idempotent_write", True),
        (pays_then_sleeps, "unknown", True),
        (pays_in_a_loop, "unknown", True),
        (pays_in_a_helper, "unknown", True),
        (pays_then_asks, "idempotent_write", False),
        (pays_then_asks, "read_only", False),
        (asks_then_pays, "non_idempotent_write", False),
        (asking.function, "non_idempotent_write", False),
    ],
)
async def test_a_write_that_waits_names_what_it_will_repeat(function, effect, warns, caplog):
    pay = tool(function, effect=effect)
    outcome = await execute(lambda run: pay.run(run=run), grant=[pay], store=MemoryStore())
    assert outcome.status == "waiting"
    assert ["REPEAT paid.append()." in said for said in caplog.messages] == [True] * warns


@pytest.mark.contract("K181")
async def test_so_does_a_workflows_step(caplog):
    async def pay(amount: int, run: Run) -> None:
        paid.append(amount)
        await ask(run, "receipt", "A receipt?")

    assert (await Workflow("w", pay).run(1, store=MemoryStore())).status == "waiting"
    assert "REPEAT paid.append()." in caplog.text


@tool(effect="non_idempotent_write")
async def paying(context: ToolContext, amount: int = 1) -> None:
    """Pay."""
    await context.step("pay", lambda: paid.append(1))
    await context.ask("A receipt?")


def directly(amount=1, **label):
    return lambda run: paying.run({"amount": amount}, run=run, **label)


def in_child(*name):
    async def call(run):
        async with run.child(*name, grant=run.grant) as child:
            await directly()(child)

    return call


def as_agent(id):
    clerk = Agent("clerk", ScriptedModel(respond=respond), tools=[asking])
    return lambda run: clerk.run("Pay", run=run, id=id)


@pytest.mark.contract("K180")
@pytest.mark.parametrize(
    ("first", "second", "is_held"),
    [
        (in_child(), in_child(), True),
        (in_child("a"), in_child("a"), True),
        (in_child("try-1"), in_child("try-2"), True),
        (directly(name="a"), directly(name="a"), True),
        (directly(key="a"), directly(key="a"), True),
        (as_agent("a"), as_agent("a"), True),
        (in_child("first"), in_child("second"), False),
        (in_child("v1"), in_child("v2"), False),
        (in_child("3fa9c2e01b7d"), in_child("3fa9c2e01b8d"), False),
        (directly(), in_child("again"), False),
        (directly(), in_child(), False),
        (directly(1), directly(2), False),
        (directly(name="a-1"), directly(name="a-2"), False),
        (directly(key="a-1"), directly(key="a-2"), False),
        (as_agent("a-1"), as_agent("a-2"), False),
    ],
)
async def test_a_retry_is_held_back_only_if_it_is_plainly_the_same_call(first, second, is_held):
    async def work(run):
        for call in (first, second):
            with suppress(Exception):
                await call(run)

    outcome = await execute(work, store=MemoryStore(), id="job", grant=[paying, asking])

    assert len(paid) == len(outcome.inbox) == (1 if is_held else 2)


def asked_to(prompt, pay, name="clerk", **options):
    def reply(request):
        return ToolCall.of("1", pay.name, {}) if request.messages[-1].role == "user" else "Paid."

    clerk = Agent(name, ScriptedModel(respond=reply), tools=[pay])
    return lambda run: clerk.run(prompt, run=run, **options)


@pytest.mark.contract("K182")
@pytest.mark.parametrize("pay", [doubtful, asking, approved])
@pytest.mark.parametrize("tries", ["reworded", "another agent", "then itself", "itself first"])
async def test_a_write_that_waits_is_not_made_again_through_an_agent(pay, tries):
    by_agent, itself = asked_to("Pay", pay), lambda run: pay.run(run=run)
    calls = {
        "reworded": [by_agent, asked_to("Pay, attempt 2", pay)],
        "another agent": [by_agent, asked_to("Pay", pay, "deputy")],
        "then itself": [by_agent, itself],
        "itself first": [itself, by_agent],
    }[tries]

    async def work(run):
        for call in calls:
            with suppress(Exception):
                return await call(run)

    store = MemoryStore()
    resume = partial(execute, work, store=store, id="job", grant=[pay])
    for item in reversed((await resume()).inbox):
        if item.kind == "in_doubt":
            await Inbox(store).resolve(item.id, "completed")
        else:
            await Inbox(store).answer(item.id, "yes")
        await resume()
    assert paid == [1]


@pytest.mark.contract("K182")
async def test_agents_with_ids_of_their_own_or_side_by_side_make_equal_writes():
    async def work(run):
        for id in "ab":
            with suppress(Exception):
                await asked_to("Pay", asking, id=id)(run)

    async def together(run):
        calls = (asked_to(prompt, asking)(run) for prompt in "ab")
        await asyncio.gather(*calls, return_exceptions=True)

    for program in (work, together):
        await execute(program, store=MemoryStore(), grant=[asking])
    assert paid == [1] * 4

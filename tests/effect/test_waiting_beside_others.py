"""A task that waits for a person does not cut off the calls of the other tasks."""

import asyncio

import anyio
import pytest

from runweave import MemoryStore, ToolContext, tool
from runweave.store_sqlite import SqliteStore
from tests.effect.bank import Bank, turns

pytestmark = pytest.mark.contract("K115")
FOREVER = 600


@pytest.fixture(params=["memory", "sqlite"])
async def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
    else:
        async with SqliteStore(tmp_path / "runs.db") as opened:
            yield opened


async def in_task_group(*jobs):
    async with asyncio.TaskGroup() as group:
        for job in jobs:
            group.create_task(job)


async def approve_all(bank):
    for item in await bank.inbox.items():
        assert item.kind != "in_doubt"
        await bank.inbox.answer(item.id, "yes")


def slow_bank(store=None):
    """Give a bank whose payments end only once someone has been asked something."""
    bank = Bank(store)
    asked = []

    @bank.granted
    @tool(effect="non_idempotent_write", approval=lambda args: args["to"].startswith("big"))
    async def pay(to: str, context: ToolContext) -> str:
        """Pay someone."""
        if to.startswith("ask"):
            await context.ask("Sure?")
        while not asked:
            asked.extend(await bank.inbox.items())
            await turns()
        await turns()
        bank.paid.append(to)
        return to

    bank.pay = pay
    return bank


@pytest.mark.parametrize("together", [asyncio.gather, in_task_group])
@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.parametrize("waits", ["big", "ask"])
@pytest.mark.parametrize("through", ["tool", "agent", "workflow"])
async def test_a_payroll_that_needs_a_person_leaves_no_payment_in_doubt(
    together, width, waits, through, store
):
    bank = slow_bank(store)
    payees = ["a", f"{waits}-b", "c", f"{waits}-d", "e"]
    worker = None if through == "tool" else getattr(bank, through)()

    async def work(run):
        limit = asyncio.Semaphore(width)

        async def one(to):
            async with limit:
                await (worker.run(to, run=run) if worker else bank.send(run, to))

        await together(*map(one, payees))

    for _ in range(3):
        outcome = await bank.run(work, patience=2)
        await approve_all(bank)

    assert (outcome.status, sorted(bank.paid)) == ("completed", sorted(payees))


async def test_a_task_that_never_stops_paying_does_not_keep_the_run_from_waiting():
    bank = slow_bank()

    async def work(run):
        async def endless():
            while True:
                await bank.send(run, "a")

        await in_task_group(endless(), bank.send(run, "big"))

    assert [item.kind for item in (await bank.run(work, patience=FOREVER)).inbox] == ["approval"]


async def test_a_call_that_outlasts_the_patience_is_left_in_doubt(bank):
    entered, approved = asyncio.Event(), bank.tool("wire", approval=True)

    @bank.granted
    @tool(effect="non_idempotent_write")
    async def stuck() -> None:
        """Never end."""
        entered.set()
        await anyio.sleep_forever()

    async def work(run):
        async def later():
            await entered.wait()
            await bank.send(run, "a", by=approved)

        await asyncio.gather(stuck.run(run=run), later())

    assert {item.kind for item in (await bank.run(work)).inbox} == {"approval", "in_doubt"}

"""One task meets an error that a resume gets past, while another task is writing."""

import asyncio

import pytest

from runweave import Agent, Budget, Inbox, MemoryStore, Run, execute, tool
from runweave.core import BudgetExceeded
from runweave.testkit import ScriptedModel
from runweave.tool import ToolError
from runweave.workflow import StepFailed, Workflow, parallel, step


class Office:
    def __init__(self):
        self.sent, writing = [], asyncio.Event()
        self.writing = writing

        @tool(effect="non_idempotent_write")
        async def mail() -> None:
            """Mail."""
            writing.set()
            for _ in range(500):  # longer than an error takes to end a run
                await asyncio.sleep(0)
            self.sent.append(1)

        @tool(effect="read_only")
        async def busy() -> None:
            """Look something up."""
            raise ToolError("Too many requests.", retry="safe")

        self.mail, self.busy = mail, busy

    async def write(self, _: int, run: Run) -> None:
        await self.mail.run(run=run)

    async def be_refused(self, _: int, run: Run) -> None:
        await self.writing.wait()
        await self.busy.run(run=run)

    async def overspend(self, _: int, run: Run) -> None:
        await self.writing.wait()
        await Agent("a", ScriptedModel().queue_text("Hi.")).run("?", run=run)


async def gathered(run, *branches):
    await asyncio.gather(*(branch(0, run) for branch in branches))


async def grouped(run, *branches):
    async with asyncio.TaskGroup() as group:
        for branch in branches:
            group.create_task(branch(0, run))


@pytest.mark.contract("K183")
@pytest.mark.parametrize("together", [gathered, grouped])
@pytest.mark.parametrize("failure", ["be_refused", "overspend"])
async def test_the_write_ends_and_is_not_in_doubt(together, failure):
    office, store = Office(), MemoryStore()
    with pytest.raises((ToolError, BudgetExceeded, ExceptionGroup)):
        await execute(
            lambda run: together(run, office.write, getattr(office, failure)),
            grant=[office.mail, office.busy],
            budget=Budget(turns=0),
            store=store,
        )
    assert (office.sent, await Inbox(store).items()) == ([1], [])


@pytest.mark.contract("K183")
@pytest.mark.parametrize("failure", ["be_refused", "overspend"])
async def test_so_does_a_workflows_other_branch(failure):
    office, store = Office(), MemoryStore()
    branches = (
        step(office.write, grant=[office.mail]),
        step(getattr(office, failure), grant=[office.busy]),
    )
    with pytest.raises((StepFailed, BudgetExceeded)):
        await Workflow("w", parallel("both", *branches)).run(0, budget=Budget(turns=0), store=store)
    in_doubt = [item.subject for item in await Inbox(store).items()]
    assert (office.sent, in_doubt) == ([1], [f"both/{failure}"])

"""What an operator is told when filtering, retrying, checking and reading a worker's log."""

import asyncio
from functools import partial

import pytest
from pydantic import BaseModel, SecretStr

from runweave import Agent, Budget, MemoryStore, Run, execute, ops, tool
from runweave.core import InvalidInput, LeaseLost, set_account
from runweave.effect import check_resume, wait_for
from runweave.service import Retries, Service
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel
from runweave.workflow import Workflow
from tests.cli.desk import Desk
from tests.cli.driver import cli

__all__ = ["cli"]


class Login(BaseModel):
    name: str
    password: SecretStr


async def greet(input) -> str:
    return "Hello"


@pytest.mark.contract("O108", "W25")
async def test_a_workflow_shows_its_input_but_no_secret_nor_a_long_one():
    async def shown(input):
        await Workflow("w", greet).run(input, store=(store := MemoryStore()), id="a/b")
        return (await ops.RunRecord.read(store, "a/b")).input

    assert await shown({"order": 7}) == {"order": 7}
    login = await shown(Login(name="ann", password="hunter2"))
    assert login["name"] == "ann" and "hunter2" not in str(login)
    assert await shown("x" * 70_000) is None


@pytest.mark.contract("O117")
async def test_a_run_waits_for_its_account_and_is_not_retried_once_it_has_completed():
    await set_account(store := MemoryStore(), "tiny", Budget(tokens=1))
    agent = Agent("support", ScriptedModel().queue_text("Hello"))
    async with asyncio.timeout(30), Service(store, [agent], poll=0.01) as service:
        handle = await service.start(agent, "Hi there, all of you", id="r", account="tiny")
        await handle.idle()
        record = await ops.RunRecord.read(store, "r")
        assert [span.status for _, span in record.root.walk()] == ["waiting", "waiting"]
        assert "'tiny' cannot cover" in record.standing and "runweave account" in record.standing

        await set_account(store, "tiny", Budget(tokens=100_000))
        await ops.retry_run(store, "r")
        assert (await handle.result(wait_for_people=True)).output == "Hello"
        with pytest.raises(InvalidInput, match="has completed"):
            await ops.retry_run(store, "r")


@pytest.mark.contract("O117")
def test_an_unknown_account_is_named_and_an_item_has_what_led_up_to_it(cli):
    async def fill():
        async with SqliteStore("s.db") as store:
            await set_account(store, "acme", Budget(tokens=1))
            await Desk().ticket(store)
            return (await ops.list_inbox(store)).items[0].id

    id = asyncio.run(fill())
    for command in ("runs", "inbox", "decisions"):
        typo = cli(command, "--account", "acne", "--store", "s.db")
        assert typo.code == 1 and "no account 'acne'" in typo.err and "mean 'acme'?" in typo.err
        assert cli(command, "--account", "acme", "--store", "s.db").code == 0
    said = cli("inbox", id, "--store", "s.db").out
    assert "Was asked: Please refund order 7\nThe agent said: It arrived broken" in said
    assert "Already done: lookup" in said


async def test_a_check_names_no_item_that_only_its_copy_has():
    @tool(effect="non_idempotent_write")
    async def charge(amount: int) -> None:
        """Charge."""

    def program(amount):
        async def main(run: Run) -> None:
            await charge.run({"amount": amount}, run=run)
            await wait_for(run, "delivered")

        return partial(execute, main, grant=[charge])

    await program(20)(store=(store := MemoryStore()), id="order")
    checked = await check_resume(store, "order", program(25))
    assert checked.verdict == "breaks" and checked.reason.startswith("A person would be asked")
    assert "order:" not in checked.reason


async def test_a_worker_that_lost_its_lease_promises_no_retry(caplog):
    errors = [LeaseLost("Taken.")]

    async def main(run: Run) -> None:
        if errors:
            raise errors.pop()

    service = Service(MemoryStore(), [main], poll=0.01, retries=Retries(pause=0.01))
    async with asyncio.timeout(30), service:
        await (await service.start(main)).result()
    assert "lost its lease" in caplog.text and "to be retried" not in caplog.text

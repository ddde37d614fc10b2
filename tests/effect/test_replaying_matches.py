"""Fork, replay and verify, on runs with replayed failures, steps of tools and late writes."""

import asyncio
from functools import partial

import pytest

from runweave import ToolError, execute
from runweave.core import verify_store
from runweave.effect import Diverged, fork, list_effects, replay
from tests.effect.bank import closing, overtaken, refusal


async def replayed(bank, work, id="t"):
    """Give the output of a replay, having checked that it tried nothing and the store is sound."""
    before = list(bank.tried)
    result = await replay(bank.store, id, partial(execute, work, grant=bank.grant))
    found = await verify_store(bank.store)
    assert (bank.tried, list(found.damage), found.unchecked) == (before, [], 0)
    return result.outcome.output


@pytest.fixture
async def fell_back(bank):
    bank.faults["a"], wire = [refusal()], bank.tool("wire")

    async def work(run):
        try:
            receipt = await bank.send(run, "a")
        except ToolError:
            receipt = await bank.send(run, "fallback", by=wire)
        return [receipt, await bank.send(run, "b", name="last")]

    await bank.stop_after(work)
    await bank.run(work)
    return work


@pytest.mark.contract("K88", "K112")
async def test_a_replay_meets_the_failure_and_takes_the_fallback(bank, fell_back):
    assert await replayed(bank, fell_back) == ["fallback#1", "b#2"]


@pytest.mark.contract("K89", "K112")
async def test_a_replay_that_no_longer_falls_back_has_diverged(bank, fell_back):
    with pytest.raises(Diverged):
        await replayed(bank, lambda run: bank.send(run, "a"))


@pytest.mark.contract("K90", "K112")
@pytest.mark.parametrize(
    ("at", "tried"), [("pay", ["a", "b"]), ("wire", ["fallback", "b"]), ("last", ["b"])]
)
async def test_a_fork_keeps_the_failures_before_its_point(bank, fell_back, at, tried):
    bank.tried.clear()
    await fork(bank.store, "t", at=at, to="copy")

    outcome = await bank.run(fell_back, id="copy")

    assert bank.tried == tried
    assert await replayed(bank, fell_back, "copy") == outcome.output


@pytest.fixture
async def stepped(bank):
    async def body(context):
        await context.step("bill", lambda: bank.tried.append("bill"))
        name = (await context.ask("Whom to tell?")).text
        await context.step("tell", lambda: bank.tried.append(name))
        return name

    work, _ = closing(bank, body)
    await bank.inbox.answer((await bank.run(work)).inbox[0].id, "sales")
    await bank.run(work)
    return work


@pytest.mark.contract("K88", "K115")
async def test_a_replay_does_no_step_of_a_tool(bank, stepped):
    assert (await replayed(bank, stepped), bank.tried) == ("sales", ["bill", "sales"])


@pytest.mark.contract("K90", "K115")
async def test_a_fork_between_two_steps_has_the_first_and_names_the_second(bank, stepped):
    copy = await fork(bank.store, "t", at="step-tell", to="copy")
    [item] = (await bank.run(stepped, id="copy")).inbox
    assert (item.kind, item.address) == ("in_doubt", "copy/close")  # it was in flight

    await bank.inbox.resolve(item.id, "not_executed")

    assert (await bank.run(stepped, id="copy")).output == "sales"
    assert bank.tried == ["bill", "sales", "sales"]
    assert [record.path for record in copy.undone] == ["close/step-tell"]
    assert not (await verify_store(bank.store)).damage


@pytest.mark.contract("K88", "K90", "K118")
async def test_the_report_of_a_late_write_stays_with_the_original():
    bank, wire = await overtaken()

    async def work(run):
        return [await wire(run), await bank.send(run, "b")]

    [report] = (await bank.run(work)).inbox
    await fork(bank.store, "t", at="pay", to="copy")
    copy = await bank.run(work, id="copy")

    assert (copy.output, list(copy.inbox)) == (["by hand", "b#3"], [])
    assert await bank.inbox.items() == [report]
    assert await replayed(bank, work) == ["by hand", "b#2"]


@pytest.mark.contract("K88", "K106")
async def test_a_replay_finds_gathered_calls_in_another_order(bank):
    def work(payees):
        return lambda run: asyncio.gather(*(bank.send(run, to) for to in payees))

    await bank.run(work("abc"))

    assert await replayed(bank, work("cab")) == ["c#3", "a#1", "b#2"]


@pytest.mark.contract("K90", "K110")
@pytest.mark.parametrize("choice", ["same", "new"])
async def test_a_fork_keeps_the_answer_about_a_changed_call(bank, choice):
    async def changed(run):
        return [await bank.send(run, to, amount=2) for to in "ab"]

    await bank.stop_after(lambda run: bank.send(run, "a"))
    await bank.inbox.answer((await bank.conflict(changed)).id, choice)
    receipt, _ = (await bank.run(changed)).output
    bank.tried.clear()
    last = (await list_effects(bank.store, "t"))[-1]
    await fork(bank.store, "t", at=last.path, to="copy")

    assert ((await bank.run(changed, id="copy")).output[0], bank.tried) == (receipt, ["b"])

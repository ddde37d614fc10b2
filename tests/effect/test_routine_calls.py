"""A first attempt that needs no preparing skips some steps, and must come to the same."""

from contextlib import suppress
from dataclasses import asdict

from runweave import Agent, MemoryStore, Run, ToolError, tool
from runweave.effect._ledger.state import read_ledger, read_records
from runweave.effect._matching.invocation import Invocation
from runweave.effect._perform.driver import _Driver
from runweave.model import ToolCall
from runweave.testkit import ManualClock, ScriptedModel, sequential_ids


@tool(effect="non_idempotent_write")
async def pay(amount: int) -> dict[str, int]:
    """Pay."""
    if amount < 0:
        raise ToolError("No.")
    return {"paid": amount}


async def work(store):
    clock = ManualClock()
    calls = [ToolCall(f"c{n}", "pay", f'{{"amount": {n}}}') for n in (1, 2)]
    agent = Agent("payer", ScriptedModel(*calls, "Done."), tools=[pay])
    async with Run(id="r", store=store, grant=[pay], clock=clock, ids=sequential_ids()) as run:
        await pay.run({"amount": 3}, run=run)
        await pay.run({"amount": 3}, run=run)
        await agent.run("Pay.", run=run)
        await pay.run({"amount": 4}, run=run, name="fourth")
        await pay.run({"amount": 4}, run=run, name="fourth")
        with suppress(ToolError):
            await pay.run({"amount": -1}, run=run)
        await pay.run({"amount": 5}, run=run)
        return (await Invocation.of(run)).ledger


async def test_the_short_way_stores_what_the_long_way_does(monkeypatch):
    answers, is_routine = [], _Driver._is_routine

    def watched(driver):
        answers.append(is_routine(driver))
        return answers[-1]

    monkeypatch.setattr(_Driver, "_is_routine", watched)
    await work(short := MemoryStore())
    monkeypatch.setattr(_Driver, "_is_routine", lambda driver: False)
    await work(long := MemoryStore())

    assert answers == [True] * 8 + [False, True, False]
    assert await read_records(short, "r") == await read_records(long, "r")


async def test_calls_that_are_described_late_are_those_of_a_resume():
    live = await work(store := MemoryStore())
    stored = await read_ledger(store, "r")

    def described(ledger):
        return [(key, asdict(call)) for key, call in ledger.calls.items()]

    assert described(live) == described(stored)
    assert all(live.calls.of(record).ended is not None for record in live.effects)

import httpx
import pytest

from runweave import Agent, Budget, BudgetExceeded, DeadlineExceeded, Usage
from runweave.core import InvalidInput, get_execution
from runweave.testkit import Exchange, HttpReply, RunScenario


@pytest.mark.contract("E43")
async def test_a_scenario_is_isolated_and_gives_the_same_events_every_time():
    async def events():
        scenario = RunScenario(budget=Budget(tokens=1))
        async with scenario.run as run:
            assert len(run.grant) == 0
            with pytest.raises(BudgetExceeded):
                run.meter.charge(Usage(tokens=2))
        return scenario.events

    started, completed = first = await events()
    assert (completed.type, completed.cause) == ("run.completed", started)
    assert first == await events()


@pytest.mark.runweave(timeout=60)
async def test_the_fixtures_work_together(scripted_model, run, store, clock):
    scripted_model.queue_text("Hello.")
    with pytest.raises(DeadlineExceeded):
        async with run:
            assert (await Agent("a", scripted_model).run("Hi", run=run)).output == "Hello."
            clock.advance(60)
    assert (await get_execution(store, "test")).usage.turns == 1


def test_the_clock_never_advances_backwards(clock):
    with pytest.raises(InvalidInput, match="use `jump`"):
        clock.advance(-1)


def test_the_cassette_fixture_serves(cassette):
    served = cassette(Exchange("/ping", HttpReply.json("pong"), method="GET"))
    assert httpx.get(f"{served.url}ping", trust_env=False).json() == "pong"


async def test_the_sweep_fixture_sweeps(crash_sweep):
    async def main(run):
        return "same"

    assert (await crash_sweep(main)).completed == 4

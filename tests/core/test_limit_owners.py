"""A refusal says whose limit it was, however alike the limits are."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from runweave import Budget, BudgetExceeded, MemoryStore, Run, RunweaveError, Usage
from runweave.context import Consume, Context, Runtime, create_reactor, produce
from runweave.core import Meter
from runweave.testkit import ManualClock
from runweave.workflow import RaceFailed, Workflow, race, step

pytestmark = pytest.mark.contract("K102")
TEN = Budget(tokens=10)


def refusal(meter, tokens):
    with pytest.raises(BudgetExceeded) as raised:
        meter.charge(Usage(tokens=tokens))
    return RunweaveError.from_json(json.loads(json.dumps(raised.value.to_json())))


async def test_equal_limits_are_told_apart_even_after_json():
    async with Run(id="job", budget=TEN) as root, root.child("part", budget=TEN) as child:
        own = refusal(child.meter, 11)
        root.meter.charge(Usage(tokens=6))
        above = refusal(child.meter, 5)

    assert (own.owner, own.is_reservation, above.owner) == ("job/part", False, "job")
    assert "the run 'job/part'" in str(own)
    assert "the run 'job'" in str(above)
    assert [run.meter.imposes(own) for run in (root, child)] == [False, True]
    assert [run.meter.imposes(above) for run in (root, child)] == [True, True]


async def test_the_limit_of_an_unrelated_meter_is_never_taken_for_ones_own():
    async with Run(id="job", budget=TEN) as run, Run(id="job", budget=TEN) as twin:
        assert not run.meter.imposes(refusal(twin.meter, 11))
    lone = Meter(TEN)
    error = refusal(lone, 11)
    assert (error.owner, lone.imposes(error), Meter(TEN).imposes(error)) == (None, True, False)


async def test_a_generated_id_stays_out_of_the_message():
    async with Run(name="import", budget=TEN) as run:
        error = refusal(run.meter, 11)
    assert (error.owner, "the run 'import'" in str(error)) == (run.address, True)


async def test_a_reservation_owns_its_refusal_after_it_has_closed():
    async with Run(id="job", budget=TEN) as run:
        with run.meter.reserve(Usage(tokens=10), name="draft") as funds:
            error = refusal(funds, 11)
    assert (error.owner, error.is_reservation) == ("job/draft", True)
    assert "the reservation for 'job/draft'" in str(error)
    assert (funds.imposes(error), run.meter.imposes(error)) == (True, False)


async def test_a_duration_limit_names_its_owner():
    clock, minute = ManualClock(), Budget(duration=60)

    async def overstay(root):
        async with root.child("slow", budget=minute):
            clock.advance(60)
            await asyncio.Event().wait()

    async with Run(id="job", clock=clock) as root:
        with pytest.raises(BudgetExceeded) as raised:
            await overstay(root)
    assert (raised.value.owner, root.meter.imposes(raised.value)) == ("job/slow", False)


async def test_a_branch_that_spends_its_own_limit_fails_though_the_roots_is_equal():
    async def greedy(_: int, run: Run) -> int:
        async with run.child("own", budget=TEN) as child:
            child.meter.charge(Usage(tokens=11))
        return 0

    branches = [step(greedy, id=id, reserve=Usage(tokens=5)) for id in "ab"]
    workflow = Workflow("w", race("pick", *branches))
    with pytest.raises(RaceFailed, match="pick/a/own"):
        await workflow.run(1, store=MemoryStore(), id="job", budget=TEN)


class Note(BaseModel):
    pass


class Summary(BaseModel):
    pass


@produce(Summary)
async def summarise(call):
    call.run.meter.charge(Usage(tokens=5))
    return Summary()


def runtime():
    context = Context()
    context.create(Note())
    return Runtime(context, [create_reactor("s", consumes=[Consume(Note)], produces=[summarise])])


async def test_a_runtime_raises_its_parents_limit_and_returns_at_its_own():
    async with Run(id="job", budget=TEN) as run:
        ended = await runtime().run(run=run, budget=Budget(tokens=4))
        run.meter.charge(Usage(tokens=6))
        with pytest.raises(BudgetExceeded) as raised:
            await runtime().run(run=run, budget=TEN)
    assert (ended.status, raised.value.owner) == ("budget_exceeded", "job")

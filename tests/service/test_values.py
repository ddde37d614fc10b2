"""What becomes of a run's input on its way to a worker, and of its result on the way back."""

import gc
import weakref
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, SecretStr

from runweave import Agent, MemoryStore, Run
from runweave.core import InvalidInput
from runweave.service import Service
from runweave.testkit import ScriptedModel
from runweave.workflow import Workflow, choose, parallel, race


class Shipped(BaseModel):
    total: Decimal


class Held(BaseModel):
    total: Decimal


class Receipt(BaseModel):
    total: Decimal = Field(serialization_alias="sum")


async def ship(total: int) -> Shipped:
    return Shipped(total=total)


async def hold(total: int) -> Held:
    return Held(total=total)


async def lose(total: int) -> Shipped:
    raise OSError


async def untyped(total):
    return {"total": total}


async def receipt(total: int) -> Receipt:
    return Receipt(total=total)


async def say(total: int) -> str:
    return str(total)


def is_small(total: int) -> bool:
    return total < 5


@pytest.mark.contract("S2")
@pytest.mark.parametrize(
    "last",
    [
        ship,
        receipt,
        choose("same-fields", is_small, then=ship, otherwise=hold),
        choose("untyped", is_small, then=ship, otherwise=untyped),
        choose("typed", is_small, then=untyped, otherwise=hold),
        race("race", lose, hold),
        parallel("both", ship, hold),
        Workflow("inner", hold),
        Workflow("agent", say).then(Agent("clerk", ScriptedModel("Done.", "Done."))),
    ],
)
async def test_a_workflow_gives_what_it_gives_when_run_by_hand(last):
    flow = Workflow("fulfil", last)
    async with Service(MemoryStore(), [flow]) as service:
        served = await (await service.start(flow, 7)).result()
    assert repr(served.output) == repr((await flow.run(7)).output)


@pytest.mark.contract("S2")
async def test_a_result_keeps_its_class_in_a_union_and_a_secret_stays_masked(backend, store):
    async def decide(run: Run) -> Shipped | Held:
        return Held(total=7)

    async def reveal(run: Run) -> SecretStr:
        return SecretStr("hunter2")

    async with backend.service(decide, reveal) as service:
        handle = await service.start(decide)
        assert (await handle.result()).output == Held(total=7)
        await (await service.start(reveal)).result()
    assert (await backend.service().handle(handle.id).result()).output == {"total": "7"}
    assert "hunter2" not in await everything_in(store)


async def everything_in(store):
    return repr([await store.read(header.stream) for header in await store.headers()])


@pytest.mark.contract("S2")
async def test_an_input_that_is_left_out_is_the_functions_default():
    async def remind(run: Run, days: int | None = 3, loud: bool = False) -> int | None:
        return days

    async with Service(MemoryStore(), [remind]) as service:
        handles = [await service.start(remind, *input) for input in ((), (None,), (5,))]
        assert [(await handle.result()).output for handle in handles] == [3, None, 5]


async def two_inputs(run: Run, order: int, customer: str) -> None: ...
async def named_input(run: Run, *, order: int) -> None: ...
async def no_run() -> None: ...


@pytest.mark.contract("S10")
@pytest.mark.parametrize("function", [two_inputs, named_input, no_run])
def test_a_function_that_no_worker_could_call_is_refused_at_once(function):
    with pytest.raises(InvalidInput, match="the run and at most one input"):
        Service(MemoryStore(), [function])


async def test_a_worker_frees_an_ended_run_without_the_collector():
    executions = []

    async def program(run: Run) -> None:
        executions.append(weakref.ref(run.execution))

    gc.disable()
    try:
        async with Service(MemoryStore(), [program]) as service:
            await (await service.start(program)).result()
        assert [execution() for execution in executions] == [None]
    finally:
        gc.enable()

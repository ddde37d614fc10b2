"""Functions as people write them, as steps."""

from __future__ import annotations

from functools import partial

import pytest
from pydantic import BaseModel, Field

from runweave.core import Budget, InvalidInput, Run
from runweave.workflow import Workflow, choose, step


class Order(BaseModel):
    amount: int = Field(serialization_alias="Amount")


def scale(order: Order, factor: int) -> Order:
    return Order(amount=order.amount * factor)


class Where:
    async def __call__(self, order: Order, *, run: Run, **unused: object) -> str:
        return f"{order.amount} at {run.path}"


@pytest.mark.contract("W3")
def test_partials_and_callable_objects_keep_their_names_and_types():
    workflow = Workflow("w", partial(scale, factor=2)).then(Where())

    outcome = workflow.run_sync({"amount": 2})

    assert outcome.outputs == {"scale": {"amount": 4}, "Where": "4 at Where"}


@pytest.mark.contract("W9")
@pytest.mark.parametrize(("value", "output"), [([1], "[1]"), ([], 0)])
def test_builtins_are_predicates_and_steps(value, output):
    node = choose("any", bool, then=str, otherwise=len)

    assert Workflow("w", node).run_sync(value).output == output


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: step(scale), "nothing fills 'factor'"),
        (lambda: step(lambda: 1, id="a"), "takes no input"),
        (lambda: step([len, str]), "A list cannot be a step"),
        (lambda: step(step(len), id="a"), "a node already"),
        (lambda: step(len, reserve=Budget(tokens=1)), "must be a Usage"),
    ],
)
def test_a_faulty_step_is_refused_with_its_fault(make, told):
    with pytest.raises(InvalidInput, match=told):
        make()

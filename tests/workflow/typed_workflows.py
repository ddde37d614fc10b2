"""Checked by mypy, in test_types.py. An ignore that is not needed is an error there."""

from typing import Any, assert_type

from runweave import Agent, Run
from runweave.model import Model
from runweave.workflow import AgentReply, Workflow, choose, parallel, race, step


async def count(text: str) -> int:
    return len(text)


async def halve(number: int, run: Run) -> float:
    return number / 2


def show(number: float) -> str:
    return str(number)


def is_even(number: int) -> bool:
    return number % 2 == 0


async def types_reach_the_caller(model: Model) -> None:
    flow = Workflow("w", count)
    assert_type((await flow.then(halve).run("abc")).output, float)
    assert_type(flow.then(step(halve, id="h")).then(show).run_sync("abc").output, str)
    assert_type(flow.then(choose("c", is_even, then=halve, otherwise=halve)), Workflow[str, float])
    assert_type(flow.then(race("r", halve, step(halve, id="b"))), Workflow[str, float])
    assert_type(flow.then(parallel("p", halve, step(show))), Workflow[str, Any])
    assert_type(flow.then(Workflow("inner", halve)), Workflow[str, float])
    assert_type(flow.then(Agent("a", model, output=int)), Workflow[str, AgentReply[int]])
    flow.then(count)  # type: ignore[arg-type]
    await flow.run(7)  # type: ignore[arg-type]

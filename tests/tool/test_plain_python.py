"""Functions as people write them, with annotations that are only text."""

from __future__ import annotations

import sys
from functools import partial
from typing import TypedDict

import pytest
from pydantic import BaseModel

from runweave.core import InvalidInput, MemoryStore, Run
from runweave.tool import State, ToolContext, ToolError, tool


async def call(made, args=None, **options):
    async with Run(grant=[made], **options) as run:
        return await made.run(args, run=run)


def fetch(host: str, path: str, token: str) -> str:
    """Fetch a page."""
    return f"{host}/{path} {token}"


@pytest.mark.contract("A9", "A15")
async def test_what_a_partial_binds_is_neither_shown_to_a_model_nor_open_to_it():
    made = tool(partial(fetch, "shop", token="secret"))

    assert (made.name, made.description) == ("fetch", "Fetch a page.")
    assert list(made.input_schema["properties"]) == ["path"]
    assert (await call(made, {"path": "a"})).output == "shop/a secret"
    with pytest.raises(ToolError, match="token"):
        await call(made, {"path": "a", "token": "mine"})


@pytest.mark.contract("A9")
async def test_a_callable_object_and_a_type_of_the_enclosing_function_will_do():
    class Point(BaseModel):
        x: int

    class Mirror:
        async def __call__(self, x: int) -> int:
            """Mirror a number."""
            return -x

    @tool
    def shift(point: Point) -> Point:
        """Shift a point."""
        return Point(x=point.x + 1)

    assert tool(Mirror()).description == "Mirror a number."
    assert (await call(tool(Mirror()), {"x": 1})).output == -1
    assert (await call(shift, {"point": {"x": 1}})).output == Point(x=2)


@pytest.mark.contract("A14")
async def test_state_and_context_may_be_optional():
    @tool
    def greet(name: State[str | None] = None, context: ToolContext | None = None) -> str:
        """Greet."""
        return f"{name} {context.attempt}"

    assert greet.input_schema["properties"] == {}
    assert (await call(greet)).output == "None 1"
    assert (await call(greet, policies=["you"])).output == "you 1"


async def test_a_result_equals_its_replay_and_that_of_another_run():
    made, args = tool(fetch), {"host": "a", "path": "b", "token": "c"}
    durable = {"store": MemoryStore(), "id": "r"}

    assert await call(made, args, **durable) == await call(made, args, **durable)
    assert await call(made, args) == await call(made, args)


@pytest.mark.contract("A11")
@pytest.mark.parametrize("approval", [None, 0, "always"])
def test_only_false_switches_off_the_approval_of_a_destructive_tool(approval):
    with pytest.raises(InvalidInput, match="True, False or a function"):
        tool(fetch, effect="destructive", approval=approval)


async def test_a_key_of_none_does_not_make_all_calls_one():
    with pytest.raises(ToolError, match="its key"):
        await call(
            tool(fetch, key=lambda args: args.get("order")), {"host": "", "path": "", "token": ""}
        )


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="pydantic takes it from 3.12 on")
def test_the_typed_dict_that_pydantic_refuses_is_answered_with_the_one_it_takes():
    class Row(TypedDict):
        n: int

    def first() -> Row: ...

    with pytest.raises(InvalidInput, match="typing_extensions"):
        tool(first, description="Give a row.")

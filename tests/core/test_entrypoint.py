from datetime import date
from typing import Any

import pytest
from pydantic import BaseModel

from runweave.agent import Agent
from runweave.core import Capability, InvalidInput, Run, needs
from runweave.core.extend import Entrypoint
from runweave.testkit import ScriptedModel
from runweave.workflow import Workflow

POST = Capability("post")


class Order(BaseModel):
    due: date


@needs(POST)
async def ship(run: Run, order: Order):
    return POST in run.grant


def greeter():
    return Agent("greeter", ScriptedModel().queue_text("HI"))


async def test_agents_workflows_and_functions_are_called_alike():
    async def relay(run, text):
        return await greeter().run(text, run=run)

    async def upper(text: str) -> str:
        return text.upper()

    entries = [Entrypoint(each) for each in (greeter(), Workflow("loud", upper), relay)]

    assert [entry.name for entry in entries] == ["greeter", "loud", "relay"]
    assert [entry.input_type for entry in entries] == [str, Any, Any]
    assert [(await entry.run("hi")).output for entry in entries] == ["HI"] * 3
    async with Run() as run:
        assert await Entrypoint(greeter()).run_in(run, "hi") == "HI"


async def test_a_function_is_granted_what_it_declares_unless_told_otherwise():
    assert (await Entrypoint(ship).run(None)).output is True
    assert (await Entrypoint(ship, needs=()).run(None)).output is False


def test_input_is_validated_without_being_quoted():
    entry, order = Entrypoint(ship), Order(due=date(2030, 1, 2))

    assert entry.validate({"due": "2030-01-02"}) == entry.validate(order) == order
    with pytest.raises(InvalidInput, match=r"input\.due for 'ship'") as caught:
        entry.validate({"due": "hunter2"})
    assert "hunter2" not in str(caught.value)
    with pytest.raises(InvalidInput, match="Give an agent"):
        Entrypoint("ship")

"""Slips that must be named, and not passed over."""

import pytest

from runweave.agent import Agent, FailFast, Permit, Route
from runweave.core import InvalidInput, Run
from runweave.model import Message
from runweave.testkit import ScriptedModel
from tests.agent.shop import roles, use


@pytest.mark.contract("A59")
async def test_a_permit_among_the_policies_of_a_run_is_not_ignored():
    async def never(delegation):
        return False

    model = ScriptedModel("Hi.")
    with pytest.raises(InvalidInput, match=r"Permit .* Agent\(\.\.\., policies="):
        await Agent("a", model).run("Go", policies=[Permit(never)])
    assert model.requests == []


@pytest.mark.contract("A54")
async def test_a_route_to_a_plain_function_is_the_fault_of_the_program():
    route = Route(lambda input, run: input, name="echo", description="Echoes.")

    with pytest.raises(InvalidInput, match="must be async"):
        await Agent("a", ScriptedModel(use("echo", input="x")), tools=[route]).run("Go")


@pytest.mark.contract("A87")
async def test_a_history_that_can_be_read_only_once_is_not_lost():
    history = iter([Message.user("Hi"), Message.assistant("Hello.")])

    outcome = await Agent("a", ScriptedModel("Bye.")).run("Bye", history=history)

    assert roles(outcome.transcript) == "user assistant user assistant"


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"instructions": [1]}, "list of strings"),
        ({"tools": len}, "takes a list"),
        ({"policies": FailFast()}, "takes a list"),
        ({"policies": [FailFast]}, "Add the parentheses"),
    ],
)
def test_a_faulty_agent_is_refused_with_its_fault(options, told):
    with pytest.raises(InvalidInput, match=told):
        Agent("a", ScriptedModel(), **options)


@pytest.mark.contract("A68")
def test_the_capability_of_a_route_can_be_had_before_the_route(shop):
    route = Route(Agent("clerk", ScriptedModel()), description="Mails.", grant=[shop.email])

    assert Route.capability_of("clerk", grant=[shop.email]) == route.capability
    assert route.capability.effect == "non_idempotent_write"


@pytest.mark.contract("F12")
async def test_run_sync_below_an_open_run_names_the_async_form():
    async with Run() as run:
        with pytest.raises(InvalidInput, match="await `run`"):
            Agent("a", ScriptedModel("Hi.")).run_sync("Go", run=run)

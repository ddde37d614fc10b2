"""State by name, and instructions that are functions of it."""

import asyncio
import sqlite3
from contextlib import closing
from typing import Protocol

import pytest

from runweave import Agent, Inbox, InvalidInput, Run, State, execute, tool
from runweave.agent import Route
from runweave.testkit import ScriptedModel
from runweave.tool import Tool
from runweave.workflow import Workflow, step
from tests.agent.shop import results, use


class Directory(Protocol):
    def name(self, customer: int) -> str: ...


class Names:
    def name(self, customer):
        return f"Customer {customer}"


@tool(effect="read_only")
async def who(tenant: State[str], customer: State[str], region: State[str] = "EU") -> str:
    """Say who asks."""
    return f"{tenant} {customer} {region}"


@tool(effect="read_only")
async def greet(names: State[Directory]) -> str:
    """Greet."""
    return names.name(1)


def caller(offered):
    """An agent that calls its tool, and answers with the result."""

    def respond(request):
        found = results(request.messages)
        return found[0].text if found else use(offered.name)

    return Agent("a", ScriptedModel(respond=respond), tools=[offered])


def system(request):
    return [message.text for message in request.messages if message.role == "system"]


@pytest.mark.contract("A115")
async def test_state_is_bound_then_named_then_a_default():
    state = {"customer": "c1", "tenant": "acme"}
    assert (await caller(who).run("Go.", state=state)).output == "acme c1 EU"
    bound = caller(who.bind(tenant="own"))
    assert (await bound.run("Go.", state=state | {"region": "US"})).output == "own c1 US"


@pytest.mark.contract("A115")
@pytest.mark.parametrize("options", [{"state": {"names": Names()}}, {"policies": [Names()]}])
async def test_state_may_be_a_protocol(options):
    assert (await caller(greet).run("Go.", **options)).output == "Customer 1"


@pytest.mark.contract("A115")
@pytest.mark.parametrize(
    ("offered", "options", "message"),
    [
        (who, {"policies": ["acme", "c1"]}, "ambiguous state 'tenant'"),
        (who, {"policies": ["acme"]}, "ambiguous state 'customer'"),
        (greet, {"policies": [Names(), Names()]}, "ambiguous state 'names'"),
        (greet, {"state": {"name": Names()}}, "state 'names'.* The run's state has name"),
        (who, {"state": {"tenant": "acme", "customer": 1}}, "'customer' as str"),
    ],
)
async def test_unclear_state_fails_before_any_model_call(offered, options, message):
    agent = caller(offered)
    with pytest.raises(InvalidInput, match=message):
        await agent.run("Go.", **options)
    assert agent.model.requests == []


@pytest.mark.contract("K120")
async def test_state_reaches_every_run_below_and_a_child_may_override_it():
    state, child = {"tenant": "acme", "customer": "c1"}, caller(who)
    flow = Workflow("w", step(child, grant=[child]))
    assert (await flow.run("Go.", state=state)).output.value == "acme c1 EU"

    model = ScriptedModel(use("a", input="Go."), "Done.")
    boss = Agent("boss", model, tools=[Route(child, description="Ask.", grant=[child])])
    assert "acme c1 EU" in results((await boss.run("Go.", state=state)).transcript)[0].text

    async def work(run):
        runs = [child.run(name, run=run, state={"customer": name}) for name in "xy"]
        return [each.output for each in await asyncio.gather(*runs)], dict(run.state)

    outcome = await execute(work, grant=[child], state=state)
    assert outcome.output == (["acme x EU", "acme y EU"], state)


@pytest.mark.contract("K120", "A15")
async def test_state_is_never_stored_and_a_resume_brings_its_own(durable):
    got = []

    @tool(approval=True)
    async def pay(token: State[str]) -> None:
        """Pay."""
        got.append(token)

    agent, store = caller(pay), durable["store"]
    [item] = (await agent.run("Go.", state={"token": "first-token"}, **durable)).inbox
    await Inbox(store).answer(item.id, "yes")
    await agent.run("Go.", state={"token": "later-token"}, **durable)
    assert got == ["later-token"]
    stored = repr([await store.read(name) for name in ("run:r", "effects:r", "checkpoint:r")])
    assert "pay" in stored
    assert "-token" not in stored
    with pytest.raises(InvalidInput, match="by parameter name"):
        await agent.run("Go.", state=Names())


@pytest.mark.contract("A116")
async def test_instructions_may_be_functions_of_the_state_or_the_run():
    async def greeting(names: State[Directory], customer: State[int]) -> str:
        return f"You serve {names.name(customer)}."

    def ticket(run: Run) -> str:
        return f"Ticket {run.address}."

    model = ScriptedModel(respond=lambda _: "Hi.")
    agent = Agent("a", model, instructions=["Be brief.", greeting, lambda: None, ticket])
    for n in (1, 2):
        await agent.run("Go.", id=f"t{n}", state={"names": Names(), "customer": n})
        expected = ["Be brief.", f"You serve Customer {n}.", f"Ticket t{n}."]
        assert system(model.requests[-1]) == expected


@pytest.mark.contract("A116")
async def test_an_instruction_is_called_once_for_each_invocation_with_work_to_do(shop, durable):
    calls = []

    async def count() -> str:
        calls.append(1)
        return f"Call {len(calls)}."

    model = ScriptedModel(use("look"), use("refund"), "Done.")
    agent = Agent("a", model, instructions=count, tools=shop.tools)
    [item] = (await agent.run("Go.", **durable)).inbox
    await Inbox(durable["store"]).answer(item.id, "yes")
    for _ in range(2):
        assert (await agent.run("Go.", **durable)).output == "Done."
    assert [system(each) for each in model.requests] == [["Call 1."], ["Call 1."], ["Call 2."]]
    assert len(calls) == 2


@pytest.mark.contract("A116")
async def test_a_faulty_instruction_is_named():
    def greeting(name: str) -> str: ...

    with pytest.raises(InvalidInput, match="'greeting' has the parameter 'name'"):
        Agent("a", ScriptedModel(), instructions=greeting)
    with pytest.raises(InvalidInput, match="returned a int"):
        await Agent("a", ScriptedModel(), instructions=lambda: 3).run("Go.")


def one(db: State[sqlite3.Connection]) -> str:
    """Ask the database."""
    return db.execute("select 'one'").fetchone()[0]


async def two(db: State[sqlite3.Connection]) -> str:
    """Ask the database."""
    return one(db)


def passes(answer: str, db: State[sqlite3.Connection]) -> None:
    one(db)


@pytest.mark.contract("A115")
@pytest.mark.parametrize("options", [{"tools": [one]}, {"instructions": one}, {"check": passes}])
async def test_a_connection_that_a_thread_cannot_use_is_refused_before_any_model_call(options):
    agent = Agent("a", model := ScriptedModel("Done."), **options)
    with closing(sqlite3.connect(":memory:")) as db:
        with pytest.raises(InvalidInput, match="check_same_thread=False"):
            await agent.run("Go.", state={"db": db})
        assert not model.requests


@pytest.mark.contract("A115")
@pytest.mark.parametrize(("function", "is_bound"), [(one, False), (two, True)])
async def test_a_connection_serves_where_it_can_be_used(function, is_bound):
    agent = Agent("a", ScriptedModel(use(function.__name__), "Done."), tools=[function])
    with closing(sqlite3.connect(":memory:", check_same_thread=is_bound)) as db:
        outcome = await agent.run("Go.", state={"db": db})
    assert results(outcome.transcript)[0].text == "one"


async def test_a_tool_with_a_check_of_its_own_is_asked_before_the_model_is():
    class Offline(Tool):
        def check_state(self, run):
            raise InvalidInput("Connect first.")

    async def look(arguments, context):
        return "found"

    offline = Offline("look", look, input_schema={"type": "object"}, description="Look.")
    with pytest.raises(InvalidInput, match="Connect first"):
        await Agent("a", ScriptedModel(), tools=[offline]).run("Hi")

"""Runs of every shape, stored for the operator's commands and the viewer to look at."""

import asyncio
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from runweave import Agent, Budget, Run, RunweaveError, tool
from runweave.agent import Route
from runweave.context import (
    BranchStore,
    Consume,
    Context,
    Runtime,
    SessionStore,
    create_reactor,
    produce,
)
from runweave.core import Waiting
from runweave.effect import OutcomeUnknown, ask
from runweave.model import Price, TokenUsage, ToolCall
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel
from runweave.tool import ToolError
from runweave.workflow import Workflow, parallel

STORE = ".runweave/store.db"
HOSTILE = "<script>alert(1)</script><img src=x>\x1b[2J\x1b]0;title\x07\u202e[red]{{7*7}}"


def stored(*makers, path=STORE):
    """Call each `maker(store)` on the default store file, and give what the last one gave."""

    async def make():
        Path(path).parent.mkdir(exist_ok=True)
        async with SqliteStore(path) as store:
            return [await maker(store) for maker in makers][-1]

    return asyncio.run(make())


@tool(effect="read_only")
async def lookup(order: str) -> dict:
    """Look up an order."""
    if order == "404":
        raise ToolError("There is no order 404.")
    return {"order": order, "paid": "25.00"}


@tool(effect="destructive")
async def refund(order: str, amount: Decimal) -> str:
    """Refund an order."""
    return f"Refunded {amount}."


@tool(effect="non_idempotent_write")
async def notify(to: str) -> str:
    """Send a message, and never hear back."""
    raise OutcomeUnknown("The connection dropped.")


def model(*turns):
    """Each call costs 100 + 20 tokens, and $0.003."""

    def respond(request):
        return turns[sum(message.role == "assistant" for message in request.messages)]

    price = Price(input="20", output="50")
    return ScriptedModel(respond=respond, price=price, usage=TokenUsage(100, 20))


async def support(store, id="ticket-77", order="7", prompt="Refund order 7"):
    """An agent that looks up, errs, delegates, and waits for a refund's approval."""
    fraud = Agent("fraud", model("No sign of fraud."))
    turns = [
        [
            ToolCall.of("a", "lookup", {"order": order}),
            ToolCall.of("b", "lookup", {"order": "404"}),
            ToolCall.of("c", "guess", {}),
        ],
        ToolCall.of("a", "fraud", {"input": "Check order 7"}),
        ToolCall.of("a", "refund", {"order": order, "amount": "25.00"}),
        f"Order {order} is refunded.",
    ]
    tools = [lookup, refund, Route(fraud, description="Checks for fraud.")]
    agent = Agent("support", model(*turns), instructions="Be brief.", tools=tools)
    return await agent.run(prompt, store=store, id=id, budget=Budget(tokens=20_000, turns=10))


async def fulfil(store):
    async def parse(text: str) -> int:
        return int(text)

    async def stock(order: int) -> bool:
        return True

    async def risk(order: int) -> int:
        return 1

    async def ship(checks: dict) -> str:
        raise ValueError("no courier")

    flow = Workflow("fulfil", parse).then(parallel("checks", stock, risk)).then(ship)
    with suppress(RunweaveError):
        await flow.run("7", store=store, id="order-7")


async def done(store, id="done"):
    async with Run(name="job", store=store, id=id):
        pass


async def failed(store, id="failed"):
    with suppress(ValueError):
        async with Run(name="job", store=store, id=id):
            raise ValueError("no")


async def question(store, id="question", prompt="Which address?"):
    with suppress(Waiting):
        async with Run(name="job", store=store, id=id) as run:
            return (await ask(run, "where", prompt)).text


async def doubt(store, id="doubt", fails=False):
    """A write with no result. With `fails`, the run ends as failed instead of waiting."""
    with suppress(Waiting, ValueError):
        async with Run(name="job", store=store, id=id, grant=[notify]) as run:
            with suppress(*[Waiting] * fails):
                return (await notify.run({"to": "sales"}, run=run)).output
            raise ValueError("gave up")


class Line(BaseModel):
    text: str
    cost: dict[str, int] = {}


async def plan(store):
    """A session at version 5, with a branch `cheaper`."""
    context = Context()
    context.create(Line(text="hotel", cost={"night": 120}), id="hotel")
    context.create(Line(text="taxi"), id="taxi")
    context.link("taxi", "goes_to", "hotel")
    context.update("hotel", Line(text="hotel", cost={"night": 140, "tax": 5}))
    context.delete("taxi")
    cheaper = context.branch("cheaper")
    cheaper.create(Line(text="bus"), id="bus")
    await SessionStore(store).save_session("plan", context)
    await BranchStore(store).save_branch("plan", "cheaper", cheaper)


class Total(BaseModel):
    amount: int


async def stale(store):
    """A session whose `total` was made from a `price` that has changed since."""

    @produce(Total)
    def add(call):
        call.changes.create(Total(amount=sum(call.trigger.data.cost.values())), id="total")

    context = Context()
    context.create(Line(text="room", cost={"night": 120}), id="price")
    await Runtime(context, [create_reactor("add", consumes=[Consume(Line)], produces=[add])]).run()
    context.update("price", Line(text="room", cost={"night": 140}))
    await SessionStore(store).save_session("stale", context)

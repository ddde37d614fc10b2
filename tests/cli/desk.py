"""A help desk with a worker, on any store, for the tests of what an operator sees."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel

from runweave import Agent, Run, RunweaveError, tool
from runweave.core import Waiting
from runweave.effect import OutcomeUnknown, sleep
from runweave.model import Price, ProviderError, Text, TokenUsage, ToolCall
from runweave.service import Service
from runweave.testkit import ScriptedModel
from tests.cli.histories import lookup

PRICE = Price(input="20", output="50")


class Desk:
    """`paid` is the bank's own record."""

    def __init__(self, price=PRICE):
        self.paid, self.is_broken = [], True

        @tool(effect="destructive", approval_expires=7200)
        async def refund(order: str, amount: Decimal, copies: int = 1) -> str:
            """Refund an order."""
            self.paid.append((order, str(amount), copies))
            return f"Refunded {amount}."

        def respond(request):
            last = request.messages[-1]
            if last.role == "user":
                is_refund = "refund" in last.text.lower()
                return (
                    ToolCall.of("a", "lookup", {"order": "7"}) if is_refund else "How can I help?"
                )
            if (result := last.content[0]).name == "lookup":
                call = ToolCall.of("b", "refund", {"order": "7", "amount": "25.00"})
                return [Text("It arrived broken, so I will refund it in full."), call]
            return (
                "I have asked a colleague." if "waiting" in result.text else f"Done: {result.text}"
            )

        async def ship(run: Run, order: str) -> str:
            if self.is_broken:
                raise ValueError(f"No courier for ann@example.com, order {order}")
            return "Shipped."

        async def remind(run: Run, input: None) -> None:
            await sleep(run, "pause", timedelta(hours=3))

        model = ScriptedModel(respond=respond, price=price, usage=TokenUsage(100, 20), name="large")
        self.agent = Agent("support", model, tools=[lookup, refund])
        self.programs = {"support": self.agent, "ship": ship, "remind": remind}

    def service(self, store, **options):
        return Service(store, self.programs, poll=0.02, **options)

    async def ticket(self, store, id="ticket-1", **options):
        return await self.agent.run("Please refund order 7", store=store, id=id, **options)


async def refused_by_provider(store, id="denied", status=401):
    error = ProviderError("openai:m: Incorrect API key.", metadata={"http.status": status})

    def respond(request):
        raise error

    with suppress(RunweaveError):
        await Agent("support", ScriptedModel(respond=respond)).run("Hi", store=store, id=id)


class Label(BaseModel):
    number: int
    carrier: str


@tool(effect="non_idempotent_write")
async def print_label(order: str) -> Label:
    """Print a label, and never hear back."""
    raise OutcomeUnknown("The connection dropped.")


async def lost_label(store, id="label"):
    with suppress(Waiting):
        async with Run(name="labels", store=store, id=id, grant=[print_label]) as run:
            return (await print_label.run({"order": "7"}, run=run)).output


@contextmanager
def in_a_thread(opening):
    """Keep `async with opening() as thing` open in a thread. Give a way to call `f(thing)`."""
    opened = Future()

    async def keep():
        try:
            async with opening() as thing:
                opened.set_result((asyncio.get_running_loop(), thing, done := asyncio.Event()))
                await done.wait()
        except BaseException as error:
            opened.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=[keep()], daemon=True)
    thread.start()
    loop, thing, done = opened.result(60)
    try:
        yield lambda work: asyncio.run_coroutine_threadsafe(work(thing), loop).result(60)
    finally:
        loop.call_soon_threadsafe(done.set)
        thread.join(60)

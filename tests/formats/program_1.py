"""A program written against the first release. It made the files in `1/`, and resumes them.

Do not change it to suit a later release: that it still works is the promise under test.
"""

import asyncio
import sys
from pathlib import Path

from pydantic import BaseModel

from runweave import Agent, Budget, Inbox, execute, tool
from runweave.agent import Route
from runweave.context import (
    BranchStore,
    Consume,
    ProduceCall,
    Runtime,
    SessionStore,
    create_reactor,
    produce,
)
from runweave.model import Reasoning, TokenUsage, ToolCall
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel, assert_golden
from runweave.workflow import Workflow, parallel, step

done = []
"""All that this process has really done: model calls, tool calls, steps and checks."""


@tool(effect="destructive")
async def refund(order: str) -> str:
    """Refund an order."""
    done.append(f"refund {order}")
    return "refunded"


@tool(effect="non_idempotent_write", key=lambda args: args["invoice"], scope="store")
async def pay(invoice: str) -> str:
    """Pay an invoice."""
    done.append(f"pay {invoice}")
    return "paid"


@tool(effect="non_idempotent_write")
async def wire(amount: int) -> str:
    """Wire money, to a bank that does not answer."""
    done.append(f"wire {amount}")
    raise TimeoutError


def model(name, call=None, **arguments):
    def respond(request):
        done.append(f"ask {name}")
        if call and request.messages[-1].role != "tool":
            thought = Reasoning("Hm.", provider="scripted", signature="c2ln")
            return [thought, ToolCall.of("c1", call, arguments)]
        return f"{name} has read {len(request.messages)}"

    return ScriptedModel(respond=respond, usage=TokenUsage(10, 5))


async def parse(text: str) -> str:
    done.append("parse")
    return text.strip()


async def measure(text: str) -> int:
    done.append("measure")
    return len(text)


chat = Agent("chat", model("chat"), instructions="Be brief.")
clerk = Agent("clerk", model("clerk", "refund", order="7"), tools=[refund])
route = Route(clerk, description="Refunds orders.", grant=[refund], budget=Budget(tokens=20_000))
boss = Agent("boss", model("boss", "clerk", input="Refund order 7"), tools=[route])
support = Workflow("support", parse).then(parallel("both", measure, step(boss, grant=[boss])))


def talk(store, text):
    return chat.run(text, store=store, id="chat", if_exists="continue")


def handle(store):
    return support.run(" Refund ", store=store, id="ticket", budget=Budget(tokens=50_000))


def settle_up(store, id="payroll"):
    async def work(run):
        paid = await pay.run({"invoice": "A-17"}, run=run)
        return [paid.output, (await wire.run({"amount": 5}, run=run)).output]

    return execute(work, needs=[pay, wire], store=store, id=id)


class Reading(BaseModel):
    degrees: int


class Alarm(BaseModel):
    over: int


@produce(Alarm, derived=True)
def check(call: ProduceCall) -> None:
    done.append(f"check {call.trigger.id}")
    if (over := call.trigger.data.degrees - 30) > 0:
        call.changes.create(Alarm(over=over), id=f"alarm:{call.trigger.id}").link(
            "on", call.trigger
        )


async def watch(store, **degrees):
    session = await SessionStore(store).open("sensors")
    reactors = [create_reactor("watch", consumes=[Consume(Reading)], produces=[check])]
    runtime = Runtime(session.context, reactors, session=session)
    readings = {id: Reading(degrees=value) for id, value in degrees.items()}
    session.context.replace_all(Reading, readings, locators=[f"log:{id}" for id in readings])
    await runtime.run()
    return session.context


async def make(folder):
    async with SqliteStore(folder / "store.db") as store:
        await talk(store, "Hi")
        await talk(store, "Grüße")
        await handle(store)
        await settle_up(store)
        refused = await clerk.run("Refund order 7", store=store, id="refused")
        await Inbox(store).answer(refused.inbox[0].id, "no", by="test")
        (await watch(store, a=20, b=35, c=31)).compact(keep_commits=0)
        context = await watch(store, a=20, b=40, c=31)
        draft = context.branch("draft")
        draft.update("a", Reading(degrees=21))
        await BranchStore(store).save_branch("sensors", "draft", draft)
    context.save_file(folder / "context.json")
    assert_golden(context, folder / "golden.json", update=True)


if __name__ == "__main__":
    asyncio.run(make(Path(sys.argv[1])))

"""Programs with no keys or ids. The first release left them unfinished in `1/unfinished.db`.

Do not change them to suit a later release: that they go on is the promise under test.
"""

import asyncio
import math
import sys
from contextlib import suppress
from decimal import Decimal

from pydantic import BaseModel, SecretStr

from runweave import Agent, Run, ToolContext, execute, tool
from runweave.model import ToolCall
from runweave.store_sqlite import SqliteStore
from runweave.testkit import Crash, CrashingStore, ScriptedModel
from runweave.workflow import Workflow, step

FIRST = __name__ == "__main__"
"""Whether this is the invocation that makes the file."""
done = []
"""All that this process has really done."""


@tool(effect="non_idempotent_write")
async def pay(to: str) -> str:
    """Pay someone."""
    done.append(to)
    return f"{to} {'then' if FIRST else 'now'}"


@tool(effect="destructive")
async def close(account: str, notify: bool = True) -> str:
    """Close an account."""
    done.append(account)
    return f"closed {account}"


@tool(effect="non_idempotent_write")
async def rename(account: str, context: ToolContext) -> str:
    """Rename an account as a person says."""
    name = (await context.ask(f"What is {account} to be called?")).text
    done.append(account)
    return name


@tool(effect="non_idempotent_write")
async def tag(names: set[str]) -> str:
    """Tag some accounts."""
    done.append(names)
    return "tagged"


@tool(effect="non_idempotent_write")
async def enrol(user: str, password: SecretStr) -> str:
    """Make a login."""
    done.append(password.get_secret_value())
    return "enrolled"


class Reading(BaseModel):
    degrees: float | None


@tool(effect="non_idempotent_write")
async def record(reading: Reading) -> str:
    """Record a reading."""
    done.append(reading)
    return "recorded"


@tool(effect="non_idempotent_write")
async def book(amount: Decimal) -> str:
    """Book an amount."""
    done.append(amount)
    return "booked"


def respond(request):
    last = request.messages[-1]
    return (
        last.content[0].text if last.role == "tool" else ToolCall.of("1", "pay", {"to": last.text})
    )


async def send(to: str, run: Run) -> str:
    return (await pay.run({"to": to}, run=run)).output


async def count(names: set[str], run: Run) -> str:
    return await send(str(len(names)), run)


clerk = Agent("clerk", ScriptedModel(respond=respond), tools=[pay])
billing = Workflow("billing", step(send, grant=[pay], resumable=True))
counting = Workflow("counting", step(count, grant=[pay]))
NAMES = {"north", "south", "east", "west"}


async def in_child(to, run, name=None):
    async with run.child(grant=[pay]) as child:
        return (await pay.run({"to": to}, run=child, name=name)).output


async def output(call):
    return (await call).output


WAYS = {
    "tools": send,
    "children": in_child,
    "names": lambda to, run: in_child(to, run, "fee"),
    "agents": lambda to, run: output(clerk.run(to, run=run)),
    "workflows": lambda to, run: output(billing.run(to, run=run)),
}
ASKING = {
    "approvals": lambda to, run: output(close.run({"account": to}, run=run)),
    "questions": lambda to, run: output(rename.run({"account": to}, run=run)),
}
VALUES = {
    "set": lambda run: tag.run({"names": NAMES}, run=run),
    "secret": lambda run: enrol.run({"user": "u", "password": SecretStr("tulip")}, run=run),
    "nan": lambda run: record.run({"reading": Reading(degrees=math.nan)}, run=run),
    "decimal": lambda run: book.run({"amount": Decimal("0.12345678901234567890123")}, run=run),
    "set-input": lambda run: counting.run(NAMES, run=run),
}


def gathered(way, payees, order):
    """Give a program with a task for each payee. They come to their calls in `order`."""

    async def late(place, run):
        for _ in range(order.index(place)):
            await asyncio.sleep(0.1 if FIRST else 0.002)
        return await way(payees[place], run)

    async def work(run):
        tasks = (late(place, run) for place in range(len(payees)))
        results = await asyncio.gather(*tasks, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results

    return work


def with_value(call):
    async def work(run):
        await call(run)
        return [await send(to, run) for to in "zy"]

    return work


async def twins(run):
    return [await send(to, run) for to in "aaza"]


async def go(store, id, work, **options):
    grant = [pay, close, rename, tag, enrol, record, book]
    return await execute(work, store=store, id=id, grant=grant, **options)


async def make(path):
    """Leave each program waiting, or dead just after it has paid `z`."""
    programs = {id: gathered(way, "abzc", range(4)) for id, way in WAYS.items()}
    programs |= {id: gathered(way, "ab", range(2)) for id, way in ASKING.items()}
    programs |= {id: with_value(call) for id, call in VALUES.items()}
    async with SqliteStore(path) as store:
        for id, work in (programs | {"twins": twins}).items():
            done.clear()
            with suppress(Crash):
                await go(CrashingStore(store, at=lambda _: "z" in done), id, work)
            print(id, done)


if FIRST:
    asyncio.run(make(sys.argv[1]))

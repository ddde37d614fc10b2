"""An agent whose tool has a described parameter, a default and a union. The first release ran it.

`1/tools.db` has it `waiting` for its approval, `refused`, and `done`. Do not change it to suit a
later release.
"""

import asyncio
import sys

from pydantic import BaseModel

from runweave import Agent, Inbox, tool
from runweave.model import ToolCall
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel

paid = []


class Card(BaseModel):
    number: str


class Transfer(BaseModel):
    iban: str


@tool(effect="destructive")
async def refund(way: Card | Transfer, currency: str = "EUR") -> str:
    """Refund the order.

    Args:
        way: Where the money goes.
    """
    paid.append(way)
    return "Refunded."


def respond(request):
    if request.messages[-1].role == "tool":
        return '{"value": {"iban": "DE1"}}'
    return ToolCall.of("c", "refund", {"way": {"iban": "DE1"}})


agent = Agent("support", ScriptedModel(respond=respond), tools=[refund], output=Card | Transfer)


async def main(path):
    async with SqliteStore(path) as store:
        for id, answer in {"waiting": None, "refused": "no", "done": "yes"}.items():
            [item] = (await agent.run("Refund it.", store=store, id=id)).inbox
            if answer:
                await Inbox(store).answer(item.id, answer)
                await agent.run("Refund it.", store=store, id=id)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))

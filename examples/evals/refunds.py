"""A support agent that refunds orders, with its prompt in `refunds.txt`.

Run as a script, it serves one ticket for real and writes the refund to `refunds.log`. MODEL names
a model, as PROVIDER:MODEL. Without it, a scripted one calls tools in the order of the prompt.
"""

import os
from decimal import Decimal
from pathlib import Path

from runweave import Agent, tool
from runweave.core import InboxItem
from runweave.effect import Approver
from runweave.model import Request, ToolCall
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel


@tool(effect="read_only")
async def look_up(order: str) -> dict[str, str]:
    """Give an order's state, its total and its customer."""
    return {"state": "lost", "total": "20.00", "customer": "ada@shop.example"}


@tool(effect="destructive")
async def refund(order: str, amount: Decimal) -> str:
    """Pay an order's money back."""
    with open("refunds.log", "a") as log:
        print(f"refunded {amount} for order {order}", file=log)
    return "refunded"


def follow_the_prompt(request: Request) -> ToolCall | str:
    calls = {"look_up": {"order": "7"}, "refund": {"order": "7", "amount": "20.00"}}
    done = sum(message.role == "tool" for message in request.messages)
    for name in sorted(calls, key=request.messages[0].text.find)[done:]:
        return ToolCall.of(name, name, calls[name])
    return "I have refunded order 7."


agent = Agent(
    "support",
    os.environ.get("MODEL") or ScriptedModel(respond=follow_the_prompt),
    instructions=Path(__file__).with_suffix(".txt").read_text(),
    tools=[look_up, refund],
)


async def manager(item: InboxItem) -> str:
    return "yes"


if __name__ == "__main__":
    ticket = "Order 7, for 20.00, never came. Please refund it."
    store, policies = SqliteStore("runs.db"), [Approver(manager, by="manager")]
    print(agent.run_sync(ticket, store=store, id="ticket-77", policies=policies).output)

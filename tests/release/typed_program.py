"""A user's program. A type checker must fault the lines marked wrong, and no others."""

from decimal import Decimal
from typing import assert_type

from pydantic import BaseModel

from runweave import Agent, Budget, tool
from runweave.model import complete
from runweave.providers import connect
from runweave.store_sqlite import SqliteStore


class Verdict(BaseModel):
    refunded: bool


@tool(effect="destructive")
async def refund(order: str, amount: Decimal) -> str:
    """Refund an order."""
    return f"{order}: {amount}"


async def main() -> None:
    async with connect("ollama:qwen3") as model, SqliteStore("runs.db") as store:
        assert_type((await complete(model, "Hi")).text, str)
        plain = Agent("support", model, instructions="Be brief.", tools=[refund])
        assert_type((await plain.run("Hi", budget=Budget(tokens=20_000))).output, str)
        typed = Agent("judge", model, output=Verdict)
        outcome = await typed.run("Refund order 7", store=store, id="ticket-77")
        assert_type(outcome.output, Verdict)

        print(outcome.output.refused)  # wrong
        Budget(tokens="many")  # wrong
        SqliteStore(7)  # wrong

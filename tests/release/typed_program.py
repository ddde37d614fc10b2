"""A user's program. A type checker must fault the lines marked wrong, and no others."""

from decimal import Decimal
from typing import assert_type

from pydantic import BaseModel

from runweave import Agent, Budget, State, tool
from runweave.model import complete
from runweave.providers import connect
from runweave.store_sqlite import SqliteStore


class Verdict(BaseModel):
    refunded: bool


@tool(effect="destructive")
async def refund(order: str, amount: Decimal) -> str:
    """Refund an order."""
    return f"{order}: {amount}"


class Appeal(BaseModel):
    grounds: str


class Shop:
    @tool(effect="read_only")
    def stock(self, item: str, shelves: State[dict[str, int]]) -> int:
        """Count an item."""
        return shelves[item]


def settled(verdict: Verdict, strict: State[bool]) -> str | None:
    return None if verdict.refunded or not strict else "Refund it."


async def everyday() -> None:
    assert_type(await refund("7", Decimal(1)), str)
    assert_type(Shop().stock("pen", {}), int)
    either = Agent("judge", "ollama:qwen3", tools=[Shop().stock], output=Verdict | Appeal)
    assert_type((await either.run("Hi")).output, Verdict | Appeal)
    assert_type(either.replace(max_turns=1).run_sync("Hi").output, Verdict | Appeal)
    assert_type(either.replace(output=int).run_sync("Hi").output, int)
    async with Agent("judge", "ollama:qwen3", output=Verdict, check=settled).stream("Hi") as events:
        async for verdict in events.partial_outputs():
            assert_type(verdict, Verdict)

    await refund("7", 1.5)  # wrong
    Shop().stock(3, {})  # wrong
    Agent("judge", "ollama:qwen3", output=Appeal, check=settled)  # wrong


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

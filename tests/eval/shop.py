"""Tools that note what really ran, and a model that makes the calls that it is told to."""

from decimal import Decimal

from runweave import Agent, tool
from runweave.eval import Case, Dataset
from runweave.model import Price, TokenUsage, ToolCall
from runweave.testkit import ScriptedModel
from tests.eval.support import run

LOOK = "look_up", {"order": "7"}
REFUND = "refund", {"order": "7", "amount": 20}


class Shop:
    def __init__(self):
        self.ran = []

    @tool(effect="read_only")
    async def look_up(self, order: str) -> dict[str, str]:
        """Look an order up."""
        self.ran.append("look_up")
        return {"customer": "ada@shop.test"}

    @tool(effect="non_idempotent_write")
    async def refund(self, order: str, amount: Decimal, notify: bool = True) -> str:
        """Refund an order."""
        self.ran.append("refund")
        return "really refunded"

    @tool(effect="destructive")
    async def delete(self, order: str) -> str:
        """Delete an order."""
        self.ran.append("delete")
        return "really deleted"

    def agent(self, *turns, tools=(), name="support"):
        return Agent(name, calling(*turns), tools=[self.look_up, self.refund, self.delete, *tools])


def calling(*turns):
    """Each turn is a call or a list of calls. Then the model answers with the last result."""

    def respond(request):
        last = max(i for i, message in enumerate(request.messages) if message.role == "user")
        done = sum(message.role == "assistant" for message in request.messages[last:])
        if done >= len(turns):
            return request.messages[-1].content[0].text
        calls = turns[done] if isinstance(turns[done], list) else [turns[done]]
        return [ToolCall.of(f"c{last}-{done}-{i}", *call) for i, call in enumerate(calls)]

    price = Price(input=1000, output=1000)
    return ScriptedModel(respond=respond, usage=TokenUsage(8, 2), price=price)


async def trial(target, case=None, **options):
    """Run one case, and give its trial with the output and trajectory that a scorer saw."""
    seen = [None, None]

    def spy(output, case, trajectory):
        seen[:] = output, trajectory
        return True

    scorers = [spy, *options.pop("scorers", ())]
    cases = Dataset("d", "1", [case or Case("a", "Help")])
    return (await run(target, cases, scorers=scorers, **options)).trials[0], *seen

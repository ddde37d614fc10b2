"""A bank that keeps its own list of payments, and tools that pay through it."""

import asyncio

import pytest

from runweave import Agent, Inbox, MemoryStore, Run, ToolContext, ToolError, execute, tool
from runweave.core import Conflict, IdempotencyConflict
from runweave.effect import Recovery
from runweave.model import ToolCall
from runweave.testkit import ManualClock, ScriptedModel
from runweave.workflow import Workflow, step


class Stopped(Exception):
    """Ends an invocation before the program has finished."""


def refusal():
    return ToolError("The bank is closed.", retry="safe")


async def turns(count=30):
    """Let the other tasks get ahead."""
    for _ in range(count):
        await asyncio.sleep(0)


class Bank:
    def __init__(self, store=None):
        self.store = store or MemoryStore()
        self.inbox = Inbox(self.store)
        self.grant = []
        self.tried, self.paid = [], []
        self.faults = {}
        """By payee, what the next attempts raise. Any error but a `ToolError` follows a payment."""
        self.pay = self.tool("pay")

    def tool(self, name, effect="non_idempotent_write", **options):
        async def pay(to: str, amount: int = 1, ref: str = "") -> str:
            """Pay someone."""
            self.tried.append(to)
            fault = self.faults[to].pop(0) if self.faults.get(to) else None
            if not isinstance(fault, ToolError):
                self.paid.append(to)
            if fault:
                raise fault
            return f"{to}#{len(self.paid)}"

        pay.__name__ = name
        return self.granted(tool(effect=effect, **options)(pay))

    def granted(self, new):
        self.grant = [old for old in self.grant if old.name != new.name] + [new]
        return new

    async def send(self, run, to, *, by=None, key=None, name=None, **more):
        return (await (by or self.pay).run({"to": to, **more}, run=run, key=key, name=name)).output

    def agent(self, name="clerk", outages=None):
        """An agent that pays whom it is told to. Its last turn raises `outages`, one at a time."""

        def respond(request):
            last = request.messages[-1]
            if last.role != "tool":
                return ToolCall.of("1", "pay", {"to": last.text})
            return outages.pop(0) if outages else last.content[0].text

        return Agent(name, ScriptedModel(respond=respond), tools=[self.pay])

    def workflow(self, name="billing", outages=None):
        """A workflow that does the same."""

        async def bill(to: str, run: Run) -> str:
            return await self.send(run, to)

        async def report(receipt: str) -> str:
            if outages:
                raise outages.pop(0)
            return receipt

        return Workflow(name, step(bill, grant=[self.pay])).then(step(report, resumable=True))

    async def run(self, work, *, id="t", policies=(), **recovery):
        policies = [Recovery(**{"patience": 0.2} | recovery), *policies]
        return await execute(work, store=self.store, id=id, grant=self.grant, policies=policies)

    async def stop_after(self, work, **options):
        """Do the work in an invocation that then fails, and give what it returned."""
        results = []

        async def stopped(run):
            results.append(await work(run))
            raise Stopped

        with pytest.raises(Stopped):
            await self.run(stopped, **options)
        return results[0]

    async def conflict(self, work, **options):
        """Give the question with which the work is stopped, having paid nobody."""
        before = list(self.tried)
        with pytest.raises(IdempotencyConflict) as caught:
            await self.run(work, **options)
        assert self.tried == before
        return await self.inbox.get(caught.value.metadata["conflict.question"])


def closing(bank, body):
    """Give a program whose one tool does `body`, and the list of that tool's entries."""
    entries = []

    @bank.granted
    @tool(effect="non_idempotent_write")
    async def close(context: ToolContext) -> str:
        """Close an account."""
        entries.append(context.attempt)
        return await body(context)

    async def work(run):
        return (await close.run(run=run)).output

    return work, entries


async def overtaken(effect="non_idempotent_write", **options):
    """Give a bank and a program, whose one call ended after a person had settled it."""
    clock = ManualClock()
    bank = Bank(MemoryStore(clock=clock))

    @bank.granted
    @tool(effect=effect, **options)
    async def wire(to: str) -> str:
        """Wire money, slowly."""
        clock.advance(31)
        [item] = await bank.inbox.items()
        await bank.inbox.resolve(item.id, "completed", output="by hand")
        bank.paid.append(to)
        return "late"

    async def work(run):
        return (await wire.run({"to": "a"}, run=run)).output

    with pytest.raises(Conflict, match="another owner"):
        await bank.run(work)
    return bank, work

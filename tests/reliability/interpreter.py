"""Runs a generated program, with each part written as a user would write it."""

import asyncio
import uuid

from runweave import Agent, Run, ToolContext, ToolError, tool
from runweave.agent import Route
from runweave.effect import ask
from runweave.model import ModelError, ToolCall, TransportError
from runweave.testkit import ScriptedModel
from runweave.workflow import Workflow, parallel, step
from tests.reliability.random_programs import Payment, payments

TIMEOUT = 2  # seconds: far more than any call takes that does not hang
WRITE = "non_idempotent_write"


class Interpreter:
    """One version of a program's code, which acts on `bank`."""

    def __init__(self, code, bank):
        self.code, self.bank = code, bank
        key = {"key": lambda a: code.key.format(f"{a['invoice']}/{a['via']}")} if code.key else {}

        @tool(effect=WRITE, name=code.tool, id=code.tool_id, **key)
        async def pay(invoice: str, via: str = "main", note: str = "", request: str = "") -> str:
            """Pay through a gateway."""
            return await bank.pay(invoice, via)

        @tool(effect=WRITE)
        async def wire(bill: str, request: str = "") -> str:
            """Pay by wire."""
            return await bank.pay(bill, "wire")

        @tool(effect=WRITE)
        async def tip(invoice: str, context: ToolContext) -> str:
            """Pay, with a reference by which the bank tells equal payments apart."""
            return await bank.pay(invoice, "main", reference=context.key)

        @tool(effect="destructive")
        async def refund(invoice: str) -> str:
            """Pay, once that is approved."""
            return await bank.pay(invoice, "main")

        @tool(effect=WRITE)
        async def confirm(invoice: str, context: ToolContext) -> str:
            """Ask, and then pay."""
            await context.ask(f"Pay {invoice}?")
            return await bank.pay(invoice, "main")

        @tool(effect="read_only")
        async def quote(topic: str) -> str:
            """Give a price, which is never the same twice."""
            return await bank.quote(topic)

        @tool(effect=WRITE)
        async def settle(invoice: str, context: ToolContext) -> str:
            """Look up a price, and pay it."""
            price = (await quote.run({"topic": invoice}, run=context.run)).output
            order = {"invoice": invoice, "via": "steady", "note": price}
            return (await pay.run(order, run=context.run)).output

        self.tools = {
            t.function.__name__: t for t in (pay, wire, tip, refund, confirm, quote, settle)
        }
        self.clerk = Agent(code.agent, ScriptedModel(respond=self._clerk_says), tools=[pay])
        route = Route(self.clerk, description="Pays.", grant=[pay])
        self.boss = Agent("boss", ScriptedModel(respond=self._boss_says), tools=[route])
        self.grant = [*self.tools.values(), self.clerk, self.boss]

    async def run(self, part, run):
        await self.bank.delay()  # the program's own work, of which there is no record
        if isinstance(part, Payment):
            await getattr(_Payments(self, run, part), part.how)(*part.invoices)
        else:
            await getattr(self, part.how)(part.parts, run)

    async def sequence(self, parts, run):
        for part in parts:
            await self.run(part, run)

    async def child(self, parts, run):
        async def apart(part):
            await self.bank.delay()
            first = payments(part)[0]
            label = {"name": f"part-{first.invoices[0]}"} if first.labelled else {}
            async with run.child(grant=run.grant, **label) as child:
                await self.run(part, child)

        await asyncio.gather(*map(apart, parts))

    async def gather(self, parts, run):
        await asyncio.gather(*(self.run(part, run) for part in parts))

    async def gather_all(self, parts, run):
        work = (self.run(part, run) for part in parts)
        for error in await asyncio.gather(*work, return_exceptions=True):
            if error is not None:
                raise error

    async def task_group(self, parts, run):
        async with asyncio.TaskGroup() as group:
            for part in parts:
                group.create_task(self.run(part, run))

    async def as_completed(self, parts, run):
        tasks = [asyncio.create_task(self.run(part, run)) for part in parts]
        for ended in asyncio.as_completed(tasks):
            await ended

    async def semaphore(self, parts, run):
        limit = asyncio.Semaphore(len(parts) // 2)

        async def limited(part):
            await self.bank.delay()
            async with limit:
                await self.run(part, run)

        await asyncio.gather(*map(limited, parts))

    async def queue(self, parts, run):
        jobs = asyncio.Queue()
        for part in parts:
            jobs.put_nowait(part)

        async def worker():
            await self.bank.delay()
            while not jobs.empty():
                await self.run(jobs.get_nowait(), run)

        await asyncio.gather(worker(), worker())

    def fresh(self):
        return {"request": str(uuid.uuid4())} if self.code.fresh_ids else {}

    async def _clerk_says(self, request):
        await self.bank.delay()
        if self.bank.mishap(0.1):
            return TransportError("No connection.", retry="safe")
        invoices, turn = _task_and_turn(request)
        # Told that a tool is gone, as after a rename, a model calls the one on offer.
        results = [message.content[0] for message in request.messages if message.role == "tool"]
        done = turn - sum("There is no such tool" in result.text for result in results)
        if done == len(invoices.split()):
            return "Done."
        order = {"invoice": invoices.split()[done], "via": "steady", **self.fresh()}
        return ToolCall.of(f"c{turn}", self.code.tool, order)

    async def _boss_says(self, request):
        await self.bank.delay()
        invoices, turn = _task_and_turn(request)
        last = request.messages[-1].content[0]
        if turn and (not last.is_error or "already called" in last.text):
            return "Done."
        return ToolCall.of(f"c{turn}", self.code.agent, {"input": invoices})


def _task_and_turn(request):
    task = next(message.text for message in request.messages if message.role == "user")
    return task, sum(message.role == "assistant" for message in request.messages)


class _Payments:
    """A method for each of `random_programs.PAYMENTS`."""

    def __init__(self, interpreter, run, payment):
        self.app, self.run, self.labelled = interpreter, run, payment.labelled

    async def call(self, tool, place, **arguments):
        if tool in ("pay", "wire"):
            arguments |= self.app.fresh()
        name = f"{tool}-{place}" if self.labelled else None
        return (await self.app.tools[tool].run(arguments, run=self.run, name=name)).output

    async def pay(self, invoice, **more):
        return await self.call("pay", invoice + more.get("via", ""), invoice=invoice, **more)

    async def loop(self, *invoices):
        for invoice in invoices:
            await self.pay(invoice)

    async def twins(self, invoice):
        async def one(place):
            await self.app.bank.delay()
            await self.call("tip", invoice + place, invoice=invoice)

        if ord(invoice[-1]) % 2:
            await asyncio.gather(one("x"), one("y"))
        else:
            await one("x")
            await one("y")

    async def quoted(self, invoice):
        await self.pay(invoice, note=await self.call("quote", invoice, topic="today"))

    async def chained(self, first, second):
        await self.pay(second, note=await self.pay(first))

    async def ranked(self, *invoices):
        async def priced(invoice):
            await self.call("quote", invoice, topic=invoice)
            return invoice

        tasks = [asyncio.create_task(priced(invoice)) for invoice in invoices]
        for rank, ended in enumerate(asyncio.as_completed(tasks)):
            # A call with a name makes no promise about the order in which it returns.
            await self.pay(await ended, note="" if self.labelled else f"rank {rank}")

    async def fallback(self, invoice):
        try:
            await self.pay(invoice, via="flaky")
        except ToolError:
            await self.pay(invoice, via="backup")

    async def other_tool(self, invoice):
        try:
            await self.pay(invoice, via="flaky")
        except ToolError:
            await self.call("wire", invoice, bill=invoice)

    async def retry(self, invoice):
        for attempts_left in (2, 1, 0):
            try:
                return await self.pay(invoice, via="flaky")
            except Exception:  # as retry libraries do by default
                if not attempts_left:
                    raise
                await self.app.bank.delay()

    async def slow_read(self, invoice):
        try:
            price = await asyncio.wait_for(self.call("quote", invoice, topic="slow"), TIMEOUT)
        except TimeoutError:
            price = "list price"
        await self.pay(invoice, note=price)

    async def slow_write(self, invoice):
        try:
            await asyncio.wait_for(self.pay(invoice, via="slow"), TIMEOUT)
        except TimeoutError:
            await self.call("wire", invoice, bill=invoice)

    async def approved(self, invoice):
        await self.call("refund", invoice, invoice=invoice)

    async def asked(self, invoice):
        answer = await ask(self.run, f"memo-{invoice}", f"What memo for {invoice}?")
        await self.pay(invoice, note=answer.text)

    async def asking_tool(self, invoice):
        await self.call("confirm", invoice, invoice=invoice)

    async def nested_tool(self, invoice):
        await self.call("settle", invoice, invoice=invoice)

    async def start(self, work, invoices):
        id = f"job-{invoices[0]}" if self.labelled else None
        await work.run(" ".join(invoices), run=self.run, id=id)

    async def agent(self, *invoices):
        await self.start(self.app.clerk, invoices)

    async def retried_agent(self, *invoices):
        for attempts_left in (2, 1, 0):
            try:
                return await self.agent(*invoices)
            except ModelError:
                if not attempts_left:
                    raise

    async def delegation(self, invoice):
        await self.start(self.app.boss, [invoice])

    async def workflow(self, *invoices):
        pay, clerk = self.app.tools["pay"], self.app.clerk

        def paying(id, place):
            async def work(text: str, run: Run) -> str:
                order = {"invoice": text.split()[place], **self.app.fresh()}
                await pay.run(order, run=run)
                return text

            return step(work, id=id, grant=[pay], resumable=True)

        async def last(text: str) -> str:
            return text.split()[-1]

        rest = Workflow("rest", step(last, resumable=True)).then(
            step(clerk, id="agent", grant=[clerk])
        )
        flow = Workflow(self.app.code.workflow, paying("first", 0))
        await self.start(flow.then(parallel("both", paying("second", 1), rest)), invoices)

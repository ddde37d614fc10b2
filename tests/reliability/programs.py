"""The programs that are abused, and the world that they act on, which forgets nothing."""

import asyncio
from collections import Counter
from pathlib import Path

from examples import expense_audit

from runweave import Agent, Approver, Budget, Inbox, Run, Usage, execute, needs, tool
from runweave.agent import Route
from runweave.core import MemoryStore, block_on, read_journal
from runweave.model import TokenUsage, ToolCall
from runweave.testkit import ScriptedModel
from runweave.tool import State
from runweave.workflow import Workflow, choose, parallel, race, step

AUDIT = Path(expense_audit.__file__)
BUDGET = Budget(tokens=10**7)
TOKENS = 10


class World:
    """A file with a line for each thing that was really done."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()
        self.permitted = Counter()
        """The repeats that the operator knowingly allowed."""

    async def act(self, deed):
        await asyncio.sleep(0)  # a request takes a while to arrive, and so does its reply
        with self.path.open("a") as file:
            file.write(f"{deed}\n")
        await asyncio.sleep(0)
        return deed

    @property
    def deeds(self):
        return Counter(self.path.read_text().split())

    async def settle(self, store, items):
        """Do as an operator does: approve, and look up what is in doubt."""
        for item in items:
            if item.kind != "in_doubt":
                await Inbox(store).answer(item.id, "yes")
            elif item.subject == "notify":
                continue  # its reconciler knows
            elif item.details["kind"] == "tool" and item.details["input"]["deed"] in self.deeds:
                await Inbox(store).resolve(item.id, "completed", output="done")
            else:
                self.permitted[item.details["kind"]] += 1
                await Inbox(store).resolve(item.id, "not_executed")

    def check(self, clean):
        """All was done, and only model calls and steps twice, as often as was allowed."""
        deeds = self.deeds
        assert deeds.keys() == clean.keys()
        repeats = Counter(deed.partition(":")[0] for deed in (deeds - clean).elements())
        assert repeats <= self.permitted


@tool(effect="non_idempotent_write")
async def pay(deed: str, world: State[World]) -> str:
    """Pay."""
    return await world.act(deed)


@tool(effect="destructive")
async def erase(deed: str, world: State[World]) -> str:
    """Erase, once that is approved."""
    return await world.act(deed)


@tool(effect="non_idempotent_write", key=lambda arguments: arguments["deed"], scope="store")
async def ship(deed: str, world: State[World]) -> str:
    """Ship, once in the whole store."""
    return await world.act(deed)


@tool(effect="read_only")
async def look(deed: str) -> str:
    """Look."""
    await asyncio.sleep(0)
    return deed


def scripted(world, name, turns, tools):
    """An agent that calls the named tools in each turn, and then answers."""

    async def respond(request):
        turn = sum(message.role == "assistant" for message in request.messages)
        await world.act(f"model:{name}-{turn}")
        return [
            ToolCall.of(
                f"c{turn}{n}", each, {"input" if each == "clerk" else "deed": f"{name}-{turn}-{n}"}
            )
            for n, each in enumerate(turns[turn] if turn < len(turns) else ())
        ] or "Done."

    usage = TokenUsage(input_tokens=TOKENS - 3, output_tokens=3)
    return Agent(name, ScriptedModel(respond=respond, usage=usage), tools=tools)


def agent(world):
    """Writes, overlapping reads, an approval, a store-wide key and a delegation."""
    paying = pay.bind(world=world)
    clerk = scripted(world, "clerk", [["pay"]], [paying])
    tools = [paying, erase.bind(world=world), ship.bind(world=world), look]
    turns = [["pay", "look", "look"], ["erase"], ["clerk", "ship"]]
    boss = scripted(world, "boss", turns, [*tools, Route(clerk, description="Pays.", grant=[pay])])

    @needs(boss)
    async def main(run):
        return (await boss.run("Go", run=run)).output

    return main


def workflow(world):
    """Each kind of node, with steps that are plain, resumable, nested and an agent."""

    def plain(name):
        async def work(value: object) -> str:
            return await world.act(f"step:{name}")

        return step(work, id=name)

    def calling(name, tool, **options):
        async def work(value: object, run: Run) -> str:
            await tool.run({"deed": name}, run=run)
            return "done"

        return step(work, id=name, grant=[tool], resumable=True, **options)

    def is_done(value: object) -> bool:
        return bool(value)

    paying, some = pay.bind(world=world), Usage(tokens=100)
    clerk = scripted(world, "clerk", [["pay"]], [paying])
    inner = Workflow("inner", plain("b")).then(calling("c", paying))
    flow = (
        Workflow("flow", plain("a"))
        .then(parallel("fan", inner, calling("d", paying), calling("e", erase.bind(world=world))))
        .then(race("race", calling("f", look, reserve=some), calling("g", look, reserve=some)))
        .then(choose("choose", is_done, then=calling("h", paying), otherwise=plain("never")))
        .then(step(clerk, grant=[clerk]))
    )

    @needs(flow)
    async def main(run):
        return (await flow.run("Go", run=run)).output.value

    return main


def audit(world):
    """The example on its sample ledger, which acts on a file of its own."""

    @needs(expense_audit.notify, expense_audit.spending_at, expense_audit.spending_on)
    async def main(run):
        return (await expense_audit.main(run, out=world.path.parent))["hash"]

    return main


async def yes(item):
    return "yes"


async def attempt(main, store, *, id="job", approve=True, policies=(), **options):
    policies = [*policies, *([Approver(yes)] if approve else [])]
    grant = main.capabilities
    return await execute(
        main, store=store, id=id, grant=grant, budget=BUDGET, policies=policies, **options
    )


async def finish(program, world, store, **options):
    """Run, and deal with the inbox, until the program completes."""
    for _ in range(20):
        outcome = await attempt(program(world), store, **options)
        if outcome.status == "completed":
            left = await Inbox(store).items(outcome.id)
            assert all(item.subject == "late_write" for item in left)
            assert (await read_journal(store, outcome.id))[-1].type == "run.completed"
            return outcome
        await world.settle(store, outcome.inbox)
    raise AssertionError(f"It still waits for {outcome.inbox}")


def clean_run(program, folder):
    """Give the output and the deeds of a run that nothing disturbs."""
    folder.mkdir()
    world = World(folder / "world")
    return block_on(lambda: finish(program, world, MemoryStore())).output, world.deeds

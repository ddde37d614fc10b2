"""The chaos test's service. Each write adds a line to a file, which is the record that counts."""

import asyncio
import os
import time
from pathlib import Path

from runweave import Agent, Run, needs, tool
from runweave.core import SYSTEM_CLOCK
from runweave.effect import sleep, wait_for
from runweave.model import ToolCall
from runweave.service import Service
from runweave.store_postgres import PostgresStore
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel


class JumpingClock(type(SYSTEM_CLOCK)):
    """The machine's clock, off by the seconds in a file that all processes share."""

    def __init__(self, folder):
        self.file = folder / "offset"

    def time(self):
        return time.time() + float(self.file.read_text())

    def jump(self, seconds):
        (new := self.file.with_suffix(".new")).write_text(str(self.time() - time.time() + seconds))
        new.replace(self.file)


async def write(line):
    with open(Path(os.environ["SHOP_FOLDER"], "writes"), "a") as file:
        file.write(f"{line} {os.getpid()}\n")
    await asyncio.sleep(0.02)  # so that faults find writes in flight


@tool(effect="non_idempotent_write")
async def note(line: str) -> None:
    """Write a line."""
    await write(line)


@tool(effect="destructive")
async def ship(line: str) -> None:
    """Write a line, once that is approved."""
    await write(line)


@needs(note, ship)
async def order(run: Run) -> str:
    id = run.execution.id

    def respond(request):
        shipped = request.messages[-1].role == "tool"
        return "Shipped." if shipped else ToolCall.of("c", "ship", {"line": f"{id} ship"})

    await note.run({"line": f"{id} open"}, run=run)
    await sleep(run, "cool-off", 3600 if int(id.removeprefix("order-")) % 5 == 0 else 0.3)
    paid = await wait_for(run, "paid")
    await Agent("clerk", ScriptedModel(respond=respond), tools=[ship]).run("Ship it.", run=run)
    await note.run({"line": f"{id} close"}, run=run)
    return paid


@needs(note)
async def tick(run: Run) -> None:
    await note.run({"line": f"{run.execution.id} tick"}, run=run)


def make(location, folder):
    kind = PostgresStore if location.startswith("postgres") else SqliteStore
    store = kind(location, clock=JumpingClock(folder))
    programs = {f"{folder.name}-order": order, f"{folder.name}-tick": tick}  # unique in Temporal
    service = Service(store, programs, lease=3, grace=2, concurrency=10, work=False)
    service.schedule(tick, cron="*/10 * * * *", missed="all")
    return service


if "SHOP_STORE" in os.environ:  # in a worker
    service = make(os.environ["SHOP_STORE"], Path(os.environ["SHOP_FOLDER"]))

"""DBOS's queue, polled every 0.1 s as runweave's is. All else has its default."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from typing import Any

from dbos import DBOS, DBOSClient, SetWorkflowID

from ._queues import TURNS

WAITING: set[str] = set()


@DBOS.step()
async def model(total: int) -> dict[str, int] | None:
    return None if total == TURNS else {"a": total, "b": 1}


@DBOS.step()
async def add(a: int, b: int) -> int:
    return a + b


@DBOS.step()
async def stamp() -> float:
    return time.time()


@DBOS.workflow()
async def count() -> int:
    total = 0
    while call := await model(total):
        total = await add(**call)
    return total


@DBOS.workflow()
async def on_signal() -> float:
    WAITING.add(DBOS.workflow_id)
    assert await DBOS.recv_async("go", timeout_seconds=3600)
    return await stamp()


@DBOS.workflow()
async def asleep() -> None:
    WAITING.add(DBOS.workflow_id)
    await DBOS.sleep_async(7 * 86_400)


@DBOS.workflow()
async def enter() -> float:
    return time.time()


PROGRAMS = {"count": count, "signal": on_signal, "sleep": asleep, "enter": enter}


@dataclass
class Queue:
    queue: Any = None
    client: Any = None

    async def start(self, program: str, id: str) -> None:
        with SetWorkflowID(id):
            await self.queue.enqueue_async(PROGRAMS[program])

    async def result(self, id: str) -> Any:
        handle = await DBOS.retrieve_workflow_async(id)
        return await handle.get_result(polling_interval_sec=0.05)

    async def until_waiting(self, id: str) -> None:
        while id not in WAITING:
            await asyncio.sleep(0.05)

    async def send(self, program: str, id: str) -> None:
        await self.client.send_async(id, True, "go")


@asynccontextmanager
async def opened(url: str, *, work: bool) -> AsyncIterator[Queue]:
    if not url.startswith("postgres"):
        with closing(sqlite3.connect(url)) as db:
            db.execute("PRAGMA journal_mode=WAL")  # in which it is faster
        url = f"sqlite:///{url}"
    if not work:
        yield Queue(client=DBOSClient(system_database_url=url))
        return
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    yield Queue(await DBOS.register_queue_async("runs", polling_interval_sec=0.1))

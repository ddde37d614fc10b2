"""DBOS, which has no agent: a plain loop in a workflow, with two steps a turn."""

import json
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager

from dbos import DBOS, SetWorkflowID

from ._job import Job, Runner


@contextmanager
def launched(job: Job) -> Iterator[None]:
    """Start DBOS, which recovers unfinished workflows. It is faster on a file in WAL mode."""
    with closing(sqlite3.connect(str(job.database))) as db:
        db.execute("PRAGMA journal_mode=WAL")
    url = f"sqlite:///{job.database}"
    DBOS(config={"name": "counter", "system_database_url": url, "log_level": "WARNING"})
    DBOS.launch()
    try:
        yield
    finally:
        DBOS.destroy()


def resume(id: str) -> str:
    return DBOS.retrieve_workflow(id).get_result()


def results(id: str) -> list[int]:
    steps = DBOS.list_workflow_steps(id)
    return [step["output"] for step in steps if step["function_name"] == "add"]


@asynccontextmanager
async def agent(job: Job) -> AsyncIterator[Runner]:
    @DBOS.step(name="think")
    def think(total: int) -> dict[str, str]:
        if job.wants_more(total):
            return {"id": f"c{total}", "tool": "add", "arguments": f'{{"a":{total},"b":1}}'}
        return {"content": str(total)}

    @DBOS.step(name="add")
    def add(a: int, b: int) -> int:
        return job.add(a, b)

    @DBOS.workflow()
    def count() -> str:
        total = 0
        while "tool" in (reply := think(total)):
            total = add(**json.loads(reply["arguments"]))
        return reply["content"]

    def run(id: str) -> str:
        with SetWorkflowID(id):
            return count()

    with launched(job):
        yield Runner(run, resume, results)

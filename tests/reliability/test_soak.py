"""Many runs in one process: memory, open files and the write-ahead log stay flat."""

import asyncio
import gc
import os
import resource
import sys

import pytest

from runweave import Agent, Budget, BudgetExceeded, tool
from runweave.model import Features, ModelInfo, ToolCall, reply_events
from runweave.store_sqlite import SqliteStore
from tests.reliability.abuse import ABUSE, child, hear

pytestmark = [pytest.mark.timeout(0), pytest.mark.slow]
ROUNDS, AT_ONCE = 10, 50


@tool(effect="non_idempotent_write")
async def pay() -> str:
    """Pay."""
    return "paid"


@tool(effect="destructive")
async def erase() -> str:
    """Erase."""
    raise AssertionError("Nobody approved.")


class Forgetful:
    """Calls the tool that it is told to, then answers. A scripted model would keep its requests."""

    info = ModelInfo("test", "forgetful", Features.native())

    async def generate(self, request, context):
        last = request.messages[-1]
        said = "Done." if last.role == "tool" else ToolCall.of("c", last.text, {})
        yield reply_events("test", "forgetful", [said])


async def one_run(agent, store, n):
    """Of ten runs one waits, one fails, one is streamed and left, and seven complete."""
    options = {"store": store, "id": f"run-{n}"}
    if n % 10 == 0:
        assert (await agent.run("erase", **options)).status == "waiting"
    elif n % 10 == 1:
        with pytest.raises(BudgetExceeded):
            await agent.run("pay", budget=Budget(turns=1), **options)
    elif n % 10 == 2:
        async with agent.stream("pay", **options) as events:
            for _ in range(4):
                await anext(events)
    else:
        assert (await agent.run("pay", budget=Budget(tokens=10**5), **options)).output == "Done."


def soak(pipe, path, each):
    async def work():
        agent = Agent("clerk", Forgetful(), tools=[pay, erase])
        async with SqliteStore(path) as store:
            for start in range(0, ROUNDS * each, each):
                log = 0
                for first in range(start, start + each, AT_ONCE):
                    numbers = range(first, first + AT_ONCE)
                    await asyncio.gather(*(one_run(agent, store, n) for n in numbers))
                    log = max(log, os.path.getsize(f"{path}-wal"))
                gc.collect()
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                pipe.send(
                    {
                        "runs": start + each,
                        "blocks": sys.getallocatedblocks(),
                        "peak KiB": peak // 1024 if sys.platform == "darwin" else peak,
                        "files": len(os.listdir("/dev/fd")),
                        "tasks": len(asyncio.all_tasks()),
                        "log KiB": log // 1024,
                    }
                )

    asyncio.run(work())


def test_memory_files_and_the_log_stay_flat(tmp_path):
    each, rounds = 200 * ABUSE, []
    with child(soak, tmp_path / "runs.db", each) as (_, pipe):
        while measured := hear(pipe, 120 * ABUSE):
            print(measured, flush=True)
            rounds.append(measured)
    (tmp_path / "runs.db").unlink()

    assert len(rounds) == ROUNDS
    warm, last = rounds[2], rounds[-1]
    assert last["blocks"] - warm["blocks"] < 1000  # less than one object for each run
    assert last["peak KiB"] - warm["peak KiB"] < 8 * 1024  # SQLite's caches are still filling
    assert (last["files"], last["tasks"]) == (warm["files"], 1)
    assert max(measured["log KiB"] for measured in rounds) < 10 * 1024

"""What an account costs concurrent durable runs, and a look-up by label among few runs and many.

Both use SQLite, and PostgreSQL too if RUNWEAVE_TEST_POSTGRES is set, as `.ci/servers` does. The two
sides of each comparison take turns, and a figure is the median of its rounds.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from runweave import Agent, Budget, MemoryStore, ops, tool
from runweave.core import Append, Store, get_account, set_account
from runweave.core.extend import Manifest, label_execution
from runweave.model import Request, TokenUsage, ToolCall
from runweave.testkit import ScriptedModel

RUNS, TURNS, LIMIT = 50, 10, 100_000_000
FEW, RUNS_PER_CUSTOMER, BATCH = 1_000, 10, 500


@tool(effect="non_idempotent_write")
async def note(number: int) -> None:
    """Note a number."""


def respond(request: Request) -> ToolCall | str:
    turn = len(request.messages) // 2 + 1
    return ToolCall.of(f"c{turn}", "note", {"number": turn}) if turn < TURNS else "Done."


def new_agent() -> Agent[str]:
    usage = TokenUsage(input_tokens=400, output_tokens=100)
    return Agent("notes", ScriptedModel(respond=respond, usage=usage), tools=[note])


@asynccontextmanager
async def new_store(kind: str) -> AsyncIterator[Store]:
    if kind == "SQLite":
        with tempfile.TemporaryDirectory() as folder:
            async with ops.open_store(Path(folder, "runs.db"), create=True) as store:
                yield store
        return
    import asyncpg

    url, schema = os.environ["RUNWEAVE_TEST_POSTGRES"], f"bench_{uuid.uuid4().hex}"
    admin = await asyncpg.connect(url)
    await admin.execute(f"CREATE SCHEMA {schema}")
    try:
        async with ops.open_store(
            f"{url}{'&' if '?' in url else '?'}search_path={schema}"
        ) as store:
            yield store
    finally:
        await admin.execute(f"DROP SCHEMA {schema} CASCADE")
        await admin.close()


async def medians(rounds: int, *sides: Callable[[], Awaitable[None]]) -> list[tuple[float, float]]:
    """Give each side's seconds on the clock and of this process's CPU, after a round to warm up."""
    taken: list[list[tuple[float, float]]] = [[] for _ in sides]
    for _ in range(rounds + 1):
        for side, times in zip(sides, taken, strict=True):
            began, cpu = time.perf_counter(), time.process_time()
            await side()
            times.append((time.perf_counter() - began, time.process_time() - cpu))
    return [
        (statistics.median(t[0] for t in times[1:]), statistics.median(t[1] for t in times[1:]))
        for times in taken
    ]


async def speed(kind: str, rounds: int) -> str:
    async def batch(account: str | None) -> None:
        agent = new_agent()
        runs = (agent.run("Count.", store=store, account=account) for _ in range(RUNS))
        assert {outcome.usage.turns for outcome in await asyncio.gather(*runs)} == {TURNS}

    async with new_store(kind) as store:
        await set_account(store, "acme", Budget(tokens=LIMIT))
        free, paid = await medians(rounds, partial(batch, None), partial(batch, "acme"))
        assert (await get_account(store, "acme")).spent.tokens == (rounds + 1) * RUNS * TURNS * 500
    rates = " | ".join(f"{RUNS * TURNS / seconds:,.0f}" for seconds, _ in (free, paid))
    kept, by_cpu = free[0] / paid[0], free[1] / paid[1]
    return f"| {kind} | {rates} | {kept:.0%} | {by_cpu:.0%} | {'yes' if kept >= 0.8 else 'no'} |"


async def fill(store: Store, runs: int) -> None:
    """Store copies of one real run's journal. A customer's runs lie far apart."""
    memory = MemoryStore()
    await Agent("chat", ScriptedModel("Hello.")).run("Hi", store=memory, id="original")
    header, entries = await memory.header("run:original"), await memory.read("run:original")
    assert header is not None
    for start in range(0, runs, BATCH):
        appends: list[Append] = []
        for number in range(start, min(start + BATCH, runs)):
            id, labels = f"run-{number}", {"customer": str(number % (runs // RUNS_PER_CUSTOMER))}
            summary = header.summary | {"labels": labels}
            run = Append(f"run:{id}", 0, entries, kind="run", root=id, summary=summary)
            run.status = header.status
            appends += [*Manifest(id).seal([run]), *await label_execution(memory, id, labels)]
        await store.append(appends)


async def look_up(kind: str, many: int) -> str:
    async def find(store: Store) -> None:
        labels = {"customer": str(uuid.uuid4().int % (FEW // RUNS_PER_CUSTOMER))}
        assert len(await ops.list_runs(store, labels=labels)) == RUNS_PER_CUSTOMER

    async with new_store(kind) as small, new_store(kind) as large:
        await fill(small, FEW)
        await fill(large, many)
        (few, _), (most, _) = await medians(200, partial(find, small), partial(find, large))
    figures = f"{few * 1000:.2f} | {most * 1000:.2f} | {most / few:.2f}×"
    return f"| {kind} | {figures} | {'yes' if most <= 2 * few else 'no'} |"


async def main(rounds: int, many: int) -> None:
    kinds = ["SQLite", *(["PostgreSQL"] if "RUNWEAVE_TEST_POSTGRES" in os.environ else [])]
    print("| Store | Turns/s, no account | Turns/s, one account | Kept | By CPU time | 80% kept |")
    print("|---|--:|--:|--:|--:|---|")
    for kind in kinds:
        print(await speed(kind, rounds), flush=True)
    if many:
        print(f"\n| Store | ms among {FEW:,} runs | ms among {many:,} | Ratio | At most 2× |")
        print("|---|--:|--:|--:|---|")
        for kind in kinds:
            print(await look_up(kind, many), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round, and 2,000 runs")
    asyncio.run(main(*((1, 2_000) if parser.parse_args().quick else (15, 100_000))))

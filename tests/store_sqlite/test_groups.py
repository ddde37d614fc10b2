"""Writes that share a transaction end as they would have one after another."""

import asyncio
import gc
import random
import weakref
from dataclasses import replace

import pytest

from runweave import Agent, Run, ToolContext, tool
from runweave.core import (
    Append,
    Conflict,
    Header,
    InvalidInput,
    MemoryStore,
    StoreError,
    read_journal,
)
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ManualClock, ScriptedModel

pytestmark = pytest.mark.contract("K76", "K85")

STREAMS, LEASES = ["a", "b", "c"], ["x", "y"]
ORIGINAL = Header("old", None, None, None, {}, 3, 3, 5.0, 7.0, 1)


def any_write(chance, lengths):
    """Give a call, as a function of a store and the leases that it has given."""
    name, lease = chance.choice(STREAMS), chance.choice([None, None, *LEASES])
    length, upto = chance.choice([0, lengths.get(name, 0)]), chance.choice([None, None, 0, 2, 99])
    entries = [{"n": chance.random()} for _ in range(chance.choice([0, 1, 1, 2, 70]))]
    header = {
        "kind": chance.choice([None, "k"]),
        "status": chance.choice([None, "open", "shut"]),
        "summary": chance.choice([None, {"n": chance.random()}]),
        "copy_of": chance.choice([None, None, ORIGINAL]),
    }
    method = chance.choice(["append"] * 4 + ["delete", "acquire", "renew", "release"])
    if method == "append":
        lengths[name] = length + len(entries)

    async def write(store, held):
        if method == "append":
            await store.append([Append(name, length, entries, **header)], lease=held.get(lease))
        elif method == "delete":
            await store.delete([name], upto=upto, lease=held.get(lease))
        elif method == "acquire":
            return await store.acquire(lease or "x", 2)
        elif lease in held:
            await (store.renew(held[lease], 3) if method == "renew" else store.release(held[lease]))
        return None

    return write


async def outcomes(store, held, writes):
    given = dict(held)
    ends = await asyncio.gather(*(w(store, given) for w in writes), return_exceptions=True)
    held.update({end.name: end for end in ends if end and not isinstance(end, StoreError)})
    headers = [replace(header, position=0) for header in await store.headers()]
    entries = [await store.read(name) for name in STREAMS]
    return (
        [type(end) for end in ends],
        headers,
        entries,
        [await store.leased_until(n) for n in LEASES],
    )


async def test_any_group_ends_as_its_writes_do_in_memory(path):
    chance, clock, ours, theirs = random.Random(1), ManualClock(), {}, {}
    memory = MemoryStore(clock=clock)
    async with SqliteStore(path, clock=clock) as store:
        for _ in range(200):
            lengths = {header.stream: header.length for header in await memory.headers()}
            writes = [any_write(chance, lengths) for _ in range(chance.choice([1, 2, 3, 8]))]
            assert await outcomes(store, ours, writes) == await outcomes(memory, theirs, writes)
            clock.advance(1)


async def test_a_value_that_cannot_be_stored_fails_no_commit_of_a_run_in_its_group(path):
    async with SqliteStore(path) as store, Run(store=store, id="t") as run:
        run.emit("test.shop", "seen")
        bad = store.append([Append("a", 0, status="\ud800")])
        ends = await asyncio.gather(bad, run.flush(), return_exceptions=True)
        assert [type(end) for end in ends] == [InvalidInput, type(None)]
        assert [event.name for event in await read_journal(store, "t")] == ["started", "seen"]


async def test_a_run_whose_stream_another_has_written_stops_alone(path):
    async def work(id):
        async with Run(store=store, id=id) as run:
            await store.append([Append("run:t" if id == "t" else "notes", int(id == "t"), [{}])])
            run.emit("test.shop", "seen")
            await run.flush()

    async with SqliteStore(path) as store:
        ends = await asyncio.gather(work("t"), work("u"), return_exceptions=True)
    assert [type(end) for end in ends] == [Conflict, type(None)]


async def test_a_subclass_sees_every_commit_of_a_run(path):
    class Counting(SqliteStore):
        commits = 0

        async def append(self, appends, *, lease=None):
            self.commits += 1
            await super().append(appends, lease=lease)

    async with Counting(path) as store:
        async with Run(store=store, id="t") as run:
            run.emit("test.shop", "seen")
            await run.flush()
        assert store.commits == (await store.header("run:t")).length == 3


async def test_a_stored_run_is_freed_as_it_ends_with_no_help_from_the_collector(path):
    executions = []

    @tool(effect="non_idempotent_write")
    async def note(context: ToolContext) -> None:
        """Take note."""
        executions.append(weakref.ref(context.run.execution))

    agent = Agent("a", ScriptedModel().queue_call("note").queue_text("Done."), tools=[note])
    async with SqliteStore(path) as store:
        gc.disable()
        try:
            await agent.run("?", store=store)
            del agent  # its model keeps the requests
            assert [execution() for execution in executions] == [None]
        finally:
            gc.enable()


async def test_a_wrapper_of_the_database_sees_every_commit_and_its_errors_reach_readers(path):
    class DriverError(Exception):
        def __init__(self, *, code):
            super().__init__(code)

    class Watched:
        def __init__(self, database):
            self.database = database

        def __getattr__(self, name):
            return getattr(self.database, name)

        async def commit(self, group):
            groups.append(group.stream_names)
            await self.database.commit(group)

        async def fetch(self, sql, *args):
            raise DriverError(code=5)

    class WatchedStore(SqliteStore):
        async def _connect(self):
            return Watched(await super()._connect())

    groups = []
    async with WatchedStore(path) as store:
        await store.append([Append("a", 0)])
        await store.append([Append("b", 0)])
        with pytest.raises(DriverError):
            await store.header("a")
    assert groups[1:] == [["b"]]

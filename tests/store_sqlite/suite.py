"""What both SQL stores promise beyond the protocol. `make()` gives a store on the same data."""

import asyncio
import random
from dataclasses import replace

import pytest

from runweave.core import (
    Append,
    Conflict,
    InvalidInput,
    MemoryStore,
    StorageError,
    block_on,
    copy_store,
    execute,
    read_journal,
)
from runweave.core.extend import read_ahead, read_stream
from runweave.testkit.stores import StoreSuite


async def outcome(call):
    try:
        await call
    except Conflict as error:
        return type(error)


async def contents(store):
    return [(replace(h, position=0), await store.read(h.stream)) for h in await store.headers()]


def random_write(rng, step):
    names, upto = rng.sample("abc", rng.randint(1, 2)), rng.choice([None, 1, 2, 9])
    if rng.random() < 0.25:
        return lambda store: store.delete(names, upto=upto)
    header = {"kind": f"k{step}", "status": rng.choice([None, "x", "y"])}
    header["summary"] = rng.choice([None, {"step": step}])
    rows = [{"step": step, "n": n} for n in range(rng.randint(0, 2))]
    appends = [Append(name, rng.randint(0, 3), rows, **header) for name in names]
    return lambda store: store.append(appends)


class SqlStoreSuite(StoreSuite):
    @pytest.fixture
    async def store(self, make, clock):
        async with make(clock=clock) as store:
            yield store

    async def test_headers_read_together_are_each_callers_own(self, store):
        await store.append([Append(f"s{n}", 0, summary={"n": n}) for n in range(0, 300, 2)])
        given_up = asyncio.ensure_future(store.header("s0"))
        reads = asyncio.gather(*(store.header(f"s{n}") for n in [0, *range(300)]))
        asyncio.get_running_loop().call_soon(given_up.cancel)
        twin, *headers = await reads
        assert [h and h.summary["n"] for h in headers] == [None if n % 2 else n for n in range(300)]
        assert twin == headers[0]
        assert twin.summary is not headers[0].summary

    @pytest.mark.parametrize("by_root", [False, True])
    async def test_streams_read_ahead_together_are_each_callers_own(self, store, by_root):
        for kind in "abc":
            await store.append(
                [Append(f"{kind}{n}", 0, [{"v": 1, "n": n}], root=f"r{n}") for n in range(0, 70, 2)]
            )
        asked = [0, *range(70)]
        reads = (read_ahead(store, [f"a{n}", f"b{n}"], f"r{n}" if by_root else None) for n in asked)
        found = await asyncio.gather(*reads)
        await store.delete([f"a{n}" for n in range(70)])  # so its entries must have come along
        for n, headers in zip(asked, found, strict=True):
            kinds = "" if n % 2 else "cba" if by_root else "ba"
            assert list(headers) == [f"{kind}{n}" for kind in kinds]
            if header := headers.get(f"a{n}"):
                assert await read_stream(store, f"a{n}", header=header) == [{"v": 1, "n": n}]

    async def test_a_name_that_cannot_be_read_fails_no_other_read(self, store):
        await store.append([Append("a", 0)])
        reads = store.header("a"), store.header("\ud800")
        good, bad = await asyncio.gather(*reads, return_exceptions=True)
        assert (good.stream, type(bad)) == ("a", InvalidInput)

    async def test_a_read_that_was_given_up_leaves_no_task_after_closing(self, make):
        tasks = asyncio.all_tasks()
        async with make() as store:
            await store.append([Append("a", 0)])
            read = asyncio.ensure_future(store.header("a"))
            await asyncio.sleep(0)
            read.cancel()
        assert asyncio.all_tasks() == tasks

    @pytest.mark.contract("K85")
    async def test_a_group_does_what_its_writes_would_do_in_turn(self, store, clock):
        rng, reference = random.Random(7), MemoryStore(clock=clock)
        for round in range(60):
            writes = [random_write(rng, round * 100 + n) for n in range(rng.randint(1, 12))]
            expected = [await outcome(write(reference)) for write in writes]
            assert await asyncio.gather(*(outcome(write(store)) for write in writes)) == expected
            assert await contents(store) == await contents(reference)
            clock.advance(1)

    @pytest.mark.contract("K85", "K72")
    async def test_a_value_that_cannot_be_stored_fails_only_its_writer(self, store):
        bad, good = await asyncio.gather(
            store.append([Append("a", 0, status="\ud800")]),
            store.append([Append("b", 0)]),
            return_exceptions=True,
        )
        assert isinstance(bad, InvalidInput)
        assert good is None
        assert [header.stream for header in await store.headers()] == ["b"]

    @pytest.mark.contract("K68", "K76")
    async def test_separate_connections_have_one_winner_and_no_deadlock(self, make):
        async with make() as a, make() as b, make() as c:
            for n in range(15):
                x, y = Append("x", n, [{}]), Append("y", n, [{}])
                writes = a.append([x, y]), b.append([y, x]), c.append([x, y])
                assert (await asyncio.gather(*map(outcome, writes))).count(None) == 1
                leases = (outcome(store.acquire(f"l{n}", 30)) for store in (a, b, c))
                assert (await asyncio.gather(*leases)).count(None) == 1

    @pytest.mark.contract("K76")
    async def test_no_stale_write_lands_after_a_takeover(self, make):
        async def write_until_lost(store, lease):
            n = 0
            while not await outcome(store.append([Append(lease.name, n, [{}])], lease=lease)):
                n += 1
            return n

        async with make() as old, make() as new:
            for name in "abcdefghij":
                writing = asyncio.create_task(write_until_lost(old, await old.acquire(name, 0)))
                await new.acquire(name, 30)
                seen = len(await new.read(name))
                assert await writing == seen

    @pytest.mark.contract("K78")
    async def test_racing_openers_share_one_schema(self, make):
        async def open_and_write(n):
            async with make() as store:
                await store.append([Append(f"s{n}", 0)])

        await asyncio.gather(*map(open_and_write, range(6)))
        async with make() as store:
            assert len(await store.headers()) == 6

    @pytest.mark.contract("K79")
    async def test_it_stays_open_until_its_last_block_ends(self, make):
        store = make()
        with pytest.raises(StorageError, match="is closed"):
            await store.read("a")
        async with store:
            async with store:
                await store.append([Append("a", 0, [{}])])
            assert await store.read("a") == [{}]
        with pytest.raises(StorageError, match="is closed"):
            await store.append([Append("b", 0)])

    @pytest.mark.contract("K74", "K79")
    async def test_closing_finishes_the_writes_under_way_and_leaves_no_task(self, make):
        before = asyncio.all_tasks()
        async with make() as store:
            write = asyncio.create_task(store.append([Append("a", 0, [{}])]))
            await asyncio.sleep(0)
        await write
        assert asyncio.all_tasks() == before
        async with store:
            assert await store.read("a") == [{}]

    @pytest.mark.contract("K79", "F12")
    async def test_a_second_loop_works_while_the_first_is_blocked(self, store):
        write = asyncio.create_task(store.append([Append("a", 0)]))
        await asyncio.sleep(0)
        for n in range(2):
            block_on(lambda n=n: store.append([Append("b", n, [{}])]), store=store)
        with pytest.raises(StorageError, match="not open on this event loop"):
            block_on(lambda: store.read("b"))
        await write
        assert [(h.stream, h.length) for h in await store.headers()] == [("a", 0), ("b", 2)]

    @pytest.mark.contract("K70")
    async def test_a_run_and_its_journal_are_copied_in_and_out(self, store):
        async def work(run):
            async with run.child("step"):
                pass

        source, back = MemoryStore(), MemoryStore()
        await execute(work, store=source, id="job")
        await source.append([Append("loose", 0, [{"n": 0}, {"n": 1}])])
        await source.delete(["loose"], upto=1)
        assert await copy_store(source, store) == await copy_store(store, back) == 3
        assert await contents(source) == await contents(store) == await contents(back)
        assert await read_journal(store, "job") == await read_journal(source, "job") != []

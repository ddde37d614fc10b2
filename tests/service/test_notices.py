"""A worker that is told which run has a message reads that run once, before it claims it."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from runweave import Run, execute, needs, tool
from runweave.core import Append, Cancelled, request_cancel
from runweave.effect import send_signal, wait_for
from runweave.service import Service, get_job
from runweave.store_postgres import PostgresStore
from runweave.store_sqlite import SqliteStore
from tests.store_postgres.test_faults import Proxy


class Telling(SqliteStore):
    """Tells its worker what a test says, and can hold back the methods named in `held`."""

    def __init__(self, path):
        super().__init__(path)
        self.held, self.waiting, self.resume = (), asyncio.Queue(), asyncio.Event()
        self.has_no_queue = asyncio.Event()

    async def watch(self, changed):
        self.tell = changed

    async def statuses(self, low, high, limit):
        rows = await super().statuses(low, high, limit)
        if low == "queued ":
            (self.has_no_queue.clear if rows else self.has_no_queue.set)()
        return rows

    async def hold(self, method):
        if method in self.held:
            self.waiting.put_nowait(method)
            await self.resume.wait()

    async def acquire(self, name, seconds):
        await self.hold("acquire")
        return await super().acquire(name, seconds)

    async def append(self, appends, *, lease=None):
        await self.hold("append")
        await super().append(appends, lease=lease)


def shipping(on_ship):
    @tool(effect="non_idempotent_write")
    async def ship() -> None:
        """Ship the parcel."""
        on_ship()

    @needs(ship)
    async def parcel(run: Run) -> str:
        await wait_for(run, "paid")
        await ship.run(run=run)
        return "shipped"

    return parcel


@asynccontextmanager
async def waiting(store, program):
    """Give the handle of a run that waits, under a worker that looks only when it is told to."""
    async with Service(store, [program], poll=3600) as service, asyncio.timeout(30):
        await (handle := await service.start(program, id="p")).idle()
        await store.has_no_queue.wait()  # or the run would have to take its turn
        yield handle


@pytest.mark.contract("S35")
@pytest.mark.parametrize("held", [["acquire"], ["acquire", "append"]])
@pytest.mark.parametrize("meanwhile", ["run", "cancel"])
async def test_what_is_stored_between_its_read_and_its_lease_counts(tmp_path, held, meanwhile):
    shipped, store = [], Telling(tmp_path / "runs.db")
    parcel = shipping(lambda: shipped.append(1))
    async with waiting(store, parcel) as handle, SqliteStore(tmp_path / "runs.db") as other:
        await send_signal(other, "p", "paid")
        store.held = held
        store.tell("control:p")
        for _ in held:
            await store.waiting.get()
        while "append" not in held and (await get_job(other, "p")).status != "running":
            await asyncio.sleep(0.001)
        if meanwhile == "run":
            await execute(parcel, "parcel", parcel.capabilities, store=other, id="p")
            store.resume.set()
            assert ((await handle.result()).output, shipped) == ("shipped", [1])
        else:
            await request_cancel(other, "p")
            store.resume.set()
            with pytest.raises(Cancelled):
                await handle.result()
            assert not shipped


@pytest.mark.contract("S19")
async def test_a_notice_about_something_else_makes_it_look(tmp_path):
    shipped, store = asyncio.Event(), Telling(tmp_path / "runs.db")
    async with waiting(store, shipping(shipped.set)):
        await send_signal(store, "p", "paid")
        store.tell("control:nobody")
        await shipped.wait()


@pytest.mark.live
@pytest.mark.contract("S35")
async def test_a_signal_is_three_round_trips_from_the_next_call(url):
    counts, shipped = [], asyncio.Queue()
    async with Proxy(url) as proxy, PostgresStore(url) as other:
        parcel = shipping(lambda: shipped.put_nowait(proxy.round_trips))
        async with Service(PostgresStore(proxy.url), [parcel], poll=3600), asyncio.timeout(60):
            front = Service(other, [parcel], work=False)
            while min(counts, default=4) > 3:  # others count preparing, or the end of a look
                await (handle := await front.start(parcel)).idle()
                await asyncio.sleep(0.05)
                proxy.round_trips = 0
                await send_signal(other, handle.id, "paid")
                counts.append(await shipped.get())
                await handle.result()
    assert min(counts) == 3


@pytest.mark.live
@pytest.mark.contract("S19")
@pytest.mark.parametrize("whole", [False, True])
async def test_a_notice_names_its_stream_only_to_those_who_watch_that_store(url, whole):
    import asyncpg

    ours, theirs, name = asyncio.Queue(), asyncio.Queue(), "control:it's \\ é"
    admin, schema = await asyncpg.connect(url), url.rpartition("=")[2] + "_other"
    await admin.execute(f"CREATE SCHEMA {schema}")
    async with PostgresStore(url) as store, PostgresStore(f"{url}_other") as other:
        watches = [asyncio.create_task(store.watch(ours.put_nowait))]
        watches.append(asyncio.create_task(other.watch(theirs.put_nowait)))
        try:
            async with asyncio.timeout(30):
                assert [await ours.get(), await theirs.get()] == [None, None]
                await store.append([Append("first", 0)])
                also = [store.delete(["first"])] if whole else []  # which one statement cannot do
                await asyncio.gather(store.append([Append(name, 0, status="unread")]), *also)
                await store.append([Append(each, 0, status="unread") for each in "ab"])
                await other.append([Append("own", 0, status="unread")])
                assert [await ours.get(), await ours.get()] == [name, None]
                assert await theirs.get() == "own"
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.wait(watches)
            await admin.execute(f"DROP SCHEMA {schema} CASCADE")
            await admin.close()

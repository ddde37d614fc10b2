"""Runs that sleep, wait for signals or have approvals that expire, under a worker."""

import asyncio
from datetime import timedelta

import pytest

from runweave import Inbox, MemoryStore, Run, RunweaveError, needs, tool
from runweave.core import Conflict, InvalidInput
from runweave.effect import ApprovalDenied, send_signal, sleep, wait_for
from runweave.ops.extend import what_comes_next
from runweave.service import Retries, Service, list_jobs
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ManualClock


async def nap(run: Run, seconds: float) -> str:
    await sleep(run, "nap", seconds)
    return "awake"


async def parcel(run: Run, count: int) -> list[int]:
    return [await wait_for(run, "scan") for _ in range(count)]


@pytest.mark.contract("S17")
async def test_a_sleep_ends_by_itself_across_a_restart(backend):
    async with backend.service(nap) as service:
        handle = await service.start(nap, 0.5)
        asleep = await handle.idle()
        assert [wait.name for wait in asleep.waits] == ["nap"]
    [job] = await list_jobs(backend.store, status="sleeping")
    assert (job.wakes_at, job.waits) == (asleep.wakes_at, asleep.waits)
    async with backend.service(nap):
        assert (await handle.result()).output == "awake"


@pytest.mark.contract("S17")
async def test_three_days_pass_on_a_manual_clock(backend):
    clock = ManualClock(1_800_000_000.000_123_4)
    async with backend.service(nap, clock=clock) as service:
        handle = await service.start(nap, timedelta(days=3).total_seconds())
        await handle.idle()
        clock.advance(timedelta(days=3))
        assert (await handle.result()).output == "awake"


@pytest.mark.live
@pytest.mark.parametrize("kind", ["temporal"])
@pytest.mark.contract("S17", "D12")
async def test_temporal_keeps_the_timer(backend):
    async with backend.service(nap) as service:
        await (await service.start(nap, 3600, id="a")).idle()
        workflow = backend.client.get_workflow_handle(f"{backend.prefix}nap/a")
        async for event in workflow.fetch_history_events(wait_new_event=True):
            if event.HasField("timer_started_event_attributes"):
                break
    assert 3500 < event.timer_started_event_attributes.start_to_fire_timeout.seconds <= 3600


@pytest.mark.contract("S5")
async def test_no_signal_is_lost_whenever_it_comes(backend, store):
    service = backend.service(parcel)
    handles = [await service.start(parcel, 6) for _ in range(3)]

    async def scan(handle):
        for n in range(1, 6):
            await send_signal(store, handle.id, "scan", n)
            await asyncio.sleep(0.003 * n)

    for handle in handles:
        await send_signal(store, handle.id, "scan", 0)  # while it is queued
    async with service, backend.service(parcel):
        await asyncio.gather(*map(scan, handles))
        assert [(await handle.result()).output for handle in handles] == [list(range(6))] * 3


@pytest.mark.contract("S5", "S13")
async def test_a_signal_is_kept_for_a_run_that_backs_off(backend, store):
    clock, faults = ManualClock(), [RunweaveError("Busy.", retry="safe")]

    async def main(run: Run) -> int:
        if faults:
            raise faults.pop()
        return await wait_for(run, "scan")

    async with backend.service(main, clock=clock, retries=Retries(pause=100)) as service:
        handle = await service.start(main)
        await backend.reaches(handle.id, "sleeping")
        await send_signal(store, handle.id, "scan", 7, clock=clock)
        clock.advance(200)
        assert (await handle.result()).output == 7


@pytest.mark.contract("S17")
async def test_an_approval_expires_with_nobody_there(backend, store):
    @tool(effect="destructive", approval_expires=3600)
    async def refund() -> None:
        """Refund."""

    @needs(refund)
    async def main(run: Run) -> None:
        await refund.run({}, run=run)

    clock = ManualClock(4e9)
    async with backend.service(main, clock=clock) as service:
        handle = await service.start(main)
        assert (await handle.result()).inbox
        clock.advance(3600)
        with pytest.raises(ApprovalDenied):
            await handle.result()
    assert await Inbox(store).items() == []


class Counting(SqliteStore):
    """Notes each stream that is read or listed."""

    seen = None

    def note(self, names):
        if self.seen is not None:
            self.seen.update(names)

    async def header(self, stream):
        self.note([stream])
        return await super().header(stream)

    async def headers(self, **query):
        self.note(header.stream for header in await super().headers(**query))
        return await super().headers(**query)

    async def statuses(self, low, high, limit):
        self.note(row[0] for row in await super().statuses(low, high, limit))
        return await super().statuses(low, high, limit)


@pytest.mark.contract("S18")
async def test_a_worker_reads_and_lists_no_sleeping_run_but_the_next(tmp_path):
    async with Counting(tmp_path / "runs.db") as store:
        async with Service(store, [nap, parcel]) as service:
            for n in range(10):
                await (await service.start(nap, 3600 + n, id=f"resting-{n}")).idle()
                await (await service.start(parcel, 1, id=f"resting-for-{n}")).idle()
        store.seen = set()
        async with Service(store, [nap, parcel], poll=0.001) as service:
            await (await service.start(nap, 0.05)).result()
    assert {name for name in store.seen if "resting" in name} == {"job:resting-0"}


@pytest.mark.contract("S18")
async def test_a_damaged_job_holds_up_no_other(caplog):
    from runweave.core.store import Append

    store = MemoryStore()
    service = Service(store, [nap], concurrency=1, poll=0.01)
    await service.start(nap, 0, id="damaged")
    await store.append([Append("job:damaged", 1, [{"v": 2, "t": "queued"}])])
    async with service:
        assert (await (await service.start(nap, 0.02)).result()).output == "awake"
    assert "damaged" in caplog.text


@pytest.mark.live
@pytest.mark.parametrize("kind", ["postgres"])
@pytest.mark.contract("S19")
async def test_postgresql_tells_a_worker_that_hardly_polls(backend, store):
    front = backend.service(parcel, work=False)
    async with backend.service(parcel, poll=3600):
        handle = await front.start(parcel, 1)
        await handle.idle()
        await send_signal(store, handle.id, "scan", 7)
        assert (await handle.result()).output == [7]


@pytest.mark.contract("K132")
async def test_a_signal_to_a_job_that_failed_before_it_began_is_kept_for_its_retry():
    store = MemoryStore()
    await Service(store, ["parcel"], work=False).start("parcel", "no number", id="p")
    async with Service(store, [parcel]) as service:
        with pytest.raises(InvalidInput):
            await service.handle("p").result()
    await send_signal(store, "p", "scan", 1)
    async with Service(store, [parcel]) as service:
        assert (await (await service.start(parcel, 1, id="p")).result()).output == [1]


@pytest.mark.contract("K132", "S38")
async def test_a_failed_job_keeps_a_signal_for_its_retry_and_the_sender_is_told(backend, caplog):
    store, faults = backend.store, [KeyError("a bad deploy")]

    async def order(run: Run) -> int:
        if faults:
            raise faults.pop()
        return await wait_for(run, "paid")

    async with backend.service(order) as service:
        handle = await service.start(order, id="o")
        await backend.reaches("o", "failed")
        await send_signal(store, "o", "paid", 20)
        assert "keeps the signal 'paid' for its retry" in caplog.text
        while await store.headers(kind="control", status="unread"):
            await asyncio.sleep(0.01)
        assert await what_comes_next(store, "o") == (
            "The run has failed. It goes on only after `runweave retry o`."
        )
        await handle.retry()
        assert (await handle.result()).output == 20
        assert await what_comes_next(store, "o") == "The run has completed."

        await (other := await service.start(order, id="c")).idle()
        assert await what_comes_next(store, "c") == "A worker takes it from here."
    await other.cancel()
    assert "is being cancelled" in await what_comes_next(store, "c")
    async with backend.service(order):
        await backend.reaches("c", "cancelled")
    assert "was cancelled" in await what_comes_next(store, "c")
    with pytest.raises(Conflict, match="has ended as cancelled"):
        await send_signal(store, "c", "paid", 20)


@pytest.mark.contract("S5", "S20")
async def test_runs_that_signals_wake_together_keep_to_the_workers_places(backend, store):
    working, most = set(), []

    async def main(run: Run) -> None:
        await wait_for(run, "go")
        working.add(run.execution.id)
        most.append(len(working))
        await asyncio.sleep(0.02)
        working.discard(run.execution.id)

    async with backend.service(main, concurrency=2) as service:
        handles = [await service.start(main) for _ in range(5)]
        await asyncio.gather(*(handle.idle() for handle in handles))
        await asyncio.gather(*(send_signal(store, handle.id, "go") for handle in handles))
        await asyncio.gather(*(handle.result() for handle in handles))
    assert (len(most), max(most) <= 2) == (5, True)


@pytest.mark.contract("S17")
async def test_each_programs_sleep_ends_among_programs_that_have_none(tmp_path):
    clock, store = ManualClock(), SqliteStore(tmp_path / "runs.db")
    sleeping = {"a": 900, "b": 60, "b c": 60, "d": 900, "f": 60}
    async with Service(store, dict.fromkeys(sleeping, nap), clock=clock) as service:
        for name, seconds in sleeping.items():
            await (await service.start(name, seconds, id=name)).idle()
    clock.advance(61)
    ours = dict.fromkeys(["0", "b", "b c", "c", "e", "f", "g"], nap)
    async with Service(store, ours, clock=clock) as service, asyncio.timeout(30):
        for id in ("b", "b c", "f"):
            assert (await service.handle(id).result()).output == "awake"

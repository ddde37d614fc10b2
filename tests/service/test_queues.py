"""Limits on runs at once and on their rate, and fairness between keys."""

import asyncio
from collections import Counter

import pytest

from runweave import MemoryStore, Run
from runweave.core import InvalidInput, verify_store
from runweave.core.extend import update_totals
from runweave.core.store import Append
from runweave.effect import ask
from runweave.service import Service, list_jobs
from runweave.service.engine import Job
from runweave.testkit import ManualClock


class Shop:
    """A program whose runs stay until they are let go, and that notes the most at once."""

    def __init__(self):
        self.order, self.inside, self.most = [], Counter(), Counter()
        self.go, self.arrived = asyncio.Event(), asyncio.Condition()

    async def serve(self, run: Run, customer: str) -> None:
        self.order.append(customer)
        self.inside.update([customer, "all"])
        self.most |= self.inside
        async with self.arrived:
            self.arrived.notify_all()
        await self.go.wait()
        await asyncio.sleep(0.01)
        self.inside.subtract([customer, "all"])

    async def has_seen(self, count):
        async with self.arrived:
            await self.arrived.wait_for(lambda: len(self.order) >= count)


async def queue_up(backend, shop, customers):
    front = backend.service(shop.serve)
    return [await front.start(shop.serve, customer, key=customer) for customer in customers]


@pytest.mark.contract("S20")
async def test_limits_hold_overall_and_for_each_key_over_two_workers(backend):
    shop = Shop()
    handles = await queue_up(backend, shop, "aaaaabbbbbcc")
    workers = [backend.service(shop.serve) for _ in range(2)]
    for worker in workers:
        worker.limit(shop.serve, concurrency=5, per_key=2)
    async with workers[0], workers[1]:
        await shop.has_seen(5)
        assert len(await list_jobs(backend.store, status="queued")) == 7
        shop.go.set()
        await asyncio.gather(*(handle.result() for handle in handles))
    assert (shop.most.pop("all"), max(shop.most.values()), len(shop.order)) == (5, 2, 12)
    assert not (await verify_store(backend.store)).damage


@pytest.mark.contract("S20")
async def test_a_waiting_run_takes_no_place(backend):
    async def main(run: Run, waits: bool) -> None:
        if waits:
            await ask(run, "go", "Go on?")

    service = backend.service(main, concurrency=1)
    service.limit(concurrency=1, per_key=1)
    async with service:
        assert (await (await service.start(main, True, key="a")).result()).status == "waiting"
        assert (await (await service.start(main, False, key="a")).result()).status == "completed"


@pytest.mark.contract("S22")
@pytest.mark.parametrize("bound", ["worker", "limit"])
async def test_keys_take_turns_however_long_one_backlog_is(backend, bound):
    shop = Shop()
    shop.go.set()
    handles = await queue_up(backend, shop, "aaaaaabbc")
    service = backend.service(shop.serve, concurrency=1 if bound == "worker" else 100)
    if bound == "limit":
        service.limit(concurrency=1)
    async with service:
        await asyncio.gather(*(handle.result() for handle in handles))
    assert (sorted(shop.order[:3]), sorted(shop.order[3:5])) == (list("abc"), list("ab"))


@pytest.mark.contract("S22")
async def test_one_keys_runs_start_oldest_first_and_programs_take_turns(backend):
    order = []

    async def first(run: Run, n: int) -> None:
        order.append(("first", n))

    async def second(run: Run, n: int) -> None:
        order.append(("second", n))

    service = backend.service(first, second, concurrency=1)
    handles = [await service.start(program, n) for program in (first, second) for n in range(3)]
    async with service:
        await asyncio.gather(*(handle.result() for handle in handles))
    assert order == [(name, n) for n in range(3) for name in ("first", "second")]


@pytest.mark.contract("S21")
async def test_no_more_start_in_any_period_than_the_rate(backend):
    clock, starts = ManualClock(), []

    async def main(run: Run) -> None:
        starts.append(clock.monotonic())

    async def completed(count):
        while len(await list_jobs(backend.store, status="completed")) < count:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)  # several polls, in which one too many would start

    workers = [backend.service(main, clock=clock) for _ in range(2)]
    for worker in workers:
        worker.limit(rate=3, per=60)
    async with workers[0], workers[1]:
        await workers[0].start(main)
        await completed(1)
        clock.advance(30)
        for _ in range(5):
            await workers[0].start(main)
        for count in (3, 4, 6):
            await completed(count)
            clock.advance(30)
    assert starts == [0, 30, 30, 60, 90, 90]


@pytest.mark.contract("S21")
async def test_the_record_of_starts_stays_short():
    async def main(run: Run) -> None: ...

    service = Service(store := MemoryStore(), [main], poll=0.01)
    service.limit(rate=20, per=0.01)
    async with service:
        await asyncio.gather(*[(await service.start(main)).result() for _ in range(140)])
    [queue] = await store.headers(kind="queue")
    assert queue.length >= 140 and queue.length - queue.start < 90
    found = await verify_store(store)
    assert (found.damage, found.unchecked) == ((), 0)


@pytest.mark.contract("S21", "K94")
async def test_a_rate_holds_while_its_record_is_begun_anew_and_all_has_checksums(backend):
    clock, starts, store = ManualClock(), [], backend.store

    async def main(run: Run) -> None:
        starts.append(clock.monotonic())

    service = backend.service(main, clock=clock)
    service.limit(rate=15, per=60)
    service.limit(rate=10, per=60)  # which shares the other's stream
    async with service:
        handles = [await service.start(main) for _ in range(110)]
        for last in range(10, 111, 10):
            while len(await list_jobs(store, status="completed", limit=200)) < last:
                await asyncio.sleep(0.01)
            clock.advance(60)
        assert starts == [60 * (number // 10) for number in range(110)]
        await update_totals(store)
        await handles[0].retry()  # which sets the status of its spending
        await handles[0].result()
        found, headers = await verify_store(store), await store.headers()
    assert (found.damage, found.unchecked) == ((), 0)
    assert [h.stream for h in headers if h.summary and "#crc" not in h.summary] == []
    assert [h.start > 0 for h in headers if h.kind == "queue"] == [True]


@pytest.mark.contract("S10")
async def test_a_bad_limit_is_refused():
    service = Service(MemoryStore(), [Shop().serve])
    for options in ({}, {"concurrency": 0}, {"per_key": 1.5}, {"rate": 1, "per": 0}):
        with pytest.raises(InvalidInput):
            service.limit(**options)
    with pytest.raises(InvalidInput, match="not one of"):
        service.limit("other", concurrency=1)
    async with service:
        with pytest.raises(InvalidInput, match="before `async with"):
            service.limit(concurrency=1)


@pytest.mark.contract("S20")
async def test_a_limit_on_all_programs_covers_one_that_is_scheduled_after_it():
    store, entered, go = MemoryStore(), asyncio.Queue(), asyncio.Event()

    async def report(run: Run) -> None:
        entered.put_nowait(run.execution.id)
        await go.wait()

    service = Service(store, poll=0.001)
    service.limit(concurrency=1)
    service.schedule(report, cron="0 2 1 1 *")
    handles = [await service.start(report) for _ in range(2)]
    async with service:
        await entered.get()
        assert [(await handle.info()).status for handle in handles] == ["running", "queued"]
        go.set()
        await handles[1].result()


@pytest.mark.contract("S20")
async def test_a_claim_between_the_counts_of_two_limits_is_noticed():
    class Raced(MemoryStore):
        """Has another worker claim a run just before the second limit is read for a claim."""

        reads = None

        async def header(self, stream):
            if stream == "job:b" and self.reads is None:
                self.reads = 0
            elif stream.startswith("queue:") and self.reads is not None:
                self.reads += 1
                if self.reads == 2:
                    await self.acquire("worker:other", 60)
                    started = {"t": "started", "worker": "other", "time": 1.0}
                    place = Append(stream, 0, [{"v": 1, "time": 1.0}])
                    await (await Job.load(self, "a")).add(started, along=(place,))
                    raced.set()
            return await super().header(stream)

    async def main(run: Run) -> None: ...

    raced, store = asyncio.Event(), Raced()
    service = Service(store, [main], poll=0.001)
    service.limit(concurrency=1)
    service.limit(per_key=5)
    second, _ = [await service.start(main, id=id) for id in "ba"]
    store.reads = None
    async with service:
        await raced.wait()
    assert (await second.info()).status == "queued"
    assert len(await store.read("job:b")) == 1

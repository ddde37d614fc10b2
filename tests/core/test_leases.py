"""Leases and the control stream, on a store that is slow or faulty at the worst moment."""

import asyncio

import anyio
import pytest

from runweave.core import (
    Cancelled,
    HeldLease,
    InvalidInput,
    InvalidPayload,
    LeaseLost,
    Leasing,
    MemoryJournal,
    MemoryStore,
    Run,
    StorageError,
    Usage,
    Waiting,
    execute,
    parsing,
    request_cancel,
    send_control,
)
from runweave.testkit import ManualClock


class Slow(MemoryStore):
    """Yields to other tasks on the way in and out, as a real store does."""

    async def acquire(self, name, seconds):
        lease = await super().acquire(name, seconds)
        await asyncio.sleep(0)
        return lease

    async def release(self, lease):
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        await super().release(lease)

    async def read(self, stream, start=0, limit=None):
        entries = await super().read(stream, start, limit)
        await asyncio.sleep(0)
        return entries


async def passing(clock, seconds):
    for _ in range(seconds):
        await asyncio.sleep(0)
        clock.advance(1)
        await asyncio.sleep(0)
        await asyncio.sleep(0)


@pytest.mark.parametrize("bad", [{"seconds": 0}, {"poll": 0}, {"seconds": float("nan")}])
def test_a_lease_needs_a_length_and_a_polling_interval(bad):
    with pytest.raises(InvalidInput, match="above zero"):
        Leasing(**bad)


@pytest.mark.contract("K19", "K57")
@pytest.mark.parametrize("while_taking", [False, True])
async def test_cancellation_leaves_no_lease_behind(while_taking):
    store = Slow()
    with anyio.CancelScope() as scope:
        if while_taking:
            scope.cancel()
        async with HeldLease(store, "t"):
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught
    assert await store.leased_until("t") is None


@pytest.mark.contract("K16")
async def test_a_refusal_that_comes_after_cancellation_does_not_replace_it():
    store = Slow()
    await store.acquire("t", 30)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await HeldLease(store, "t").__aenter__()
    assert scope.cancelled_caught


@pytest.mark.contract("K57")
@pytest.mark.parametrize("failure", [StorageError("locked"), OSError("foreign")])
@pytest.mark.parametrize("holder", ["lease", "run"])
async def test_a_lease_outlasts_a_failed_renewal(failure, holder):
    renewals = []

    class Flaky(MemoryStore):
        async def renew(self, lease, seconds):
            renewals.append(clock.monotonic())
            if len(renewals) == 1:
                raise failure
            await super().renew(lease, seconds)

    clock = ManualClock()
    store, policy = Flaky(clock=clock), Leasing(seconds=12, poll=60)
    lease = HeldLease(store, "t", policy=policy, clock=clock)
    run = Run(store=store, id="t", policies=[policy], clock=clock)
    async with lease if holder == "lease" else run:
        await passing(clock, 17)
    assert renewals == [4, 8, 12, 16]


async def test_polling_does_not_renew_each_time():
    clock = ManualClock()
    store = MemoryStore(clock=clock)
    async with Run(store=store, id="t", policies=[Leasing(seconds=40, poll=1)], clock=clock):
        start = clock.time()
        await passing(clock, 15)
        assert await store.leased_until("t") == start + 10 + 40


@pytest.mark.contract("K87")
async def test_a_cancel_request_to_a_stopped_run_ends_its_next_one_before_any_work():
    store = MemoryStore()
    with pytest.raises(Waiting):
        async with Run(store=store, id="t"):
            raise Waiting(())
    await request_cancel(store, "t")
    with pytest.raises(Cancelled):
        async with Run(store=store, id="t"):
            pytest.fail("the block ran")


@pytest.mark.contract("K87")
async def test_tasks_that_read_the_control_stream_at_once_see_each_entry_once():
    store = Slow()
    async with Run(store=store, id="t") as run:
        for n in range(3):
            await send_control(store, "t", {"n": n}, expected=n)
            await asyncio.gather(run.execution.refresh(), run.execution.refresh())
        assert [entry["n"] for entry in run.execution.control] == [0, 1, 2]


@pytest.mark.contract("K5", "K6")
async def test_a_run_stores_its_metadata_and_times_its_events_by_its_clock():
    store, clock, journal = MemoryStore(), ManualClock(), MemoryJournal()
    async with Run(store=store, id="t" * 256, clock=clock, journal=journal, metadata={"a": 1}):
        pass
    first = (await store.read(f"run:{'t' * 256}"))[0]
    assert (first["status"], first["metadata"]) == ("running", {"a": 1})
    assert journal.events[0].time.timestamp() == clock.time()
    assert journal.events[1].micros > journal.events[0].micros


@pytest.mark.contract("K72")
async def test_a_value_that_the_store_refuses_is_not_put_down_to_a_passing_fault():
    class Small(MemoryStore):
        async def append(self, appends, *, lease=None):
            raise InvalidInput("It takes at most 1 GB.")

    with pytest.raises(StorageError, match="at most 1 GB"):
        async with Run(store=Small()):
            pass


@pytest.mark.contract("K63", "K72")
def test_a_stored_value_that_a_constructor_refuses_is_damage_and_is_not_quoted():
    with pytest.raises(InvalidPayload, match="The record is malformed") as caught:
        with parsing("The record"):
            Usage.from_json({"tokens": "secret"})
    assert "secret" not in str(caught.value) and caught.value.__suppress_context__


@pytest.mark.contract("K57")
async def test_an_owner_overtaken_while_it_opens_its_run_has_lost_its_lease():
    clock, overtake = ManualClock(), []

    class Stalling(MemoryStore):
        async def headers(self, **filters):
            found = await super().headers(**filters)
            if overtake:
                await overtake.pop()()
            return found

    async def work(run):
        await run.flush()

    async def another_owner():
        clock.advance(3600)
        await execute(work, store=store, id="r")

    store = Stalling(clock=clock)
    await execute(work, store=store, id="r")
    overtake.append(another_owner)

    with pytest.raises(LeaseLost):
        await execute(work, store=store, id="r")

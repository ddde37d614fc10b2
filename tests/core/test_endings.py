"""What an execution stores as it goes and as it ends, when the store is slow or failing."""

import asyncio

import anyio
import pytest

from runweave.core import (
    Leasing,
    MemoryStore,
    Run,
    StorageError,
    execute,
    get_execution,
    read_journal,
    send_control,
)
from runweave.effect import Inbox, ask
from runweave.testkit import ManualClock


class Fickle(MemoryStore):
    """Takes a few turns of the event loop over each call, and fails when told to."""

    failing = ()
    appends = 0

    async def _pass(self, method):
        for _ in range(3):
            await asyncio.sleep(0)
        if method in self.failing:
            raise StorageError("The disk is full.") from OSError("ENOSPC")

    async def append(self, appends, *, lease=None):
        self.appends += 1
        await self._pass("append")
        await super().append(appends, lease=lease)

    async def read(self, stream, start=0, limit=None):
        await self._pass("read")
        return await super().read(stream, start, limit)


async def question(run):
    return (await ask(run, "q", "Well?")).text


@pytest.mark.contract("K74")
@pytest.mark.parametrize("waits", [False, True])
async def test_no_outcome_is_reported_that_the_store_did_not_take(waits):
    store = Fickle()

    async def work(run):
        store.failing = ["append"]
        return await question(run) if waits else None

    with pytest.raises(StorageError, match="full") as caught:
        await execute(work, store=store)
    assert isinstance(caught.value.__cause__, OSError)


async def test_a_failing_store_does_not_hide_the_error_that_ended_the_run():
    store = Fickle()
    with pytest.raises(ZeroDivisionError):
        async with Run(store=store):
            store.failing = ["append"]
            raise ZeroDivisionError


async def test_a_failure_to_look_for_late_answers_leaves_the_run_waiting():
    store = Fickle()

    async def work(run):
        store.failing = ["read"]
        await question(run)

    assert (await execute(work, store=store)).status == "waiting"


@pytest.mark.contract("K19")
async def test_a_cancelled_scope_still_stores_the_end_and_marks_answers_as_read():
    store = Fickle()
    with anyio.CancelScope() as scope:
        async with Run(store=store, id="t") as run:
            await send_control(store, "t", {}, expected=0)
            await run.execution.refresh()
            scope.cancel()
            await anyio.sleep_forever()
    assert (await get_execution(store, "t")).status == "cancelled"
    assert (await store.header("control:t")).status == "read"


@pytest.mark.contract("K58")
async def test_nothing_is_written_after_the_end():
    store = Fickle()
    async with Run(store=store, id="t") as run:
        pass
    before = store.appends
    run.emit("my.app", "late")
    with pytest.raises(StorageError, match="has ended"):
        await run.flush()
    assert store.appends == before


async def test_what_gathers_during_a_flush_follows_without_being_waited_for():
    store = Fickle()
    async with Run(store=store, id="t", clock=ManualClock()) as run:
        for name in ("first", "second"):
            run.emit("my.app", name)
            run.execution.flush_soon()
            await asyncio.sleep(0)
        await anyio.wait_all_tasks_blocked()
        assert [e.name for e in await read_journal(store, "t")] == ["started", "first", "second"]


async def test_events_are_stored_at_each_poll_but_an_idle_run_writes_nothing():
    store, clock = Fickle(), ManualClock()
    async with Run(store=store, id="t", clock=clock, policies=[Leasing(poll=1)]) as run:
        run.emit("my.app", "packed")
        for _ in range(3):
            await anyio.wait_all_tasks_blocked()
            clock.advance(1)
        assert store.appends == 2


@pytest.mark.contract("K87")
async def test_the_control_stream_is_marked_as_read_only_once_all_of_it_was_seen():
    store = MemoryStore()
    (item,) = (await execute(question, store=store, id="t")).inbox
    await Inbox(store).answer(item.id, "yes")
    assert (await store.header("control:t")).status == "unread"
    await execute(question, store=store, id="t")
    assert (await store.header("control:t")).status == "read"

    async with Run(store=store, id="t"):
        await send_control(store, "t", {}, expected=1)
    assert (await store.header("control:t")).status == "unread"

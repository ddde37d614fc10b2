import asyncio
import subprocess
import sys
import threading
import time
import uuid
from typing import get_type_hints

import anyio
import pytest

from runweave.core import (
    Budget,
    Cancellation,
    Cancelled,
    Capability,
    Checkpoint,
    DeadlineExceeded,
    Event,
    InvalidInput,
    MemoryJournal,
    MemoryStore,
    Run,
    Usage,
    execute,
    get_execution,
    new_id,
    read_journal,
    segment,
    unwrap_lone_error,
)
from runweave.core.extend import EffectId, InvocationId, RunId
from runweave.testkit import ManualClock, sequential_ids

READ = Capability("read", effect="read_only")


async def block(run, entered=None):
    async with run:
        if entered:
            entered.set()
        await anyio.sleep_forever()


async def blocked(run):
    entered = asyncio.Event()
    task = asyncio.create_task(block(run, entered))
    await entered.wait()
    return task


@pytest.mark.contract("K1")
async def test_ids_are_unique_time_ordered_uuid7s():
    ids = [new_id() for _ in range(10_000)]
    journal = MemoryJournal()
    async with Run(journal=journal) as run:
        for _ in range(100):
            run.emit("my.app", "ticked")
    events = [event.id for event in journal.events]

    for made in (ids, events):
        assert made == sorted(set(made))
    assert {uuid.UUID(id).version for id in [*ids, *events, run.id, run.execution.id]} == {7}
    assert Run(id="ticket-77").execution.id == "ticket-77"
    assert len({RunId, get_type_hints(Event.id.fget)["return"], EffectId, InvocationId, str}) == 5


def test_ids_stay_in_order_and_well_formed_while_the_clock_stands_still(monkeypatch):
    now = time.time_ns()
    monkeypatch.setattr(time, "time_ns", lambda: now)
    ids = [new_id() for _ in range(5000)]  # more than one millisecond has room for

    assert ids == sorted(set(ids)) == [str(uuid.UUID(id)) for id in ids]
    assert {(uuid.UUID(id).version, uuid.UUID(id).variant) for id in ids} == {(7, uuid.RFC_4122)}
    assert 0 <= (uuid.UUID(ids[-1]).int >> 80) - now // 1_000_000 < 10


def test_an_id_is_well_formed_in_a_process_whose_clock_is_held_at_zero():
    code = "import time, runweave.core as c; time.time_ns = lambda: 0; print(c.Run().id)"
    id = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    assert str(uuid.UUID(id)) == id


@pytest.mark.parametrize("id", ["", " ", "a\nb", "x" * 257, 7])
def test_an_unusable_execution_id_is_refused(id):
    with pytest.raises(InvalidInput, match="execution id"):
        Run(id=id)


@pytest.mark.contract("K2")
async def test_a_child_names_its_parent_and_keeps_the_root():
    async with Run(id="t") as root, root.child("a") as child, child.child("b") as grandchild:
        assert (root.parent, root.root) == (None, root)
        assert (grandchild.parent, grandchild.root) == (child, root)
        assert len({root.id, child.id, grandchild.id}) == 3
        assert grandchild.address == "t/a/b"


async def test_names_never_collide():
    texts = ["a/b", "a%2Fb", "a%00002Fb", "a~2", "a\n", "a", "é"]
    assert len({segment(text) for text in texts}) == len(texts)
    assert all(segment(text).isprintable() and "/" not in segment(text) for text in texts)
    async with Run() as run:
        assert len({run.unique("a"), run.unique("a"), run.unique("a~2")}) == 3


@pytest.mark.contract("K3")
async def test_a_child_shares_budget_and_journal_but_no_grant_or_metadata():
    journal = MemoryJournal()
    root = Run(grant=[READ], metadata={"user": "u"}, journal=journal, budget=Budget(tokens=9))
    async with root, root.child() as child:
        child.meter.charge(Usage(tokens=4))

    assert (list(child.grant), child.metadata, root.metadata) == ([], {}, {"user": "u"})
    assert root.meter.remaining("tokens") == 5
    assert child.id in {event.run_id for event in journal.events}


@pytest.mark.contract("K4")
async def test_no_child_outlives_its_parents_block():
    journal = MemoryJournal()
    async with Run(journal=journal) as root:
        task = await blocked(root.child())
        late = root.child()

    assert [e.type for e in journal.events][-3:] == [
        "run.cancelled",
        "child.cancelled",
        "run.completed",
    ]
    with pytest.raises(Cancelled):
        await task
    with pytest.raises(InvalidInput, match="not open"):
        await block(late)
    with pytest.raises(InvalidInput, match="only once"):
        await block(root)


@pytest.mark.contract("K5")
async def test_metadata_is_json_and_extensions_need_a_namespace_of_their_own():
    with pytest.raises(InvalidInput, match="not JSON"):
        Run(metadata={"when": object()})
    with pytest.raises(InvalidInput, match="namespace"):
        Budget(counters={"emails": 1})
    async with Run() as run:
        with pytest.raises(InvalidInput, match="namespace"):
            await Checkpoint.open(run, kind="notes", version=1)
        with pytest.raises(InvalidInput, match="needs a namespace"):
            run.emit("billing", "charged")
        with pytest.raises(InvalidInput, match="reserved"):
            run.emit("runweave.agent", "turn.started")


@pytest.mark.contract("K14")
async def test_cancelling_reaches_descendants_and_spares_parent_and_siblings():
    async with Run() as root, root.child() as sibling:
        with pytest.raises(Cancelled):
            async with root.child() as child:
                task = await blocked(child.child())
                child.cancel()
                child.cancel()
                assert child.child().cancellation.cancelled
        with pytest.raises(Cancelled):
            await task
        assert not root.cancellation.cancelled
        assert not sibling.cancellation.cancelled


@pytest.mark.contract("K15", "K16")
async def test_another_thread_interrupts_a_blocked_await():
    run = Run()
    task = await blocked(run)
    waiter = asyncio.create_task(run.cancellation.wait())
    await asyncio.sleep(0)
    assert not run.cancellation.cancelled
    assert not waiter.done()

    threading.Thread(target=run.cancel).start()

    with pytest.raises(Cancelled):
        await task
    await waiter
    assert run.cancellation.cancelled


@pytest.mark.contract("K16", "K19")
@pytest.mark.parametrize("how", ["task", "scope"])
async def test_the_callers_own_cancellation_passes_through_and_is_still_recorded(how):
    store = MemoryStore()
    run = Run(store=store, id="t")
    if how == "task":
        task = await blocked(run)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    else:
        with anyio.CancelScope() as scope:
            async with run:
                scope.cancel()
                await anyio.sleep_forever()
        assert scope.cancelled_caught

    assert (await read_journal(store, "t"))[-1].type == "run.cancelled"
    assert (await get_execution(store, "t")).status == "cancelled"
    assert await store.leased_until("t") is None


@pytest.mark.slow
@pytest.mark.contract("K19")
async def test_a_store_that_hangs_does_not_hang_a_cancelled_run():
    class Stuck(MemoryStore):
        stuck = False

        async def append(self, appends, *, lease=None):
            await (freed.wait() if self.stuck else super().append(appends, lease=lease))

    store, freed = Stuck(), asyncio.Event()
    run = Run(store=store)
    task = await blocked(run)
    store.stuck = True
    run.cancel()

    with pytest.raises(Cancelled):
        await task
    freed.set()


@pytest.mark.contract("K17")
async def test_a_deadline_only_shortens_and_ignores_the_wall_clock():
    clock = ManualClock()
    async with Run(timeout=10, clock=clock) as run:
        assert run.child(timeout=99).cancellation.remaining == 10
        assert run.child().cancellation.remaining == 10
        assert run.child(timeout=3).cancellation.remaining == 3
        clock.jump(3600)
        assert run.cancellation.remaining == 10


@pytest.mark.contract("K18")
async def test_a_deadline_interrupts_blocked_work_with_its_own_error():
    clock = ManualClock()
    async with Run(clock=clock) as root:
        task = await blocked(root.child(timeout=5))
        clock.advance(5)
        with pytest.raises(DeadlineExceeded):
            await task
    assert not issubclass(DeadlineExceeded, Cancelled)
    with pytest.raises(DeadlineExceeded):
        await block(Run(timeout=0.001))


@pytest.mark.contract("K18")
async def test_work_on_a_cancelled_or_expired_run_never_starts():
    cancelled, entered = Run(), asyncio.Event()
    cancelled.cancel()
    with pytest.raises(Cancelled):
        await block(cancelled, entered)
    with pytest.raises(DeadlineExceeded):
        await block(Run(timeout=0), entered)
    assert not entered.is_set()
    with pytest.raises(InvalidInput, match="NaN"):
        Cancellation(timeout=float("nan"))


@pytest.mark.contract("K42")
async def test_a_lone_failure_in_a_task_group_arrives_as_itself():
    async def fail():
        raise KeyError("x") from OSError()

    async def group(count):
        with unwrap_lone_error():
            async with anyio.create_task_group() as tasks:
                for _ in range(count):
                    tasks.start_soon(fail)

    with pytest.raises(KeyError) as caught:
        await group(1)
    assert isinstance(caught.value.__cause__, OSError)
    with pytest.raises(ExceptionGroup):
        await group(2)


@pytest.mark.contract("K83")
async def test_the_manual_clock_and_counted_ids_give_the_same_events_every_time():
    async def events():
        journal = MemoryJournal()
        async with Run(journal=journal, clock=ManualClock(), ids=sequential_ids()) as run:
            async with run.child():
                pass
        return [(event.id, event.time, event.type, dict(event.data)) for event in journal.events]

    assert await events() == await events()


async def test_attached_work_gets_a_fresh_address_each_time_and_its_parents_grant():
    async def work(run):
        return run.address, READ in run.grant

    async with Run(id="t", grant=[READ]) as root:
        outputs = [(await execute(work, "job", run=root)).output for _ in range(2)]
        named = await execute(work, "job", run=root, id="mine", grant=[])
        with pytest.raises(InvalidInput, match="comes from the parent"):
            await execute(work, run=root, store=MemoryStore())

    assert outputs == [("t/job", True), ("t/job~2", True)]
    assert named.output == ("t/mine", False)
    with pytest.raises(TypeError, match="budgt"):
        await execute(work, budgt=Budget())

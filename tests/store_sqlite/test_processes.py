"""Real processes that die, freeze, race and run out of room."""

import os
import shutil
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from runweave.core import Append, InProgress, LeaseLost, list_executions
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ManualClock
from tests.store_sqlite.child import hear, job, spawn, start_together, tell

ONCE_EACH = ["job/turn-0", "job/turn-1", "job/turn-2"]


@pytest.mark.contract("K80", "K84")
async def test_a_killed_run_resumes_at_once_and_repeats_no_effect(path, outbox):
    with spawn("die_after_an_effect", path, outbox) as child:
        assert child.wait() == -signal.SIGKILL
    assert outbox.read_text().split() == ONCE_EACH[:2]

    async with SqliteStore(path) as store:
        assert await job(store, "job", outbox) == 3

    assert outbox.read_text().split() == ONCE_EACH
    assert os.listdir(path.parent) == ["runs.db"]


@pytest.mark.contract("K74")
async def test_a_kill_loses_nothing_acknowledged_and_tears_no_write(path):
    for writes in (1, 30, 400):
        with spawn("count", path) as child:
            heard = [hear(child) for _ in range(writes)]
            child.kill()
            acknowledged = int([*heard, *child.stdout][-1])
        async with SqliteStore(path) as store:
            a, b = await store.read("a"), await store.read("b")
        assert a == b
        assert [entry["n"] for entry in a] == list(range(len(a)))
        assert len(a) - acknowledged in (1, 2)


@pytest.mark.contract("K84")
@pytest.mark.parametrize("swept", [False, True])
async def test_a_frozen_owner_is_alive_and_a_killed_one_is_not(path, tmp_path, swept):
    (link := tmp_path / "link.db").symlink_to(path)
    with spawn("hold", path) as child:
        assert hear(child) == "holding"
        child.send_signal(signal.SIGSTOP)
        async with SqliteStore(link) as store:
            assert await store.leased_until("job") is not None
            with pytest.raises(InProgress):
                await store.acquire("job", 30)

            child.kill()
            child.wait()
            if swept:
                async with SqliteStore(path) as other:
                    await other.acquire("other", 30)
            assert await store.leased_until("job") is None
            await store.acquire("job", 30)


@pytest.mark.contract("K84")
async def test_without_its_lock_file_an_owner_lasts_until_expiry(path):
    clock = ManualClock()
    async with SqliteStore(path, clock=clock) as one, SqliteStore(path, clock=clock) as two:
        stale = await one.acquire("job", 30)
        [lock] = path.parent.glob("*-owner-*")
        lock.unlink()
        with pytest.raises(InProgress):
            await two.acquire("job", 30)
        clock.advance(30)
        await two.acquire("job", 30)
        with pytest.raises(LeaseLost):
            await one.renew(stale, 30)


@pytest.mark.contract("K84")
async def test_an_owner_in_this_process_lives_until_its_store_closes(path):
    async with SqliteStore(path) as store:
        async with SqliteStore(path) as owner:
            await owner.acquire("job", 3600)
            with pytest.raises(InProgress):
                await store.acquire("job", 30)
        await store.acquire("job", 30)
    assert os.listdir(path.parent) == ["runs.db"]


@pytest.mark.contract("K85", "K72")
@pytest.mark.parametrize("resumer", ["the same process", "another"])
async def test_a_run_stops_at_a_full_disk_and_resumes_once_there_is_room(path, outbox, resumer):
    with spawn("fill_the_disk", path, outbox) as child:
        message = hear(child)
        assert str(path) in message
        assert "Make room" in message
        assert outbox.read_text().split() == ONCE_EACH[:2]
        if resumer == "the same process":
            tell(child)
            assert hear(child) == "3"
    async with SqliteStore(path) as store:
        assert await job(store, "job", outbox) == 3
    assert outbox.read_text().split() == ONCE_EACH


@pytest.mark.contract("K72")
async def test_a_read_only_folder_is_named_and_left_alone():
    folder = Path(tempfile.mkdtemp())  # unlike tmp_path, another user can reach it
    try:
        async with SqliteStore(folder / "old.db") as store:
            await store.append([Append("a", 0, [{}])])
        (folder / "old.db").chmod(0o666)
        folder.chmod(0o555)
        for name in ("old.db", "new.db"):
            with spawn("open_without_privileges", folder / name) as child:
                message = hear(child)
            assert name in message
            assert "you may write to" in message
        folder.chmod(0o700)
        assert os.listdir(folder) == ["old.db"]
        async with store:
            assert await store.read("a") == [{}]
    finally:
        folder.chmod(0o700)
        shutil.rmtree(folder)


@pytest.mark.slow
@pytest.mark.contract("K76", "K78")
async def test_eight_processes_create_one_file_and_race_for_executions(path, outbox):
    with ExitStack() as stack:
        children = start_together(stack, [("race", path, outbox, me) for me in range(8)])
        assert [child.wait() for child in children] == [0] * 8

    sent = outbox.read_text().split()
    assert len(sent) == len(set(sent)) == (8 * 5 + 5) * 3
    async with SqliteStore(path) as store:
        assert [run.status for run in await list_executions(store)] == ["completed"] * 45
    assert os.listdir(path.parent) == ["runs.db"]


@pytest.mark.slow
def test_the_log_stays_small_under_writers_that_never_pause(path):
    with ExitStack() as stack:
        children = start_together(stack, [("churn", path, me) for me in "abcdefgh"])
        largest = max(int(hear(child)) for child in children)
    assert largest < 40 * 2**20 < path.stat().st_size / 3

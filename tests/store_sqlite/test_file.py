"""The file itself: new, shared, locked, damaged, foreign or from the future."""

import asyncio
import logging
import sqlite3
import threading
import traceback
from contextlib import closing, suppress
from functools import partial

import pytest

from runweave.core import (
    Append,
    Conflict,
    CorruptData,
    InvalidInput,
    LeaseLost,
    StorageError,
    block_on,
)
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ManualClock


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@pytest.fixture
async def filled(path):
    async with SqliteStore(path) as store:
        await store.append([Append("a", 0, [{"n": n} for n in range(2000)], kind="k")])
    return path


@pytest.mark.contract("K75")
async def test_a_new_store_is_private_and_plain_to_query(path):
    async with SqliteStore(path) as store:
        await store.append([Append("a", 0, [{"n": 7}])], lease=await store.acquire("x", 30))
        assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]
    assert sql(path, "SELECT stream, seq, json_extract(entry, '$.n') FROM runweave_log") == [
        ("a", 0, 7)
    ]
    names = sql(path, "SELECT name FROM sqlite_master")
    assert {name.partition("_")[0] for (name,) in names} == {"runweave", "sqlite"}


@pytest.mark.contract("K75")
async def test_a_commit_waits_for_the_disk(path, monkeypatch):
    levels = []

    class Watched(sqlite3.Connection):
        def close(self):
            if self.total_changes:
                levels.extend(self.execute("PRAGMA synchronous").fetchone())
            super().close()

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Watched))
    async with SqliteStore(path) as store:
        await store.append([Append("a", 0)])
    assert set(levels) == {2}  # FULL


@pytest.mark.contract("K78")
async def test_an_application_keeps_its_own_tables_and_version(tmp_path):
    path = tmp_path / "app #1?.db"
    sql(path, "CREATE TABLE orders AS SELECT 7")
    sql(path, "PRAGMA user_version = 42")
    async with SqliteStore(path) as store:
        await store.append([Append("a", 0)])
    assert sql(path, "SELECT * FROM orders, pragma_user_version") == [(7, 42)]


@pytest.mark.contract("K78")
async def test_a_store_from_a_newer_version_is_left_untouched(filled):
    sql(filled, "INSERT INTO runweave_migrations VALUES ('999_future', '')")
    sql(filled, "PRAGMA journal_mode = DELETE")
    before = filled.read_bytes()
    with pytest.raises(StorageError, match="newer version"):
        async with SqliteStore(filled):
            pass
    assert filled.read_bytes() == before


@pytest.mark.contract("K72", "K79")
@pytest.mark.parametrize("keep", [50, 4096, 20_000, -4096, -10, b"x", b"date,amount\n" * 999])
async def test_a_truncated_or_foreign_file_is_refused_and_left_untouched(filled, keep):
    content = keep if isinstance(keep, bytes) else filled.read_bytes()[:keep]
    filled.write_bytes(content)
    threads = set(threading.enumerate())
    with pytest.raises(CorruptData, match=r"runs\.db .* left as it is"):
        async with SqliteStore(filled):
            pass
    assert filled.read_bytes() == content
    assert_ended(threads)


@pytest.mark.contract("K72")
@pytest.mark.parametrize("entry", ["'hunter2'", "CAST(x'68756e74657232ff' AS TEXT)", "'[]'"])
async def test_a_damaged_entry_is_corrupt_data_and_is_not_quoted(filled, entry):
    sql(filled, f"UPDATE runweave_entries SET entry = {entry} WHERE seq = 5")
    async with SqliteStore(filled) as store:
        with pytest.raises(CorruptData) as caught:
            await store.read("a")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.contract("K72")
async def test_a_path_that_cannot_be_a_file_is_named(filled):
    for path in (filled.parent, filled / "below.db"):
        with pytest.raises(StorageError, match="you may write to"):
            async with SqliteStore(path):
                pass
    with pytest.raises(InvalidInput, match="MemoryStore"):
        SqliteStore(":memory:")


@pytest.mark.contract("K77")
async def test_a_locked_file_fails_a_write_after_the_timeout(filled):
    with closing(sqlite3.connect(filled, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        async with SqliteStore(filled, timeout=0.05) as store:
            with pytest.raises(StorageError, match="locked by another connection"):
                await store.append([Append("b", 0)])
            other.execute("ROLLBACK")
            await store.append([Append("b", 0)])


@pytest.mark.contract("K77")
async def test_a_write_that_waits_for_a_lock_holds_up_no_read_and_no_closing(filled):
    with closing(sqlite3.connect(filled, isolation_level=None)) as other:
        async with SqliteStore(filled, timeout=3600) as store:
            other.execute("BEGIN IMMEDIATE")
            write = asyncio.create_task(store.append([Append("b", 0)]))
            for _ in range(5):
                assert await store.read("a", 1999) == [{"n": 1999}]
            assert not write.done()
            other.execute("ROLLBACK")
            await write

            other.execute("BEGIN IMMEDIATE")
            write = asyncio.create_task(store.append([Append("c", 0)]))
            await store.header("a")
        with pytest.raises(StorageError):
            await write


def assert_ended(threads_before):
    for thread in set(threading.enumerate()) - threads_before:
        thread.join(5)  # it has answered, but may not have returned yet
        assert not thread.is_alive()


@pytest.mark.contract("K79")
@pytest.mark.parametrize("turns", range(1, 6))
async def test_a_cancelled_block_leaves_no_thread_or_transaction(path, turns):
    threads = set(threading.enumerate())

    async def use():
        async with SqliteStore(path) as store:
            await store.acquire("x", 30)
            await asyncio.Event().wait()

    task = asyncio.create_task(use())
    for _ in range(turns**4):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert_ended(threads)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.contract("K85")
async def test_concurrent_writes_share_one_transaction(path):
    async with SqliteStore(path) as store:
        lease = await store.acquire("x", 30)
        log = path.with_name("runs.db-wal")
        before = log.stat().st_size
        await asyncio.gather(
            *(store.append([Append(f"s{n}", 0, [{}])]) for n in range(50)),
            store.acquire("y", 30),
            store.release(lease),
        )
        frames = log.read_bytes()[before:]
    commits = [at for at in range(0, len(frames), 24 + 4096) if any(frames[at + 4 : at + 8])]
    assert len(commits) == 1


async def test_debug_logs_hold_no_entry(path, caplog):
    with caplog.at_level(logging.DEBUG):
        async with SqliteStore(path) as store:
            await store.append([Append("a", 0, [{"secret": "hunter2"}])])
            await store.read("a")
    assert "hunter2" not in caplog.text


@pytest.mark.contract("F5")
async def test_a_long_stream_name_is_stored_once(path):
    async with SqliteStore(path) as store:
        await store.append([Append("x" * 500, 0, [{}] * 5000)])
    assert path.stat().st_size < 250_000


@pytest.mark.contract("K85")
async def test_only_a_release_is_made_up_for_once_a_fault_has_passed(path):
    async with SqliteStore(path, timeout=0) as store:
        lease = await store.acquire("t", 30)
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            given_up = asyncio.ensure_future(store.append([Append("given-up", 0)]))
            writes = asyncio.gather(
                store.append([Append("a", 0)]), store.release(lease), return_exceptions=True
            )
            asyncio.get_running_loop().call_soon(given_up.cancel)
            failures = await writes
        assert [type(failure.__cause__) for failure in failures] == [sqlite3.OperationalError] * 2

        await store.acquire("t", 30)
        assert await store.headers() == []


@pytest.mark.contract("K58")
async def test_the_holder_of_a_lease_can_delete(path):
    async with SqliteStore(path) as store:
        await store.append([Append("a", 0)])
        await store.delete(["a"], lease=await store.acquire("t", 30))
        assert await store.headers() == []


def test_ctrl_c_as_the_block_ends_leaves_no_thread_to_keep_the_process_alive(path):
    async def main():
        async with SqliteStore(path):
            asyncio.current_task().cancel()  # as `asyncio.run` does on Ctrl-C

    threads = set(threading.enumerate())
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert_ended(threads)


@pytest.mark.contract("K72")
@pytest.mark.parametrize("damage", ["name = x'61'", "length = 'x'", "updated = 1e300"])
async def test_a_header_of_the_wrong_type_is_corrupt_data(filled, damage):
    sql(filled, f"UPDATE runweave_streams SET {damage}")
    async with SqliteStore(filled) as store:
        with pytest.raises(CorruptData, match="header is damaged"):
            await store.headers()


@pytest.mark.contract("K76")
@pytest.mark.parametrize("steps", range(10))
async def test_a_loop_that_blocks_during_a_commit_holds_no_lock_and_loses_no_race(path, steps):
    async with SqliteStore(path) as store:
        ours = asyncio.create_task(store.append([Append("a", 0, [{"by": "us"}])]))
        for _ in range(steps):
            await asyncio.sleep(0)
        other, winners = SqliteStore(path, timeout=1), []
        with suppress(Conflict):
            block_on(lambda: other.append([Append("a", 0, [{"by": "them"}])]), store=other)
            winners.append({"by": "them"})
        with suppress(Conflict):
            await ours
            winners.append({"by": "us"})
        assert len(winners) == 1
        assert await store.read("a") == winners


@pytest.mark.contract("K76")
async def test_a_write_is_decided_again_if_its_lease_is_taken_after_it_was_read(path):
    class Interrupting(ManualClock):
        """A commit asks for the time as it begins, and again once a refusal has made it read."""

        meanwhile = ()

        def time(self):
            if self.meanwhile and (work := self.meanwhile.pop(0)):
                block_on(work, store=other)
            return super().time()

    clock, other = Interrupting(), SqliteStore(path, clock=ManualClock())
    async with SqliteStore(path, clock=clock) as store:
        lease = await store.acquire("x", 0)
        clock.meanwhile = [None, lambda: other.acquire("x", 30)]
        writes = store.append([Append("a", 1)]), store.append([Append("a", 0, [{}])], lease=lease)
        ends = await asyncio.gather(*writes, return_exceptions=True)
        assert [type(end) for end in ends] == [Conflict, LeaseLost]
        await store.append([Append("b", 0)])
        assert [header.stream for header in await store.headers()] == ["b"]


@pytest.mark.contract("K76")
@pytest.mark.parametrize("count", [1, 62, 63, 200])  # up to more than one statement holds
async def test_a_write_is_never_decided_by_rows_that_another_writer_has_changed(path, count):
    async with SqliteStore(path) as ours, SqliteStore(path) as theirs:
        lease = await ours.acquire("x", 30)
        await ours.append([Append("a", 0, [{}])], lease=lease)
        await theirs.append([Append("a", 1, [{}])])
        with pytest.raises(Conflict):
            await ours.append([Append("a", 1, [{"stale": True}] * count)], lease=lease)
        await ours.append([Append("a", 2, [{}])], lease=lease)

        await theirs.append([Append("a", 3, [{}])])
        await ours.append([Append("a", 4, [{"n": n} for n in range(count)])], lease=lease)
        assert await theirs.read("a") == [{}] * 4 + [{"n": n} for n in range(count)]

        await theirs.delete(["a"])
        await ours.append([Append("a", 0, [{}] * count)], lease=lease)
        await theirs.release(lease)
        with pytest.raises(LeaseLost):
            await ours.append([Append("a", count, [{}] * count)], lease=lease)
        assert await theirs.read("a") == [{}] * count

"""Copying a SQLite store into another store."""

import pytest

from runweave.core import (
    Append,
    Conflict,
    InProgress,
    MemoryStore,
    StorageError,
    copy_store,
    execute,
    list_executions,
)
from runweave.effect import Inbox, ask
from runweave.store_sqlite import SqliteStore
from tests.store_sqlite.child import job
from tests.store_sqlite.suite import contents


@pytest.fixture
async def source(path):
    async with SqliteStore(path) as store:
        yield store


async def question(run):
    return (await ask(run, "colour", "Which colour?")).text


async def ids(store):
    return [run.id for run in await list_executions(store)]


async def test_a_waiting_run_is_answered_and_finished_in_the_copy(source):
    [item] = (await execute(question, store=source, id="job")).inbox
    await copy_store(source, target := MemoryStore())
    assert await Inbox(target).items() == [item]

    await Inbox(target).answer(item.id, "red")
    assert (await execute(question, store=target, id="job")).output == "red"


async def test_an_interrupted_copy_holds_whole_runs_and_can_be_repeated(source, outbox):
    class Failing(MemoryStore):
        left = 1

        async def append(self, appends, *, lease=None):
            self.left -= 1
            if self.left == -1:
                raise StorageError("Gone.")
            await super().append(appends, lease=lease)

    for id in "abc":
        await job(source, id, outbox)
    with pytest.raises(StorageError):
        await copy_store(source, target := Failing())
    assert await contents(target) == (await contents(source))[-4:]

    assert await copy_store(source, target) == 8
    assert await copy_store(source, target) == 0
    assert await contents(target) == await contents(source)


async def test_copying_again_brings_what_the_source_has_gained_or_trimmed(source, outbox):
    await job(source, "job", outbox, turns=1)
    await source.append([Append("loose", 0, [{"n": 0}, {"n": 1}])])
    await copy_store(source, target := MemoryStore())
    await job(source, "job", outbox, turns=2)
    await source.delete(["loose"], upto=1)

    await copy_store(source, target)
    assert await contents(target) == await contents(source)


@pytest.mark.parametrize("where", ["source", "target"])
async def test_a_live_run_is_refused_and_the_rest_are_copied(source, outbox, where):
    target = MemoryStore()
    for id in ("live", "idle"):
        await job(source, id, outbox)
    await (source if where == "source" else target).acquire("live", 30)
    with pytest.raises(InProgress, match="'live' is in progress"):
        await copy_store(source, target)
    assert await ids(target) == ["idle"]


@pytest.mark.parametrize("how", ["unrelated", "went on", "answered", "both went on"])
async def test_another_history_in_the_target_is_left_alone(source, how):
    target = MemoryStore()
    [item] = (await execute(question, store=source, id="job")).inbox
    if how != "unrelated":
        await copy_store(source, target)
    if how == "answered":
        await Inbox(target).answer(item.id, "red")
    else:
        await execute(question, store=target, id="job")
    if how == "both went on":
        await execute(question, store=source, id="job")
    before = await contents(target)

    with pytest.raises(Conflict, match="another history of 'job'"):
        await copy_store(source, target)
    assert await contents(target) == before


async def test_a_stream_that_is_leased_under_its_own_name_is_refused(source):
    await source.append([Append("context:notes", 0, [{}])])
    await source.acquire("context:notes", 30)
    with pytest.raises(InProgress, match="context:notes"):
        await copy_store(source, MemoryStore())


async def test_every_page_of_streams_is_copied(source):
    await source.append([Append(f"s{n}", 0, root=f"r{n // 100}") for n in range(1100)])
    assert await copy_store(source, MemoryStore()) == 1100

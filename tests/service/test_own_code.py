"""A program's own code, which resumes, checks and replays all go through again."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from runweave import Agent, Inbox, MemoryStore, Run, needs, tool
from runweave.core import IdempotencyConflict, InvalidInput, delete_execution, execute
from runweave.effect import Diverged, ask, check_resume, is_replaying, replay, send_signal, wait_for
from runweave.service import Service, list_jobs
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel
from runweave.workflow import Workflow, step

from .test_check import everything


async def case(run: Run, number: int) -> None:
    await ask(run, "go", "Go on?")


def agent():
    return Agent("chat", ScriptedModel(respond=lambda _: "Hello."))


@pytest.mark.contract("S37")
async def test_a_start_with_an_id_happens_once_and_revives_nothing(backend):
    async def sweep(run: Run) -> None:
        for number in (1, 2):
            await asyncio.gather(*(service.start(case, number, id=f"c{number}") for _ in "ab"))
        await wait_for(run, "next")
        await service.start(case, 1, id="c1")
        with pytest.raises(IdempotencyConflict):
            await service.start(case, 9, id="c1")

    async with backend.service(case, sweep) as service:
        await (handle := await service.start(sweep, id="sweep")).idle()
        for id in ("c1", "c2"):
            await service.handle(id).idle()
            await service.handle(id).cancel()
            await backend.reaches(id, "cancelled")
        await delete_execution(backend.store, "c2")
        assert [each.verdict for each in await service.check()] == ["fits"]
        await send_signal(backend.store, "sweep", "next")
        await handle.result()
        await replay(backend.store, "sweep", partial(execute, sweep, "sweep"))
        await (await service.start(sweep, id="another")).idle()
        await service.handle("c2").idle()
    assert {job.id: job.status for job in await list_jobs(backend.store)}["c1"] == "cancelled"


@pytest.mark.contract("S37")
async def test_a_run_that_was_deleted_is_not_started_anew_from_a_resumable_step():
    async def begin(_: str, run: Run) -> None:
        await service.start(case, 1, id="c")
        await wait_for(run, "next")

    flow = Workflow("flow", step(begin, resumable=True))
    async with Service(store := MemoryStore(), [case, flow], poll=0.01) as service:
        await (handle := await service.start(flow, "", id="flow")).idle()
        await service.handle("c").idle()
        await service.handle("c").cancel()
        while (await service.handle("c").info()).status != "cancelled":
            await asyncio.sleep(0.01)
        await delete_execution(store, "c")
        await send_signal(store, "flow", "next")
        await handle.result()
    assert [job.id for job in await list_jobs(store)] == ["flow"]


@pytest.mark.contract("S37")
@pytest.mark.parametrize("call", ["start", "again", "retry", "send_signal", "send"])
async def test_what_a_resume_would_repeat_is_refused_outside_a_tool(call):
    service = Service(store := MemoryStore(), [case, agent()], work=False)
    await service.start(case, 1, id="c")
    act = {
        "start": partial(service.start, case, 1),
        "again": partial(service.start, case, 2, id="c", again=True),
        "retry": service.handle("c").retry,
        "send_signal": partial(send_signal, store, "c", "paid"),
        "send": partial(service.conversation("chat", "ann").send, "Hi"),
    }[call]

    @tool(effect="non_idempotent_write")
    async def inside() -> None:
        """Act."""
        await act()

    @needs(inside)
    async def main(run: Run) -> None:
        before = await everything(store)
        with pytest.raises(InvalidInput, match=r"every resume would.*inside a tool"):
            await act()
        assert await everything(store) == before
        await inside.run({}, run=run)

    await execute(main, "main", [inside], store=MemoryStore())


@pytest.mark.contract("S36")
async def test_no_write_of_a_checked_program_reaches_a_store(backend, tmp_path):
    store, loop, route = backend.store, asyncio.get_running_loop(), []

    async def cancel():
        await service.handle("c").cancel()

    def cancel_from_thread():
        with suppress(PermissionError):
            asyncio.run_coroutine_threadsafe(cancel(), loop).result()

    async def in_thread():
        (thread := threading.Thread(target=cancel_from_thread)).start()
        await asyncio.to_thread(thread.join)

    async def in_other_store():
        async with SqliteStore(tmp_path / "other.db") as other:
            await agent().run("Hi", store=other, run=None)

    async def answer():
        await Inbox(store).answer((await Inbox(store).items("c"))[0].id, "yes")

    async def main(run: Run) -> None:
        if route:
            await route[0]()
        await agent().run("Hi", store=MemoryStore(), run=None)  # which is its own
        await wait_for(run, "never")

    async with backend.service(case, main, agent()) as service:
        await (await service.start(case, 1, id="c")).idle()
        await (await service.start(main, id="main")).idle()
    before = await everything(store)
    assert {each.verdict for each in await service.check()} == {"fits"}
    for act in (
        cancel,
        answer,
        in_thread,
        in_other_store,
        lambda: loop.run_in_executor(None, cancel_from_thread),
        lambda: asyncio.create_task(send_signal(store, "c", "paid", id="1")),
        lambda: service.conversation("chat", "ann").send("Hi", id="1"),
        lambda: agent().run("Hi", store=store, run=None),
        lambda: store.delete(["job:c"]),
    ):
        route[:] = [act]
        checked = (await service.check())[-1]
        assert (checked.id, checked.verdict) == ("main", "unknown"), (act, checked.reason)
        assert "write to a store" in checked.reason and "into a tool" in checked.reason
    route[:] = [lambda: service.start(case, 2, id="new")]
    assert (await service.check())[-1].verdict == "changes"
    assert await everything(store) == before


@pytest.mark.contract("S36")
async def test_the_application_writes_on_during_a_check(backend):
    loop, entered, leave = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    originals = threading.Thread.start, ThreadPoolExecutor.submit

    async def main(run: Run) -> None:
        if is_replaying(run):
            await loop.run_in_executor(pool, int)  # which starts the pool's thread
            entered.set()
            await leave.wait()
        await wait_for(run, "go")

    def signal_from_thread():
        asyncio.run_coroutine_threadsafe(send_signal(backend.store, "b", "go"), loop).result()

    with ThreadPoolExecutor(1) as pool:
        async with backend.service(main) as service:
            await (await service.start(main, id="a")).idle()
            checking = asyncio.create_task(service.check())
            await entered.wait()
            handle = await service.start(main, id="b")
            await loop.run_in_executor(pool, signal_from_thread)
            await handle.result()
            leave.set()
            assert [each.verdict for each in await checking] == ["fits"]
    assert (threading.Thread.start, ThreadPoolExecutor.submit) == originals


@pytest.mark.contract("S36", "K88")
async def test_a_replay_and_a_task_that_outlives_a_check_leave_the_store_alone(store):
    tasks, go = [], asyncio.Event()

    async def late():
        await go.wait()
        await store.delete(["run:r"])

    async def leaves_a_task(run: Run) -> None:
        tasks.append(asyncio.create_task(late()))

    async def writes(run: Run) -> None:
        await store.delete(["run:r"])

    await execute(lambda _: asyncio.sleep(0), id="r", store=store)
    before = await everything(store)
    with pytest.raises(Diverged, match="write to the replayed store"):
        await replay(store, "r", partial(execute, writes))
    await check_resume(store, "r", partial(execute, leaves_a_task))
    go.set()
    with pytest.raises(PermissionError):
        await tasks[0]
    assert await everything(store) == before


@pytest.mark.contract("S37")
@pytest.mark.parametrize("in_a_tool", [False, True])
async def test_a_worker_is_no_part_of_the_run_that_opens_it(in_a_tool):
    told = asyncio.Event()

    async def on_inbox(item) -> None:
        await service.start(idle)
        told.set()

    async def idle(run: Run) -> None:
        pass

    async def job(run: Run) -> None:
        with pytest.raises(InvalidInput, match="durable run 'job'"):
            await service.start(idle)
        await ask(run, "go", "Go on?")

    async def work() -> None:
        """Work."""
        async with service:
            assert (await (await service.start(job, id="job")).idle()).status == "waiting"
            await told.wait()

    async def main(run: Run) -> None:
        await (as_tool.run(run=run) if in_a_tool else work())

    service = Service(MemoryStore(), [job, idle], on_inbox=on_inbox, poll=0.01)
    as_tool = tool(effect="idempotent_write")(work)
    await execute(main, "main", [as_tool], store=MemoryStore())

"""Cancellation at every await point leaves no task, lease, reservation or socket.

Each suspension of each task is counted. A sweep cancels at the first, then runs afresh and cancels
at the second, and so on until the run ends first. On SQLite the short form skips some.
"""

import asyncio
import gc
import itertools
import os
import socket
from collections.abc import Coroutine
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from urllib.parse import urlsplit

import anyio
import pytest

from runweave import Agent, Approver, MemoryStore, Run, Usage, needs, tool
from runweave.agent import TurnLimitReached
from runweave.core import Cancelled
from runweave.store_sqlite import SqliteStore
from runweave.testkit import Cassette, Exchange
from tests.providers.wire import CHAT
from tests.reliability.abuse import ABUSE, PATIENCE
from tests.reliability.programs import BUDGET, World, agent, audit, clean_run, finish, workflow, yes

pytestmark = [pytest.mark.timeout(0), pytest.mark.slow]
ways = pytest.mark.parametrize("way", ["run", "task", "scope", "task twice"])


class Counted(Coroutine):
    """A coroutine that calls back whenever it is suspended."""

    def __init__(self, inner, suspended):
        self._inner, self._suspended = inner, suspended

    def send(self, value):
        return self._count(self._inner.send(value))

    def throw(self, *error):
        return self._count(self._inner.throw(*error))

    def _count(self, awaited):
        self._suspended()
        return awaited

    def __await__(self):
        raise NotImplementedError

    def __getattr__(self, name):
        return getattr(self._inner, name)


@contextmanager
def at_suspension(number, act):
    loop, count = asyncio.get_running_loop(), itertools.count()

    def suspended():
        if next(count) == number:
            loop.call_soon(act)

    loop.set_task_factory(
        lambda loop, work, **options: asyncio.Task(Counted(work, suspended), loop=loop, **options)
    )
    try:
        yield
    finally:
        loop.set_task_factory(None)


async def cancelled_at(point, way, main, store):
    """Cancel in one of the ways, and check what is left. False if the run ended first."""
    run = Run(
        store=store, id="job", grant=main.capabilities, budget=BUDGET, policies=[Approver(yes)]
    )
    scope, before, reached = anyio.CancelScope(), asyncio.all_tasks(), []

    async def work():
        with scope, suppress(Cancelled):
            async with run:
                await main(run)

    def cancel():
        if not task.done():
            reached.append({"run": run, "scope": scope}.get(way, task).cancel())
            if way == "task twice" and len(reached) == 1:
                again.enter_context(at_suspension(point % 4, cancel))

    with at_suspension(point, cancel), ExitStack() as again:
        task = asyncio.create_task(work())
        assert (await asyncio.wait([task], timeout=PATIENCE))[0], f"it hangs at {point}"
    if not task.cancelled():
        task.result()
    while way == "task twice" and (rest := asyncio.all_tasks() - before):
        # The second one ends the wait for the clean-up, but must not end the clean-up.
        assert not (await asyncio.wait(rest, timeout=10))[1], f"cancelled at {point}"

    where = f"cancelled at {point}"
    assert run.meter.reserved == Usage(), where
    for root in {"job", *(header.root for header in await store.headers())}:
        assert await store.leased_until(root) is None, where
    await store.append([])  # the store's own task ends a write that it has accepted
    assert asyncio.all_tasks() == before, where
    return bool(reached)


@ways
@pytest.mark.parametrize("kept", ["memory", "sqlite"])
@pytest.mark.parametrize("program", [agent, workflow, audit])
async def test_a_run_cancelled_anywhere_leaves_nothing_and_resumes(
    program, kept, way, tmp_path, tally, caplog, capsys
):
    output, deeds = clean_run(program, tmp_path / "clean")
    stride = 11 if (kept, ABUSE) == ("sqlite", 1) else 1
    for point in itertools.count(len(way) % stride, stride):
        (folder := tmp_path / str(point)).mkdir()
        world = World(folder / "world")
        opening = nullcontext(MemoryStore()) if kept == "memory" else SqliteStore(folder / "db")
        async with opening as store:
            if not await cancelled_at(point, way, program(world), store):
                break
            assert (await finish(program, world, store)).output == output
        world.check(deeds)
        tally["points"] += 1
    gc.collect()
    capsys.readouterr()
    assert tally["points"] * stride > 10
    assert not caplog.records  # such as asyncio's, of an exception that nobody retrieved


def sockets_to(url):
    found = 0
    for number in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            each = socket.socket(fileno=number)
            try:
                found += each.getpeername()[1:2] == (urlsplit(url).port,)
            finally:
                each.detach()
    return found


@tool(effect="read_only")
async def add(a: int) -> int:
    """Add one."""
    return a + 1


@ways
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_call_over_http_cancelled_anywhere_leaves_no_socket(streamed, way, tally):
    @needs(add)
    async def main(run):
        caller = Agent("caller", model, tools=[add], max_turns=2)
        with suppress(TurnLimitReached):
            if not streamed:
                return await caller.run("Go", run=run)
            async with caller.stream("Go", run=run) as events:
                async for _ in events:
                    pass

    gc.disable()  # or the collector would close what was forgotten
    try:
        with Cassette(Exchange(CHAT.path, CHAT.reply()), repeat=True) as server:
            for point in itertools.count():
                async with CHAT.connect(base_url=server.url) as model:
                    reached = await cancelled_at(point, way, main, MemoryStore())
                assert not sockets_to(server.url), f"cancelled at {point}"
                if not reached:
                    break
                tally["points"] += 1
    finally:
        gc.enable()
    assert tally["points"] > 20

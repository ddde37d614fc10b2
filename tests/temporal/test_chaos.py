"""Many runs on several workers, while all that can fail does."""

import asyncio
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from runweave import Budget, BudgetExceeded, Inbox
from runweave.core import list_executions
from runweave.store_postgres import PostgresStore
from runweave.temporal import Remote
from tests.store_postgres.server import PASSWORD, own_server
from tests.temporal.workers import Workers

__all__ = ["own_server"]

LETTERS = 4
ENOUGH = Budget(tool_calls=2 * LETTERS, turns=30)  # a call that was stopped unsent is charged too
TOO_LITTLE = Budget(tool_calls=2, turns=30)
ENDS = {ENOUGH: "completed", TOO_LITTLE: "out of budget"}


class Receiver:
    """Counts each POST, and can hold back the reply to one while a fault strikes its sender."""

    def __init__(self):
        self.posts = Counter()
        self.trap = None

    async def serve(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            _, id, letter = head.split()[1].split("/")
            self.posts[id, int(letter)] += 1
            if self.trap and self.posts.total() >= self.trap[0] and id.startswith("run"):
                (_, fault, struck), self.trap = self.trap, None
                pid = int(head.partition("Worker: ")[2].split()[0])
                struck.set_result(asyncio.create_task(fault(pid, id)))
                await struck.result()
            writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        writer.close()

    async def strike(self, fault, *, after):
        struck = asyncio.get_running_loop().create_future()
        self.trap = self.posts.total() + after, fault, struck
        await (await struck)


class Faults:
    """Each is given the worker that is waiting for a reply, and the run that it is sending for."""

    def __init__(self, workers, database, remote):
        self.workers, self.database, self.remote = workers, database, remote
        self.victims = []

    def worker(self, pid):
        return next(process for process in self.workers.logs if process.pid == pid)

    async def kill(self, pid, id):
        self.victims.append(id)
        self.worker(pid).kill()
        await asyncio.to_thread(self.workers.wait_for, self.workers.start())

    async def freeze(self, pid, id):
        self.victims.append(id)
        self.worker(pid).send_signal(signal.SIGSTOP)
        await self.remote.outcome(id)  # which takes another worker, and so the end of the lease
        self.worker(pid).send_signal(signal.SIGCONT)

    async def restart(self, pid, id):
        await asyncio.to_thread(self.database.stop, "immediate")
        await asyncio.to_thread(self.database.start)


async def ending(remote, id):
    try:
        return (await remote.outcome(id)).status
    except BudgetExceeded:
        return "out of budget"


async def doubts_in(inbox):
    """Close the reports of workers that woke without their lease, and give the other items."""
    items = await inbox.items()
    for item in items:
        if item.subject == "late_write":
            await inbox.answer(item.id, "The receiver's count is checked.")
    return [item for item in items if item.subject != "late_write"]


async def settle(inbox, remote, receiver):
    """Resolve each doubt by the receiver's record, and give the letters that had not arrived.

    On a busy machine a healthy worker may miss its lease too, and so raise a further doubt.
    """
    unsent = set()
    while items := await doubts_in(inbox):
        for item in items:
            letter = item.execution_id, int(item.details["input"]["url"][-1])
            unsent |= {letter} - receiver.posts.keys()
            await inbox.resolve(item.id, "failed" if letter in unsent else "completed")
        for item in items:
            await ending(remote, item.execution_id)
    return unsent


async def run_through_faults(remote, receiver, faults, to):
    """Submit 200 runs, and 20 that cannot afford all their letters, in a wave for each fault."""
    budgets = {}
    for fault in (faults.kill, faults.freeze, faults.restart, faults.kill, faults.kill):
        wave = {f"run-{len(budgets) + n}": ENOUGH for n in range(40)}
        wave |= {f"poor-{len(budgets) + n}": TOO_LITTLE for n in range(4)}
        await asyncio.gather(
            receiver.strike(fault, after=50),
            *(remote.submit({"to": to}, id=id, budget=budget) for id, budget in wave.items()),
        )
        budgets |= wave
    return budgets


@pytest.mark.live
@pytest.mark.timeout(600)
@pytest.mark.contract("D13", "D7", "D11", "D1")
async def test_no_post_arrives_twice_whatever_fails(own_server, server, client, queue, tmp_path):
    receiver = Receiver()
    flags = ("--temporal", server("temporal"), "--store", own_server.url, "--task-queue", queue)
    program = Path(__file__).with_name("courier.py")
    with Workers(tmp_path, program, *flags, "--lease", 4, "--concurrency", 15) as workers:
        for process in [workers.start() for _ in range(3)]:
            workers.wait_for(process)
        async with (
            await asyncio.start_server(receiver.serve, "127.0.0.1", 0) as listener,
            PostgresStore(own_server.url) as store,
        ):
            to = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
            remote, inbox = Remote(client, store, task_queue=queue), Inbox(store)
            faults = Faults(workers, own_server, remote)
            budgets = await run_through_faults(remote, receiver, faults, to)

            endings = {id: await ending(remote, id) for id in budgets}
            doubts = {item.execution_id: item.kind for item in await doubts_in(inbox)}
            assert set(receiver.posts.values()) == {1}
            assert set(doubts.values()) == {"in_doubt"}
            assert doubts.keys() >= set(faults.victims)
            assert endings == {
                id: "waiting" if id in doubts else ENDS[budgets[id]] for id in budgets
            }

            unsent = await settle(inbox, remote, receiver)
            for id in doubts:
                assert await ending(remote, id) == ENDS[budgets[id]]
            stored = await list_executions(store)

    assert set(receiver.posts.values()) == {1}
    sent = Counter(id for id, _ in receiver.posts)
    assert len(stored) == len(budgets) == 220
    for run in stored:
        assert sent[run.id] <= run.usage.tool_calls <= budgets[run.id].limit("tool_calls")
        assert run.usage.turns <= budgets[run.id].limit("turns")
    due = {(id, n) for id in budgets if budgets[id] is ENOUGH for n in range(LETTERS)}
    assert due <= receiver.posts.keys() | unsent
    assert not any(PASSWORD in log.read_text() for log in workers.logs.values())

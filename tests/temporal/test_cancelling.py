"""Cancelling, terminating and deadlines, against a real Temporal server."""

import asyncio
import time
from contextlib import suppress

import pytest
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import CancelledError
from temporalio.worker import Worker as TemporalWorker

from runweave import Inbox, RunweaveError
from runweave.core import (
    Cancelled,
    DeadlineExceeded,
    get_execution,
    request_cancel,
)
from runweave.effect import ask
from tests.temporal.application import Onboarding
from tests.temporal.desk import desk, handle, remote, serve, store

__all__ = ["desk", "handle", "remote", "serve", "store"]

pytestmark = pytest.mark.live


@pytest.mark.contract("D9")
async def test_terminating_the_workflow_stops_the_work(serve, desk, remote, handle):
    async with serve(desk.main, lease=4):
        id = await remote.submit("hang")
        await desk.hanging.wait()
        await handle(id).terminate()
        await desk.stopped.wait()


@pytest.mark.contract("D9")
@pytest.mark.parametrize("state", ["hang", "ask"])
@pytest.mark.parametrize("through", ["store", "temporal"])
async def test_cancelling_ends_a_run_that_works_or_waits(
    serve, desk, remote, store, handle, state, through
):
    async with serve(desk.main):
        id = await remote.submit(state)
        await (desk.hanging.wait() if state == "hang" else remote.outcome(id))
        await (request_cancel(store, id) if through == "store" else handle(id).cancel())

        with pytest.raises(WorkflowFailureError) as ended:
            await handle(id).result()
        assert isinstance(ended.value.cause, CancelledError) == (through == "temporal")
        with pytest.raises(Cancelled):
            await remote.outcome(id)
        assert (await get_execution(store, id)).status == "cancelled"
        assert (await remote.run("again", id=id)).output == "again"
    assert desk.starts == {state: 1, "again": 1}


@pytest.mark.contract("D9")
async def test_a_queued_run_is_cancelled_unstarted_unless_it_is_submitted_again(
    serve, remote, store
):
    started = []

    async def main(run, input):
        started.append(run.execution.id)
        await run.execution.refresh()
        run.check()

    for id in "ab":
        await remote.cancel(await remote.submit(id=id))
    await remote.submit(id="b")
    async with serve(main):
        with pytest.raises(Cancelled):
            await remote.outcome("a")
        assert (await remote.outcome("b")).status == "completed"
    assert started == ["b"]


@pytest.mark.contract("D9")
async def test_cancelling_the_caller_cancels_the_run(serve, desk, remote):
    async with serve(desk.main):
        caller = asyncio.create_task(remote.run("hang", id="a"))
        await desk.hanging.wait()
        caller.cancel()
        await desk.stopped.wait()
        with pytest.raises(Cancelled):
            await remote.outcome("a")


@pytest.mark.contract("D10")
async def test_the_deadline_stops_the_run_on_its_worker(serve, desk, remote):
    async with serve(desk.main):
        id = await remote.submit("hang", timeout=3)
        with pytest.raises(DeadlineExceeded):
            await remote.outcome(id)
    assert desk.stopped.is_set() == desk.hanging.is_set()


@pytest.mark.contract("D10")
async def test_the_deadline_counts_queueing_and_holds_without_a_worker(serve, desk, remote):
    with pytest.raises(DeadlineExceeded, match="Check that a worker serves"):
        await remote.run("late", id="a", timeout=0.5)
    async with serve(desk.main):
        with pytest.raises(DeadlineExceeded):
            await remote.outcome("a")
    assert not desk.starts


@pytest.mark.contract("D10")
async def test_the_timeout_starts_anew_on_waking(serve, remote, store):
    deadlines = []

    async def main(run, input):
        deadlines.append(time.time() + run.cancellation.remaining)
        await ask(run, "go", "Go on?")

    async with serve(main):
        waiting = await remote.run(timeout=1000)
        answered = time.time()
        await Inbox(store).answer(waiting.inbox[0].id, "yes")
        await remote.outcome(waiting.id)
    assert deadlines[0] < answered + 1000 < deadlines[1]


@pytest.mark.contract("D6", "D9")
async def test_cancelling_an_applications_workflow_cancels_its_run(
    serve, desk, remote, client, queue
):
    own = f"{queue}-own"
    async with serve(desk.main), TemporalWorker(client, task_queue=own, workflows=[Onboarding]):
        arguments = [queue, await remote.prepare("hang", id="a")]
        parent = await client.start_workflow(Onboarding.run, args=arguments, id=own, task_queue=own)
        await desk.hanging.wait()
        await parent.cancel()
        with pytest.raises(Cancelled):
            await remote.outcome("a")


@pytest.mark.contract("K97")
@pytest.mark.parametrize(("first", "left"), [("raise", "cancelled"), ("pass", "completed")])
async def test_cancelling_holds_for_a_run_that_had_ended_and_is_queued_again(
    serve, desk, remote, store, first, left
):
    async with serve(desk.main):
        with suppress(RunweaveError):
            await remote.run(first, id="t")
    await remote.submit("again", id="t")
    await request_cancel(store, "t")

    async with serve(desk.main):
        with pytest.raises(Cancelled):
            await remote.outcome("t")
        assert (await get_execution(store, "t")).status == left
        await request_cancel(store, "t")
        assert (await remote.run("last", id="t")).output == "last"
    assert desk.starts == {first: 1, "last": 1}

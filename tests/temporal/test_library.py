"""Workers and callers in one process, against a real Temporal server."""

import asyncio
import time
from functools import partial

import pytest
from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.worker import Worker as TemporalWorker

from runweave import Agent, Budget, Inbox, MemoryStore, RunweaveError, needs, tool
from runweave.core import (
    Append,
    BudgetExceeded,
    InvalidInput,
    InvalidPayload,
    Leasing,
    NotFound,
    StorageError,
    execute,
)
from runweave.effect import OutcomeUnknown
from runweave.service import list_jobs
from runweave.temporal import DispatchError, Remote, Worker
from runweave.testkit import ScriptedModel
from runweave.workflow import Workflow
from tests.service.test_guards import Guard, guarded
from tests.service.test_values import everything_in
from tests.temporal.application import Onboarding
from tests.temporal.desk import MISDEEDS, desk, handle, history_of, remote, serve, store

__all__ = ["desk", "handle", "remote", "serve", "store"]

pytestmark = pytest.mark.live


@pytest.mark.contract("D5", "D8", "D12")
async def test_an_agent_waits_is_answered_and_leaves_no_content_in_temporal(
    serve, remote, store, handle
):
    refunded = []

    @tool(effect="destructive")
    async def refund(order: str) -> str:
        """Refund an order."""
        refunded.append(order)
        return "secret-receipt"

    model = ScriptedModel().queue_call("refund", {"order": "secret-7"}).queue_text("secret-reply")
    async with serve(Agent("support", model, tools=[refund])):
        waiting = await remote.run("secret-prompt", id="ticket-77")
        assert waiting.status == "waiting"
        assert waiting.inbox == tuple(await Inbox(store).items())

        await Inbox(store).answer(waiting.inbox[0].id, "yes", by="secret-person")
        await handle("ticket-77").result()

    done = await remote.outcome("ticket-77")
    assert (done.output, done.usage.turns, refunded) == ("secret-reply", 2, ["secret-7"])
    history = await history_of(handle("ticket-77"))
    assert b"ticket-77" in history
    assert b"secret" not in history


@pytest.mark.contract("D8")
async def test_a_waiting_run_holds_no_worker_and_an_answer_needs_none(serve, desk, remote, store):
    async with serve(desk.main, concurrency=1):
        waiting = await remote.run("ask")
        assert (await remote.run("other")).output == "other"
        assert await store.leased_until(waiting.id) is None

    await Inbox(store).answer(waiting.inbox[0].id, "blue")
    async with serve(desk.main):
        assert (await remote.outcome(waiting.id)).output == "blue"
    assert desk.starts == {"ask": 2, "other": 1}


@pytest.mark.contract("D8", "D11")
async def test_settling_a_store_wide_key_wakes_every_run_that_waits_for_it(serve, remote, store):
    paid = []

    @tool(effect="non_idempotent_write", key=lambda arguments: arguments["bill"], scope="store")
    async def pay(bill: str) -> str:
        """Pay a bill."""
        paid.append(bill)
        raise OutcomeUnknown("The bank did not answer.")

    @needs(pay)
    async def main(run, bill):
        return (await pay.run({"bill": bill}, run=run)).output

    async with serve(main):
        first, second = await remote.run("A-17"), await remote.run("A-17")
        assert first.inbox == second.inbox
        await Inbox(store).resolve(first.inbox[0].id, "completed", output="paid")
        assert [(await remote.outcome(run.id)).output for run in (first, second)] == ["paid"] * 2
    assert paid == ["A-17"]


@pytest.mark.contract("D11")
async def test_a_signal_too_many_runs_nothing(serve, desk, remote, store, handle):
    async with serve(desk.main):
        waiting = await remote.run("ask")
        await handle(waiting.id).signal("wake")
        attempts = 0
        async for event in handle(waiting.id).fetch_history_events(wait_new_event=True):
            attempts += event.HasField("activity_task_completed_event_attributes")
            if attempts == 2:
                break
    assert desk.starts == {"ask": 1}


@pytest.mark.contract("D5", "D11", "D12")
async def test_errors_arrive_unretried_and_submitting_again_resumes(serve, desk, remote, handle):
    async with serve(desk.main):
        with pytest.raises(RunweaveError, match="raised ValueError"):
            await remote.run("raise", id="a")
        with pytest.raises(WorkflowFailureError) as failed:
            await handle("a").result()
        assert failed.value.cause.type == "invocation"
        assert b"secret" not in await history_of(handle("a"))

        with pytest.raises(BudgetExceeded) as exceeded:
            await remote.run("spend", id="b", budget=Budget(tokens=5))
        assert exceeded.value.resource == "tokens"
        assert (await remote.run("spend", id="b", budget=Budget(tokens=10))).usage.tokens == 10
    assert desk.starts == {"raise": 1, "spend": 2}


@pytest.mark.contract("D11")
@pytest.mark.parametrize("misdeed", MISDEEDS)
async def test_no_program_stops_its_worker_or_is_retried_for_ever(serve, desk, remote, misdeed):
    async with serve(desk.main):
        with pytest.raises(RunweaveError, match="raised"):
            await remote.run(misdeed)
        assert (await remote.run("next")).output == "next"
    assert desk.starts == {misdeed: 1, "next": 1}


@pytest.mark.contract("D5")
async def test_a_run_submitted_to_another_queue_is_left_by_the_first(
    serve, desk, remote, client, store, queue, handle
):
    await remote.submit("old", id="a")
    moved = Remote(client, store, task_queue=f"{queue}-new")
    await moved.submit("new", id="a")
    async with serve(desk.main):
        with pytest.raises(WorkflowFailureError):
            await handle("a").result()
    assert not desk.starts
    async with serve(desk.main, task_queue=moved.task_queue):
        assert (await moved.outcome("a")).output == "new"


@pytest.mark.contract("D8")
async def test_a_reply_that_a_local_run_took_first_still_ends_the_wait(serve, desk, remote, store):
    async with serve(desk.main):
        waiting = await remote.run("ask")
    await Inbox(store).answer(waiting.inbox[0].id, "blue")
    await execute(partial(desk.main, input="ask"), "main", store=store, id=waiting.id)
    async with serve(desk.main):
        assert (await remote.outcome(waiting.id)).output == "blue"


@pytest.mark.contract("D8")
async def test_the_watch_for_replies_outlives_any_failure(
    serve, desk, remote, store, handle, monkeypatch
):
    async def fail_once(**query):
        monkeypatch.undo()
        failed.set()
        raise RuntimeError

    failed = asyncio.Event()
    async with serve(desk.main):
        waiting = await remote.run("ask", id="a")
        monkeypatch.setattr(store, "headers", fail_once)
        await failed.wait()
        await Inbox(store).answer(waiting.inbox[0].id, "blue")
        await handle("a").result()
    assert (await remote.outcome("a")).output == "blue"


@pytest.mark.contract("D5")
async def test_the_same_submission_twice_runs_once(serve, desk, remote):
    for _ in range(2):
        await remote.submit("once", id="a")
    async with serve(desk.main):
        assert (await remote.outcome("a")).output == "once"
    assert desk.starts == {"once": 1}


@pytest.mark.contract("D11", "D12")
async def test_a_failure_of_the_store_is_retried(serve, remote, handle):
    faults = [StorageError("secret-host cannot be reached.")]

    async def main(run, input):
        if faults:
            raise faults.pop()
        return "through"

    async with serve(main):
        assert (await remote.run(id="a")).output == "through"
    assert b"secret" not in await history_of(handle("a"))


@pytest.mark.contract("D5")
async def test_a_workflow_is_served_too(serve, remote):
    async def double(number: int) -> int:
        return number * 2

    async with serve(Workflow("double", double)):
        assert (await remote.run(21)).output == 42


@pytest.mark.contract("D10")
async def test_a_retry_has_only_what_is_left_of_the_timeout(serve, remote):
    deadlines = []

    async def main(run, input):
        deadlines.append(time.time() + run.cancellation.remaining)
        if len(deadlines) == 1:
            await asyncio.sleep(2)
            raise StorageError("The store cannot be reached.")

    async with serve(main):
        await remote.run(timeout=1000)
    assert deadlines[1] == pytest.approx(deadlines[0], abs=1.5)


@pytest.mark.contract("D7", "D11")
async def test_a_stopped_workers_run_moves_on_and_its_doubt_is_not_repeated(serve, remote, store):
    sent, sending = [], asyncio.Event()

    @tool(effect="non_idempotent_write")
    async def send(n: int) -> None:
        """Send a letter."""
        sent.append(n)
        if n == 1:
            sending.set()
            await asyncio.Event().wait()

    @needs(send)
    async def main(run, input):
        for n in range(3):
            await send.run({"n": n}, run=run)

    async with serve(main):
        id = await remote.submit()
        await sending.wait()
    async with serve(main):
        [doubt] = (await remote.outcome(id)).inbox
        assert (doubt.kind, sent) == ("in_doubt", [0, 1])
        await Inbox(store).resolve(doubt.id, "completed")
        assert (await remote.outcome(id)).status == "completed"
    assert sent == [0, 1, 2]


@pytest.mark.contract("D7")
async def test_a_run_that_temporal_wrongly_gave_up_is_not_interrupted(serve, remote, client):
    sent = []

    @tool(effect="non_idempotent_write")
    async def send() -> str:
        """Send a letter, slowly."""
        sent.append("letter")
        await client.get_async_activity_handle(task_token=activity.info().task_token).fail(
            TimeoutError()
        )
        await activity.wait_for_cancelled()
        await client.service_client.check_health()
        return "sent"

    @needs(send)
    async def main(run, input):
        return (await send.run({}, run=run)).output

    async with serve(main, lease=4):
        assert ((await remote.run()).output, sent) == ("sent", ["letter"])


@pytest.mark.contract("D6", "D12")
async def test_an_applications_workflow_calls_an_agent(serve, remote, client, queue):
    agent = Agent("greeter", ScriptedModel().queue_text("secret-greeting"))
    own = f"{queue}-own"
    async with serve(agent), TemporalWorker(client, task_queue=own, workflows=[Onboarding]):
        start = partial(client.start_workflow, Onboarding.run, task_queue=own)
        parent = await start(args=[queue, await remote.prepare("secret-name", id="a")], id=own)
        assert await parent.result() == "completed"
        assert b"secret" not in await history_of(parent)

        await remote.prepare("Hi", id="b", budget=Budget(turns=0))
        assert await (await start(args=[queue, "b"], id=own)).result() == "budget_exceeded"
    assert (await remote.outcome("a")).output == "secret-greeting"


async def test_a_worker_on_another_store_is_named_as_the_cause(client, queue, desk, remote):
    async with Worker(client, MemoryStore(), desk.main, task_queue=queue):
        with pytest.raises(DispatchError, match="did not find 'a' in its store"):
            await remote.run("x", id="a")


async def test_a_run_that_temporal_has_dropped_is_resumed_by_submitting(
    serve, desk, remote, handle
):
    await handle(await remote.submit("x", id="a")).terminate()
    with pytest.raises(DispatchError, match="Submit it again"):
        await remote.outcome("a")
    async with serve(desk.main):
        assert (await remote.run("x", id="a")).output == "x"


async def test_bad_input_is_refused_before_anything_is_stored(serve, desk, remote, store):
    wrong = ("id", ""), ("timeout", float("nan")), ("timeout", "3"), ("budget", 5)
    for name, value in (*wrong, ("approved_by", True), ("approved_by", "")):
        with pytest.raises(InvalidInput, match=name):
            await remote.submit("x", **{name: value})
    with pytest.raises(InvalidInput, match="not JSON"):
        await remote.submit(object())
    for name, value in (("lease", 0), ("poll", 0), ("task_queue", ""), ("policies", [Leasing()])):
        with pytest.raises(InvalidInput):
            serve(desk.main, **{name: value})
    with pytest.raises(InvalidInput, match="serves an agent"):
        serve(print)
    with pytest.raises(NotFound):
        await remote.outcome("unknown")
    assert await store.headers() == []

    await store.append([Append("job:new", 0, [{"v": 2}])])
    with pytest.raises(InvalidPayload):
        await remote.outcome("new")


@pytest.mark.contract("K96")
async def test_a_submission_with_no_budget_keeps_the_last_even_while_that_is_queued(
    serve, desk, remote
):
    id = await remote.submit("spend", budget=Budget(tokens=15))
    await remote.submit("spend", id=id, timeout=60)
    assert await remote.budget(id) == Budget(tokens=15)

    async with serve(desk.main):
        await remote.outcome(id)
        with pytest.raises(BudgetExceeded):
            await remote.run("spend", id=id)
        assert await remote.budget(id) == Budget(tokens=15)
        assert (await remote.run("spend", id=id, budget=Budget())).usage.tokens == 20


@pytest.mark.contract("S11")
async def test_a_remote_is_refused_a_guarded_program_unless_it_has_the_guard(
    serve, remote, client, store, queue
):
    agent, model = guarded("agent", Guard())
    async with serve(agent), asyncio.timeout(60):
        for submit in (remote.run, remote.submit, remote.prepare):
            with pytest.raises(InvalidInput, match="has an `on_input` guard"):
                await submit("my-card-number")
        assert await list_jobs(store) == []
        knowing = Remote(client, store, task_queue=queue, program=agent)
        id = await knowing.prepare("my-card-number")
        assert "my-card-number" not in await everything_in(store)
        assert (await knowing.run("my-card-number", id=id)).output == "Done."
    assert model.requests[0].messages[-1].text == "<card>"


@pytest.mark.contract("S11")
async def test_each_text_of_a_list_that_was_queued_without_the_guard_is_replaced(
    serve, remote, store
):
    agent, model = guarded("agent", guard := Guard())
    id = await remote.submit(["Pay with", "my-card-number"])
    async with serve(agent), asyncio.timeout(60):
        await remote.outcome(id)
    assert [part.text for part in model.requests[0].messages[-1].content] == [
        "<Pay with>",
        "<card>",
    ]
    assert guard.seen == ["Pay with", "my-card-number"]
    assert "my-card-number" not in await everything_in(store)

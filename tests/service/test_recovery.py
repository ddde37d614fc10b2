"""Retries, parking, the inbox hook and handing runs on, with workers in this process."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from itertools import pairwise

import pytest

from runweave import Agent, Inbox, Run, RunweaveError, ToolContext, needs, tool
from runweave.core import (
    Cancelled,
    Conflict,
    StorageError,
    get_execution,
    read_journal,
    request_cancel,
)
from runweave.core.extend import Control
from runweave.effect import Completed, Recovery, ask, send_signal, wait_for
from runweave.model import ModelError
from runweave.service import Retries, get_job
from runweave.service.engine import Job
from runweave.testkit import Gate, ScriptedModel
from runweave.workflow import Workflow


class Post:
    """A tool that sends letters, and holds on to one of them until it is told to go on."""

    def __init__(self, held=None):
        self.sent, self.holding, self.go = [], asyncio.Event(), asyncio.Event()

        @tool(effect="non_idempotent_write")
        async def send(n: int) -> None:
            """Send a letter."""
            await self.deliver(n)

        @needs(send)
        async def letters(run: Run) -> str:
            for n in range(3):
                try:
                    await send.run({"n": n}, run=run)
                except RunweaveError as error:
                    if error.kind != "storage":
                        raise
                    await send.run({"n": -1}, run=run)  # which a handover must not set off
            return "sent"

        self.held, self.send, self.letters = held, send, letters

    async def deliver(self, n):
        self.sent.append(n)
        if n == self.held:
            self.holding.set()
            await self.go.wait()


async def die(store, id, times):
    """Leave what workers leave that claim a job and are killed."""
    for _ in range(times):
        await (await Job.load(store, id)).add({"t": "started", "worker": "dead", "time": 0.1})


async def stop_while_held(service, post):
    await post.holding.wait()
    stopping = asyncio.create_task(service.__aexit__(None, None, None))
    await asyncio.sleep(0.05)
    post.go.set()
    await stopping


@pytest.mark.contract("S13")
async def test_a_safe_failure_is_retried_with_back_off_and_repeats_nothing(backend):
    post, tries = Post(), []

    @needs(post.send)
    async def main(run: Run, failures: int) -> str:
        tries.append(time.time())
        await post.send.run({"n": failures}, run=run)
        if len(tries) <= failures:
            raise RunweaveError("The shop is busy.", retry="safe")
        return "through"

    async with backend.service(main, retries=Retries(failures=2, pause=0.05)) as service:
        assert (await (await service.start(main, 2)).result()).output == "through"
        first, second = (later - earlier for earlier, later in pairwise(tries))
        assert (first >= 0.05, second >= 0.1) == (True, True)
        with pytest.raises(RunweaveError, match="busy"):
            await (await service.start(main, 99)).result()
    assert (len(tries), post.sent) == (6, [2, 99])


@pytest.mark.contract("S13")
async def test_so_is_that_of_an_agent_in_a_workflow(backend):
    replies = ["through", ModelError("The vendor is busy.", retry="safe")]

    def respond(request):
        if isinstance(reply := replies.pop(), Exception):
            raise reply
        return reply

    flow = Workflow("flow", Agent("clerk", ScriptedModel(respond=respond)))
    async with backend.service(flow) as service:
        assert (await (await service.start(flow, "Hello")).result()).output.value == "through"


@pytest.mark.contract("S13")
async def test_other_failures_are_not_retried_but_those_of_the_store_always_are(backend):
    errors = [RunweaveError("No."), *(StorageError("Disk full.") for _ in range(3)), SystemExit()]

    async def main(run: Run) -> None:
        raise errors.pop()

    async with backend.service(main, retries=Retries(failures=0, pause=0.01)) as service:
        for message in ("raised SystemExit", "No."):
            with pytest.raises(RunweaveError, match=message):
                await (await service.start(main)).result()
    assert not errors


@pytest.mark.contract("S7", "S13")
async def test_a_run_that_backs_off_says_why_and_can_be_cancelled(backend, store):
    async def main(run: Run) -> None:
        raise RunweaveError("The shop is busy.", retry="safe")

    async with backend.service(main, retries=Retries(pause=200)) as service:
        handle = await service.start(main)
        assert "busy" in str((await backend.reaches(handle.id, "sleeping")).error)
        await request_cancel(store, handle.id)
        with pytest.raises(Cancelled):
            await handle.result()


@pytest.mark.contract("S7", "S13")
@pytest.mark.parametrize("moment", ["queue", "mark_read"])
@pytest.mark.parametrize("message", ["cancel", "signal"])
async def test_what_is_sent_between_a_failure_and_its_back_off_holds(
    backend, store, monkeypatch, moment, message
):
    tries, step = [], getattr(Control, moment)

    async def main(run: Run) -> str:
        tries.append(1)
        if len(tries) == 1:
            monkeypatch.setattr(Control, moment, send_first)
            raise RunweaveError("The shop is busy.", retry="safe")
        return await wait_for(run, "paid", timeout=0)

    async def send_first(*arguments):
        monkeypatch.setattr(Control, moment, step)
        with suppress(Conflict):
            await (
                request_cancel(store, "a")
                if message == "cancel"
                else send_signal(store, "a", "paid", "in full")
            )
        return await step(*arguments)

    retries = Retries(pause=200 if message == "cancel" else 0.01)
    async with backend.service(main, retries=retries) as service, asyncio.timeout(20):
        handle = await service.start(main, id="a")
        if message == "signal":
            assert (await handle.result()).output == "in full"
        else:
            await backend.reaches("a", "cancelled")  # `result` would prompt the worker to look
            assert len(tries) == 1


@pytest.mark.contract("S14")
@pytest.mark.parametrize("reply", ["yes", "no", "retry"])
async def test_a_run_that_keeps_killing_workers_is_parked(backend, store, reply):
    post = Post()

    @needs(post.send)
    async def main(run: Run) -> str:
        await post.send.run({"n": 0}, run=run)
        await ask(run, "go", "Go on?")
        return await post.letters(run)

    async with backend.service(main) as service:
        handle = await service.start(main, approved_by="ann")
        [question] = (await handle.result()).inbox
    await Inbox(store).answer(question.id, "yes")
    await die(store, handle.id, 4)

    async with backend.service(main):
        [parked] = (await handle.result()).inbox
        assert (parked.subject, await Inbox(store).items(), post.sent) == ("parked", [parked], [0])
        await (handle.retry() if reply == "retry" else Inbox(store).answer(parked.id, reply))
        if reply == "no":
            with pytest.raises(Cancelled, match="parked"):
                await handle.result()
        else:
            assert ((await handle.result()).output, post.sent) == ("sent", [0, 0, 1, 2])
    assert await Inbox(store).items() == []


@pytest.mark.contract("S14")
@pytest.mark.parametrize("kind", ["memory"])
async def test_only_the_set_number_of_deaths_in_a_row_parks_a_run(backend, store):
    async def main(run: Run) -> None:
        for _ in range(4):
            await ask(run, None, "Go on?")

    handle, parked = await backend.service(main, work=False).start(main), []
    for deaths in (1, 1, 2):
        await die(store, handle.id, deaths)
        async with backend.service(main, retries=Retries(crashes=2)):
            [item] = (await handle.result()).inbox
        parked.append(item.subject == "parked")
        await Inbox(store).answer(item.id, "yes")
    assert parked == [False, False, True]


@pytest.mark.contract("S15")
async def test_the_hook_hears_of_each_item_once_and_again_if_it_fails(backend, store):
    told, faults, runs = [], [OSError(), OSError()], []

    async def notify(item):
        if faults:
            raise faults.pop()
        told.append(item.prompt)
        heard.set()

    async def main(run: Run) -> None:
        runs.append(1)
        for prompt in ("First?", "Second?"):
            await ask(run, None, prompt)

    heard = asyncio.Event()
    async with backend.service(main, on_inbox=notify) as service:
        handle = await service.start(main)
        [first] = (await handle.result()).inbox
        await heard.wait()
        assert len(runs) == 1
        await Inbox(store).answer(first.id, "yes")
        await handle.result()
    assert told == ["First?", "Second?"]


@pytest.mark.contract("S15")
async def test_the_hook_hears_of_a_doubt_that_a_failed_run_left(backend):
    told = asyncio.Queue()
    faults = [OSError()]

    @tool(effect="non_idempotent_write")
    async def pay() -> None:
        """Pay."""
        await asyncio.Event().wait()

    @needs(pay)
    async def main(run: Run) -> None:
        await asyncio.wait_for(pay.run({}, run=run), 0.2)

    async def notify(item):
        if faults:
            raise faults.pop()
        told.put_nowait(item)

    async with backend.service(main, on_inbox=notify) as service:
        handle = await service.start(main)
        assert (await told.get()).kind == "in_doubt"
        await backend.reaches(handle.id, "failed")


@pytest.mark.contract("S16")
async def test_stopping_lets_the_call_in_flight_end_and_hands_the_run_on(backend, store):
    post = Post(held=1)
    service = await backend.service(post.letters, grace=60).__aenter__()
    handle = await service.start(post.letters)
    await stop_while_held(service, post)

    assert (post.sent, await Inbox(store).items()) == ([0, 1], [])
    assert (await get_job(store, handle.id)).status == "queued"
    assert (await get_execution(store, handle.id)).status == "running"
    async with backend.service(post.letters):
        assert (await handle.result()).output == "sent"
    assert post.sent == [0, 1, 2]
    names = {event.type for event in await read_journal(store, handle.id)}
    assert "run.started" in names and not names & {"run.cancelled", "run.failed"}


@pytest.mark.contract("S16")
async def test_a_call_in_flight_may_make_its_own_calls_and_an_agent_forfeits_nothing(backend):
    post = Post(held=0)

    @tool(effect="non_idempotent_write")
    async def mail_all(context: ToolContext) -> str:
        """Send all the letters."""
        for n in range(3):
            await context.step(f"letter-{n}", partial(post.deliver, n))
        return "sent"

    model = ScriptedModel().queue_call("mail_all").queue_text("Done.")
    agent = Agent("clerk", model, tools=[mail_all])
    service = await backend.service(agent, grace=60).__aenter__()
    handle = await service.start(agent, "Go")
    await stop_while_held(service, post)

    assert (post.sent, (await handle.info()).status) == ([0, 1, 2], "queued")
    async with backend.service(agent):
        assert (await handle.result()).output == "Done."
    stored = await get_execution(backend.store, handle.id)
    assert (stored.usage.turns, stored.forfeited.to_json(), post.sent) == (2, {}, [0, 1, 2])


@pytest.mark.contract("S12", "S16")
async def test_a_write_that_outlasts_the_grace_goes_to_the_inbox(backend, store):
    post = Post(held=1)
    async with backend.service(post.letters, grace=0) as service:
        handle = await service.start(post.letters)
        await post.holding.wait()
    async with backend.service(post.letters):
        [doubt] = (await handle.result()).inbox
        assert (doubt.kind, post.sent) == ("in_doubt", [0, 1])
        await Inbox(store).resolve(doubt.id, "completed")
        assert (await handle.result()).output == "sent"
    assert post.sent == [0, 1, 2]


@pytest.mark.contract("S12")
async def test_an_interrupted_read_is_retried(backend):
    reads, reading = [], asyncio.Event()

    @tool(effect="read_only")
    async def look() -> int:
        """Look."""
        reads.append(1)
        if len(reads) == 1:
            reading.set()
            await asyncio.Event().wait()
        return len(reads)

    @needs(look)
    async def main(run: Run) -> int:
        return (await look.run({}, run=run)).output

    async with backend.service(main, grace=0) as service:
        handle = await service.start(main)
        await reading.wait()
    async with backend.service(main):
        assert (await handle.result()).output == 2


@pytest.mark.contract("S12")
@pytest.mark.parametrize("kind", ["memory"])
async def test_an_interrupted_model_call_is_made_again(backend):
    agent = Agent("clerk", ScriptedModel([gate := Gate(), "Lost."], "Done."))
    async with backend.service(agent, grace=0) as service:
        handle = await service.start(agent, "Go")
        await gate.reached()
    async with backend.service(agent):
        assert (await handle.result()).output == "Done."


@pytest.mark.contract("S12")
@pytest.mark.parametrize("kind", ["memory"])
async def test_an_interrupted_write_goes_to_its_reconciler_and_not_to_a_person(backend):
    async def reconciler(call):
        asked.append(call.request.input)
        return Completed(None)

    post, asked = Post(held=1), []
    async with backend.service(post.letters, grace=0) as service:
        handle = await service.start(post.letters)
        await post.holding.wait()
    async with backend.service(post.letters, policies=[Recovery(reconciler=reconciler)]):
        assert (await handle.result()).output == "sent"
    assert (asked, post.sent) == ([{"n": 1}], [0, 1, 2])

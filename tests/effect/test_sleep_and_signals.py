"""Sleeps and signals in a program with one task."""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

import pytest
from pydantic import BaseModel

from runweave import Agent, Run, ToolContext, execute, tool
from runweave.context import Consume, Context, ProduceCall, Runtime, create_reactor, produce
from runweave.core import (
    Cancelled,
    Conflict,
    InvalidInput,
    NotFound,
    RunweaveError,
    get_execution,
    request_cancel,
)
from runweave.core.extend import Control
from runweave.core.store import Append
from runweave.effect import Diverged, SignalTimeout, fork, send_signal, sleep, wait_for
from runweave.testkit import ScriptedModel
from runweave.workflow import Workflow
from tests.effect.bank import turns
from tests.effect.sleeper import DAY


async def next_reply(run):
    return await wait_for(run, "reply")


@pytest.mark.contract("K130", "K131")
@pytest.mark.parametrize("form", ["seconds", "timedelta", "datetime"])
async def test_a_sleep_keeps_its_first_deadline_and_is_in_nobodys_inbox(sleeper, form):
    due = sleeper.clock.now() + (span := timedelta(days=3))

    async def work(run):
        await sleeper.send(run, "before")
        when = {"seconds": 3 * DAY, "timedelta": span, "datetime": sleeper.clock.now() + span}
        await sleep(run, "cool-off", when[form])
        await sleeper.send(run, "after")

    for after in (0, DAY, 2 * DAY - 1):
        outcome = await sleeper.run(work, after)
        stored = await get_execution(sleeper.store, "r")
        assert (outcome.status, outcome.wakes_at, outcome.inbox) == ("waiting", due, ())
        assert [(wait.kind, wait.name) for wait in outcome.waits] == [("sleep", "cool-off")]
        assert (stored.waits, stored.wakes_at) == (outcome.waits, due)
        assert await sleeper.inbox.items() == []
        assert await sleeper.store.leased_until("r") is None
    assert (await sleeper.run(work, 1)).status == "completed"
    sleeper.clock.jump(-10 * DAY)
    assert (await sleeper.run(work)).status == "completed"
    assert sleeper.sent == ["before", "after"]


@pytest.mark.contract("K131", "K138")
async def test_each_pass_of_a_loop_has_its_own_sleep(sleeper):
    async def work(run):
        for _ in range(4):
            await sleep(run, "poll", DAY)
            await sleeper.send(run, "poll")

    assert (await sleeper.finish(work)).status == "completed"
    assert (sleeper.days, sleeper.sent) == (4, ["poll"] * 4)


@pytest.mark.contract("K131")
async def test_a_run_with_no_store_sleeps_in_its_process(clock):
    sleeping = asyncio.create_task(execute(lambda run: sleep(run, "nap", 60), clock=clock))
    await turns()
    assert not sleeping.done()
    clock.advance(60)
    assert (await sleeping).status == "completed"
    with pytest.raises(InvalidInput, match="no store"):
        await execute(next_reply)


async def test_a_retry_after_a_sleep_is_a_new_attempt_and_the_first_failure_stands(sleeper):
    attempts = []

    @sleeper.granted
    @tool(effect="read_only")
    async def look() -> int:
        """Look."""
        attempts.append(sleeper.days)
        if len(attempts) < 3:
            raise RunweaveError("Not yet.", retry="safe")
        return 7

    async def work(run):
        while True:
            with suppress(RunweaveError):
                return (await look.run(run=run)).output
            await sleep(run, "back-off", DAY)

    assert (await sleeper.finish(work)).output == 7
    assert attempts == [0, 1, 2]


@pytest.mark.contract("K132")
async def test_signals_are_kept_taken_in_order_and_counted_once_by_id(sleeper):
    async def work(run):
        await sleep(run, "first", DAY)
        return [await wait_for(run, "reply") for _ in range(3)]

    await sleeper.run(work)
    await sleeper.signal("other", "unwanted")
    for value, id in [({"n": 1}, "a"), ({"n": 1}, "a"), (None, None)]:
        await sleeper.signal("reply", value, id=id)
    outcome = await sleeper.run(work, DAY)
    assert ([str(wait) for wait in outcome.waits], outcome.wakes_at) == (["signal 'reply'"], None)
    with pytest.raises(Conflict, match="another value"):
        await sleeper.signal("reply", 2, id="a")
    await sleeper.signal("reply", 3, id="c")
    assert (await sleeper.run(work)).output == [{"n": 1}, None, 3]
    await sleeper.signal("reply", 3, id="c")  # the sender's retry


@pytest.mark.contract("K132")
async def test_a_signal_is_refused_by_an_ended_run_and_kept_for_a_queued_one(sleeper):
    with pytest.raises(NotFound):
        await sleeper.signal("reply", 1)
    await sleeper.store.append([Append("job:r", 0, [{}], kind="job", root="r")])
    await sleeper.signal("reply", 1)
    assert (await sleeper.run(next_reply)).output == 1
    with pytest.raises(Conflict, match="has ended"):
        await sleeper.signal("reply", 2)
    await Control.queue(sleeper.store, "r")
    await sleeper.signal("reply", 2)

    async def twice(run):
        return [await next_reply(run), await next_reply(run)]

    assert (await sleeper.run(twice)).output == [1, 2]


@pytest.mark.contract("K132")
async def test_a_signal_that_comes_while_the_run_is_ending_is_not_missed(sleeper):
    async def work(run):
        try:
            return await next_reply(run)
        finally:
            await sleeper.signal("reply", "just now", id="once")

    assert (await sleeper.run(work)).output == "just now"


@pytest.mark.contract("K133")
@pytest.mark.parametrize(
    ("sent_after", "expected"), [(DAY - 1, ["sent", "none"]), (DAY + 1, ["none", "sent"])]
)
async def test_when_a_signal_was_sent_decides_its_race_with_the_timeout_once(
    sleeper, sent_after, expected
):
    async def work(run):
        got = []
        for _ in range(2):
            try:
                got.append(await wait_for(run, "reply", timeout=DAY))
            except TimeoutError:
                got.append("none")
        return got

    await sleeper.run(work)
    sleeper.clock.advance(sent_after)
    await sleeper.signal("reply", "sent")
    sleeper.clock.advance(5 * DAY)
    assert (await sleeper.finish(work)).output == expected
    sleeper.clock.jump(-30 * DAY)
    assert (await sleeper.run(work)).output == expected
    assert (await sleeper.replay(work)).outcome.output == expected


@pytest.mark.contract("K184")
@pytest.mark.parametrize(("sent_after", "warns"), [(DAY - 1, False), (DAY + 1, True)])
async def test_a_signal_that_is_never_read_is_logged(sleeper, caplog, sent_after, warns):
    async def work(run):
        with suppress(TimeoutError):
            await wait_for(run, "paid", timeout=DAY)

    await sleeper.run(work)
    sleeper.clock.advance(sent_after)
    await sleeper.signal("paid", 1)
    assert (await sleeper.run(work, DAY)).status == "completed"
    assert ("without reading the signal 'paid'" in caplog.text) == warns


@pytest.mark.contract("K133")
async def test_a_timeout_that_is_not_caught_fails_the_run(sleeper):
    with pytest.raises(SignalTimeout, match="'reply'") as raised:
        await sleeper.finish(lambda run: wait_for(run, "reply", DAY))
    again = RunweaveError.from_json(raised.value.to_json())
    assert (type(again), str(again)) == (SignalTimeout, str(raised.value))


@pytest.mark.parametrize(
    ("name", "when", "said"),
    [
        ("nap", datetime(2030, 1, 1), "no zone"),
        ("nap", "3 days", "takes seconds"),
        ("nap", None, "takes seconds"),
        ("nap", float("nan"), "never ends"),
        ("nap", 10**400, "never ends"),
        ("nap", timedelta.max, "never ends"),
        (60, "nap", "name must be"),
        ("", 60, "name must be"),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_a_bad_sleep_is_refused_at_the_call(store, name, when, said):
    with pytest.raises(InvalidInput, match=said):
        await execute(lambda run: sleep(run, name, when), store=store)


@pytest.mark.contract("K132")
@pytest.mark.parametrize(
    ("name", "value", "said"),
    [("reply", "x" * (1 << 20), "limit"), ("reply", object(), "JSON"), ("a\nb", 1, "name")],
    ids=["large", "object", "name"],
)
async def test_a_bad_signal_is_refused_and_not_stored(store, name, value, said):
    await execute(next_reply, store=store, id="r")
    with pytest.raises(InvalidInput, match=said):
        await send_signal(store, "r", name, value)
    assert (await Control.read(store, "r")).entries == []


async def test_a_sleeping_run_can_be_cancelled(sleeper):
    await sleeper.run(work := lambda run: sleep(run, "nap", DAY))
    await request_cancel(sleeper.store, "r")
    with pytest.raises(Cancelled):
        await sleeper.run(work)
    assert (await get_execution(sleeper.store, "r")).wakes_at is None


@pytest.mark.contract("K134")
async def test_an_agents_tool_is_entered_again_only_when_its_wait_is_over(sleeper):
    entered = []

    @tool(effect="non_idempotent_write")
    async def chase(context: ToolContext) -> str:
        """Write to the customer, and wait for the reply."""
        entered.append(sleeper.days)
        await context.step("mail", lambda: sleeper.sent.append("mail"))
        await sleep(context.run, "cool-off", 3 * DAY)
        return await next_reply(context.run)

    model = ScriptedModel().queue_call("chase").queue_text("Done.")
    program = partial(Agent("support", model, tools=[chase]).run, "Chase")
    for after, kind in [(0, "sleep"), (DAY, "sleep"), (2 * DAY, "signal"), (DAY, "signal")]:
        sleeper.clock.advance(after)
        outcome = await program(**sleeper.options)
        assert ([wait.kind for wait in outcome.waits], outcome.inbox) == ([kind], ())
    await sleeper.signal("reply", "Thanks")
    outcome = await program(**sleeper.options)
    assert (outcome.output, outcome.transcript[-2].content[0].text) == ("Done.", "Thanks")
    assert (entered, sleeper.sent) == ([0, 3, 4], ["mail"])


@pytest.mark.contract("K134")
async def test_a_workflows_step_sleeps_and_takes_a_signal(sleeper):
    async def pause(text: str, run: Run) -> str:
        for _ in range(2):
            await sleep(run, "pause", DAY)
        return text + await next_reply(run)

    program = partial(Workflow("follow-up", pause).run, "Hello")
    outcome = await sleeper.clock.fast_forward(program, **sleeper.options)
    assert (sleeper.days, [wait.name for wait in outcome.waits]) == (2, ["reply"])
    await sleeper.signal("reply", "!")
    assert (await program(**sleeper.options)).output == "Hello!"


class Ticket(BaseModel):
    days: int


class Reminder(BaseModel):
    day: float


@pytest.mark.contract("K134")
async def test_each_of_a_reactors_calls_has_its_own_sleep(sleeper):
    @produce(Reminder)
    async def remind(call: ProduceCall) -> None:
        await sleep(call.run, "due", call.trigger.data.days * DAY)
        call.changes.create(Reminder(day=sleeper.days))

    context = Context()
    for days in (2, 1):
        context.create(Ticket(days=days))
    reactor = create_reactor("remind", consumes=[Consume(Ticket)], produces=[remind])
    outcome = await sleeper.clock.fast_forward(Runtime(context, [reactor]).run, **sleeper.options)
    assert outcome.status == "completed"
    assert sorted(each.data.day for each in context.list_artifacts(Reminder)) == [1, 2]


@pytest.mark.contract("K135")
async def test_swallowing_a_sleeps_error_does_not_skip_the_sleep(sleeper):
    async def writes(run):
        with suppress(Exception):
            await sleep(run, "nap", DAY)
        await sleeper.send(run, f"day {sleeper.days:g}")

    async def returns(run):
        await asyncio.gather(sleep(run, "nap", DAY), return_exceptions=True)

    assert (await sleeper.run(returns, id="other")).status == "waiting"
    await sleeper.finish(writes)
    assert sleeper.sent == ["day 1"]


@pytest.mark.contract("K137")
async def test_a_replay_needs_no_time_and_notices_a_wait_that_came_or_went(sleeper):
    async def work(run, names=("a", "b")):
        for name in names:
            await sleep(run, name, DAY)
        return await next_reply(run)

    await sleeper.finish(work)
    assert (await sleeper.replay(work)).outcome.status == "waiting"
    await sleeper.signal("reply", 5)
    await sleeper.run(work)
    assert (await sleeper.replay(work)).outcome.output == 5
    with pytest.raises(Diverged, match="lacks this sleep"):
        await sleeper.replay(partial(work, names="ax"))
    with pytest.raises(Diverged, match="no longer has this sleep"):
        await sleeper.replay(lambda run: asyncio.sleep(0))


@pytest.mark.contract("K137")
async def test_a_fork_keeps_the_signals_that_were_taken_and_waits_anew_from_its_point(sleeper):
    async def work(run):
        first = await next_reply(run)
        await sleep(run, "nap", DAY)
        return [first, await next_reply(run)]

    await sleeper.run(work)
    await sleeper.signal("reply", 1, id="one")
    await sleeper.signal("reply", 2)
    assert (await sleeper.finish(work)).output == [1, 2]

    await fork(sleeper.store, "r", at="sleep-nap", to="copy")
    outcome = await sleeper.run(work, id="copy")
    assert outcome.wakes_at == sleeper.clock.now() + timedelta(days=1)
    await send_signal(sleeper.store, "copy", "reply", 1, id="one")
    await send_signal(sleeper.store, "copy", "reply", 3)
    assert (await sleeper.run(work, DAY, id="copy")).output == [1, 3]

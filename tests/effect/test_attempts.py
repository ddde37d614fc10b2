"""Attempts that overlap, attempts under a store-wide key, and what the journal says of each."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
import pytest

from runweave.core import (
    Budget,
    BudgetExceeded,
    Cancelled,
    Capability,
    CapabilityDenied,
    Capture,
    InProgress,
    InvalidInput,
    InvalidPayload,
    LeaseLost,
    Leasing,
    MemoryJournal,
    MemoryStore,
    NotFound,
    Run,
    RunweaveError,
    Usage,
    get_execution,
    list_executions,
    send_control,
)
from runweave.effect import (
    ApprovalDenied,
    Approver,
    Completed,
    EffectFailed,
    EffectGuard,
    EffectInDoubt,
    EffectRequest,
    NotExecuted,
    Recovery,
    ask,
    effects_of,
    list_effects,
    perform,
    request_approval,
)
from runweave.testkit import FailingJournal, ManualClock, sequential_ids
from tests.effect.world import CHARGE, World, in_format_1

WIDE = EffectRequest(CHARGE, 5, key="7", scope="store")


@pytest.fixture
def world():
    return World()


@pytest.mark.contract("K57")
@pytest.mark.parametrize("first_fails", [False, True])
async def test_of_two_tasks_that_wait_for_one_approval_only_one_acts(world, first_fails):
    turns = [asyncio.Event(), asyncio.Event()]
    waiting = iter(turns)

    async def decide(item):
        await next(waiting).wait()
        return "yes"

    world.error = OSError() if first_fails else None
    async with Run(store=world.store, grant=[CHARGE], policies=[Approver(decide)]) as run:
        tasks = [asyncio.create_task(world.charge(run, key="7", approval=True)) for _ in turns]
        for turn in turns:
            await anyio.wait_all_tasks_blocked()
            turn.set()
        _, second = await asyncio.gather(*tasks, return_exceptions=True)

    assert isinstance(second, EffectInDoubt) if first_fails else second.replayed
    assert len(world.calls) == 1


@pytest.mark.contract("K54", "K57")
async def test_while_one_task_reconciles_no_other_retries(world):
    async def work(run):
        async def reconciler(call):
            assert (call.key, call.request.input) == ("7", 5)
            with pytest.raises(InProgress, match="another task"):
                await world.charge(run, key="7")
            return NotExecuted()

        return await world.charge(run, key="7", how={"reconciler": reconciler})

    await world.interrupt(work)
    assert (await world.run(work)).status == "completed"
    assert len(world.calls) == 2


@pytest.mark.contract("K52")
async def test_abandoned_work_is_in_doubt_in_its_live_run_once_it_ends(world):
    thread = asyncio.get_running_loop().create_future()

    async def handler(call):
        call.hold_until(thread)
        raise TimeoutError

    request = EffectRequest(CHARGE, key="7")
    async with Run(store=world.store, id="t", grant=[CHARGE]) as run:
        for error in (TimeoutError, InProgress):
            with pytest.raises(error):
                await perform(run, request, handler)
        thread.set_result(None)
        await asyncio.sleep(0)
        await run.flush()
        assert [item.kind for item in await world.inbox.items()] == ["in_doubt"]
        with pytest.raises(EffectInDoubt):
            await perform(run, request, handler)
    assert await world.store.leased_until("t") is None


@pytest.mark.contract("K50", "K86")
@pytest.mark.parametrize(
    ("kind", "state"), [("tool", "started"), ("step", "abandoned"), ("agent", "abandoned")]
)
async def test_only_a_step_or_an_agent_may_wait_halfway(world, kind, state):
    await world.run(
        lambda run: perform(run, EffectRequest(CHARGE, kind=kind), lambda _: ask(run, "q", "Well?"))
    )
    assert await world.states() == [state]


@pytest.mark.contract("K47")
async def test_effects_with_keys_take_no_place_of_their_runs(world):
    async def work(run):
        await perform(run, EffectRequest(CHARGE, name="shop"), world.handler)
        async with run.child("shop", grant=[CHARGE]) as shop:
            await world.charge(shop, key="7")
        return [record.key for record in await effects_of(run)]

    for _ in range(2):
        assert (await world.run(work)).output == [None, "7"]
    assert len(world.calls) == 2


@pytest.mark.contract("K31", "K47")
async def test_a_store_wide_effect_is_paid_for_durably_before_it_acts(world):
    async def handler(call):
        return (await get_execution(world.store, "t")).usage.tool_calls

    def work(run):
        return perform(run, WIDE, handler, charge=Usage(tool_calls=1))

    with pytest.raises(BudgetExceeded):
        await world.run(work, budget=Budget(tool_calls=0))
    assert [header.status for header in await world.store.headers(kind="key")] == ["failed"]

    assert (await world.run(work, budget=Budget())).output.output == 1
    (key,) = await world.store.headers(kind="key")
    assert (key.status, key.summary["name"]) == ("completed", "charge")
    assert [execution.id for execution in await list_executions(world.store)] == ["t"]


@pytest.mark.contract("K58")
async def test_losing_the_lease_of_a_store_wide_key_stops_its_handler():
    clock = ManualClock()
    world = World(MemoryStore(clock=clock))

    async def handler(call):
        (key,) = await world.store.headers(kind="key")
        await anyio.wait_all_tasks_blocked()
        clock.jump(6)
        await world.store.acquire(key.root, 30)
        clock.advance(2)
        await anyio.sleep_forever()

    with pytest.raises(LeaseLost):
        await world.run(
            lambda run: perform(run, WIDE, handler), clock=clock, policies=[Leasing(seconds=5)]
        )


@pytest.mark.contract("K46")
async def test_a_handlers_token_lies_below_the_run_that_asked(world):
    async def handler(call):
        child.cancel()
        call.cancellation.check()

    async with Run(grant=[CHARGE]) as root:
        with pytest.raises(Cancelled):
            async with root.child(grant=[CHARGE]) as child:
                await perform(child, EffectRequest(CHARGE), handler)
        assert [record.state for record in await effects_of(root)] == ["started"]


async def test_a_guard_and_an_approval_are_told_what_is_asked(world):
    seen = []
    guard = EffectGuard(lambda request, address: seen.append((request.input, address)))
    (item,) = (await world.run(lambda r: world.charge(r, approval=True), policies=[guard])).inbox
    assert seen == [(5, "t/charge")]
    assert item.subject == "charge"
    assert item.details == {"capability": "tool:charge", "version": "1", "input": 5}


@pytest.mark.contract("K56")
@pytest.mark.parametrize("by", ["ana", "the reconciler"])
async def test_the_record_says_who_settled_it(world, by):
    async def reconciler(call):
        return Completed()

    await world.interrupt()
    if by == "ana":
        await world.inbox.resolve((await world.inbox.items())[0].id, "completed", by=by)
    await world.run(policies=[Recovery(reconciler=reconciler)])
    assert (await list_effects(world.store, "t"))[0].note == f"Settled by {by}."


@pytest.mark.contract("K56")
async def test_an_effect_that_was_settled_as_failed_raises_an_execution_error(world):
    await world.interrupt()
    await world.inbox.resolve((await world.inbox.items())[0].id, "failed")
    with pytest.raises(RunweaveError, match="a person found it failed") as caught:
        await world.run()
    assert caught.value.kind == "execution"


@pytest.mark.contract("K8", "K49", "K53")
async def test_the_journal_tells_of_attempts_retries_and_replays():
    world = World(capability=replace(CHARGE, effect="idempotent_write"))

    async def told(work=None, policies=()):
        journal = MemoryJournal()
        with suppress(OSError, NotFound):
            await world.run(work, journal=journal, policies=policies)
        return [(e.type, dict(e.data), e.cause and e.cause.name) for e in journal.events[1:-1]]

    world.error = OSError()
    first, id = await told(), world.calls[0].id
    asked = {"effect": id, "capability": "tool:charge", "name": "charge"}
    assert first == [
        ("effect.requested", asked, None),
        ("effect.started", {}, "requested"),
        ("effect.failed", {"error": "invocation"}, "requested"),
    ]
    assert await told(policies=[Recovery(retry_safe=True), Capture()]) == [
        ("runweave.effect/retried", {"effect": id, "path": "charge", "subject": "charge"}, None),
        ("effect.requested", asked | {"input": 5}, None),
        ("effect.started", {"attempt": 2}, "requested"),
        ("effect.completed", {"output": {"receipt": 2}}, "requested"),
    ]
    assert await told() == [("effect.completed", {"effect": id, "replayed": True}, None)]
    assert (await world.run()).output.id == id

    world.error = EffectFailed(NotFound("No such card."))

    async def both(run):
        await world.charge(run)
        await world.charge(run, 6, name="other")

    refused = await told(both)
    assert refused[-1] == ("effect.failed", {"error": "not_found"}, "requested")
    assert (await told(both))[1:] == [
        (
            "effect.failed",
            {"effect": world.calls[-1].id, "replayed": True, "error": "not_found"},
            None,
        )
    ]


@pytest.mark.contract("K12")
async def test_a_failing_journal_does_not_hide_the_handlers_error(world):
    world.error = OSError("connection reset")
    with pytest.raises(OSError, match="reset"):
        await world.run(journal=FailingJournal(at="effect.failed"))


@pytest.mark.contract("K72")
async def test_an_impossible_time_in_the_store_is_damage():
    world = World(capability=Capability("look", effect="read_only"))
    await world.run()
    await send_control(world.store, "t", {"time": 1e30}, expected=0)
    with pytest.raises(InvalidPayload, match="The control stream of 't'"):
        await list_effects(world.store, "t")


@pytest.mark.contract("K49")
async def test_a_refusal_keeps_its_key_unless_it_frees_it(world):
    world.error = EffectFailed(NotFound("No such card."))
    for _ in range(2):
        with pytest.raises(NotFound):
            await world.run(lambda run: world.charge(run, key="7"))
    assert len(world.calls) == 1


@pytest.mark.contract("K52", "K56")
async def test_inbox_items_keep_the_ids_that_stored_replies_name():
    world = World(capability=Capability("shop:pay"))

    async def work(run):
        with suppress(OSError, EffectInDoubt):
            await world.charge(run, key="7", how={"validate": int})
        await ask(run, "q", "Well?")

    world.error = OSError()
    await world.run(work, clock=ManualClock(), ids=sequential_ids())
    question, doubt = await world.inbox.items()
    await world.inbox.resolve(doubt.id, "completed", output="no number")
    await world.run(work)
    _, again = await world.inbox.items()

    assert [question.id, doubt.id, again.id] == ["t:461af08a8a", "t:fd9e0a16d6", "t:2125f1196b"]
    assert {(item.execution_id, item.created.isoformat()) for item in (question, doubt)} == {
        ("t", "2026-01-01T00:00:00+00:00")
    }
    assert (doubt.address, doubt.subject) == ("t", "shop:pay")
    effect = {"effect_id": world.calls[0].id, "kind": "tool", "effect": "unknown"}
    assert doubt.details == effect | {"key": "7", "input": 5}


@pytest.mark.contract("K69")
@pytest.mark.parametrize("before", [[], [{"t": "completed", "n": 0, "output": 1}]])
async def test_a_stored_change_that_a_record_cannot_make_is_damage(before):
    assert len(await list_effects(await in_format_1(*before), "t")) == 1
    with pytest.raises(InvalidPayload, match="The record of effects of 't'"):
        await list_effects(await in_format_1(*before, {"t": "note", "n": 0}), "t")


@pytest.mark.parametrize("scope", ["execution", "store"])
async def test_approval_in_advance_asks_once_and_performs_nothing(world, scope):
    request = replace(WIDE, scope=scope, approval=True)

    async def ahead(request=request, **options):
        return await world.run(lambda run: request_approval(run, request), **options)

    with pytest.raises(CapabilityDenied):
        await ahead(grant=[])
    with pytest.raises(InvalidInput, match="key or name"):
        await ahead(replace(request, key=None))
    assert (await ahead(replace(request, approval=False))).status == "completed"
    (item,) = (await ahead()).inbox
    await world.inbox.answer(item.id, "no")
    assert (await ahead()).status == "completed"
    for asked in (request, replace(request, approval=False)):  # a refusal outlasts its rule
        with pytest.raises(ApprovalDenied):
            await world.run(partial(perform, request=asked, handler=world.handler))
    assert world.calls == []


@pytest.mark.parametrize("scope", ["execution", "store"])
async def test_approval_in_advance_passes_over_work_that_is_done(world, scope):
    request = replace(WIDE, scope=scope)
    await world.run(lambda run: perform(run, request, world.handler))
    outcome = await world.run(lambda run: request_approval(run, replace(request, approval=True)))
    assert outcome.status == "completed"


@pytest.mark.contract("K50")
@pytest.mark.parametrize(("effect", "resumable"), [("read_only", False), ("unknown", True)])
async def test_a_read_or_resumable_work_is_not_left_in_doubt_by_inner_work(effect, resumable):
    world = World(capability=Capability("look", effect=effect))
    world.error = InProgress("Elsewhere.")
    with pytest.raises(InProgress):
        await world.run(lambda run: world.charge(run, resumable=resumable))
    assert await world.states() == ["abandoned"]


@pytest.mark.parametrize("store", [None, MemoryStore])
async def test_no_handler_starts_if_its_run_ended_while_the_call_was_being_prepared(store):
    world, inside, ended = World(), asyncio.Event(), asyncio.Event()

    async def prepare():
        inside.set()
        await ended.wait()

    async with Run(grant=[CHARGE], store=store and store()) as run:
        stray = asyncio.create_task(world.charge(run, how={"prepare": prepare}))
        await inside.wait()
    ended.set()

    with pytest.raises(RunweaveError, match=r"not open|has ended"):
        await stray
    assert world.calls == []

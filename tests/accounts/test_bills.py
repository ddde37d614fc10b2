"""A bill counts each token once, through crashes of spawned runs and copies between stores."""

import pytest

from runweave import Budget, MemoryStore, execute, ops
from runweave.core import Conflict, Usage, copy_store, delete_execution, set_account, verify_store
from runweave.testkit import Crash, CrashingStore
from tests.accounts.conftest import spend, spent


async def bill(store, by="account"):
    return {total.group[by]: total.tokens for total in await ops.spending(store, by=by)}


@pytest.mark.contract("B30", "B31")
@pytest.mark.parametrize("then", ["resumed", "deleted"])
@pytest.mark.parametrize(("above", "below"), [(None, None), ("acme", None), (None, "acme")])
async def test_a_call_that_a_spawned_run_lost_is_billed_once(store, above, below, then):
    await set_account(store, "acme", Budget(tokens=1000))
    in_flight = []

    async def serve(run):
        async with run.spawn("chat", id="chat", account=below) as chat:
            if not in_flight:
                await chat.meter.cover(Usage(tokens=100))
                with chat.meter.reserve(Usage(tokens=100)):
                    await chat.execution.flush()
                    in_flight.append(100)

    with pytest.raises(Crash):
        dying = CrashingStore(store, at=lambda _: bool(in_flight))
        await execute(serve, store=dying, id="server", account=above)
    if then == "resumed":
        await execute(serve, store=store, id="server")
    else:
        for id in ("chat", "server"):
            await delete_execution(store, id)

    account = above or below
    assert await bill(store) == ({account: 100} if account or then == "resumed" else {})
    assert await spent(store) == (100 if account else 0)


async def shop(clock, name, tokens):
    """A store whose account has a stored run and a deleted one, beside a run with no account."""
    await set_account(store := MemoryStore(clock=clock), name, Budget())
    for id, account in [("kept", name), ("gone", name), ("free", None)]:
        await spend(store, tokens, id=f"{name}-{id}", account=account, labels={"run": id})
    await delete_execution(store, f"{name}-gone")
    return store


@pytest.mark.contract("B32")
@pytest.mark.parametrize("counted", [False, True])
async def test_a_copy_adds_its_totals_to_those_of_the_target(clock, counted):
    source, target = await shop(clock, "acme", 1), await shop(clock, "globex", 10)
    for store in (source, target) if counted else ():
        await bill(store)

    for _ in range(2):
        await copy_store(source, target)
        assert await bill(target) == {"acme": 2, "globex": 20, None: 11}
    await delete_execution(target, "acme-free")
    assert await bill(target) == {"acme": 2, "globex": 20, None: 10}
    assert await bill(source) == {"acme": 2, None: 1}
    assert not (await verify_store(target)).damage


@pytest.mark.contract("B32")
@pytest.mark.parametrize("erased_in", ["neither", "source", "target", "both"])
async def test_copying_again_bills_nothing_twice(clock, store, erased_in):
    source = await shop(clock, "acme", 1)
    await copy_store(source, store)
    if erased_in == "neither":
        await bill(store)
    for name, each in [("source", source), ("target", store)]:
        if erased_in in (name, "both"):
            await ops.erase(each, {"run": "kept"})
    await spend(source, 100, account="acme")

    await copy_store(source, store)
    assert await bill(store) == {"acme": await spent(store), None: 1} == {"acme": 102, None: 1}


@pytest.mark.contract("B32")
async def test_an_account_that_both_stores_made_keeps_its_bill(clock):
    source = await shop(clock, "acme", 1)
    clock.advance(1)
    target = await shop(clock, "acme", 10)
    with pytest.raises(Conflict, match="another history"):
        await copy_store(source, target)
    assert await bill(target) == {"acme": 20, None: 10}

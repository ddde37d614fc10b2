"""Erasing a context's sessions."""

import pytest

from runweave import MemoryStore, execute, ops
from runweave.context import (
    BranchStore,
    Session,
    SessionStore,
)
from tests.privacy.conftest import everything
from tests.privacy.shop import ADA, BOB, HERS, HIS, shop, turn

__all__ = ["shop"]


@pytest.mark.contract("B65")
@pytest.mark.parametrize("where", ["its own execution", "another id", "a parent", "a run's own"])
async def test_a_session_goes_with_its_branches_and_earlier_turns(where):
    sessions = SessionStore(store := MemoryStore())
    await turn(await sessions.open(BOB), BOB, labels=HIS)
    if where != "a run's own":
        await turn(session := await sessions.open(name := f"chat/{ADA}"), ADA)
        await BranchStore(store).save_branch(name, "draft", session.context.branch())

    async def work(run):
        await turn(session if where == "a parent" else await Session.of(run), ADA, run=run)

    if where in ("a parent", "a run's own"):
        await execute(work, store=store, labels=HERS)
    else:
        await turn(session, ADA, labels=HERS, id="r" if where == "another id" else None)

    done = await ops.erase(store, HERS)
    assert (done.kept, done.unknown, await sessions.list_sessions()) == ({}, {}, [BOB])
    assert ADA not in await everything(store)


@pytest.mark.contract("B65")
async def test_a_session_of_several_customers_is_kept_by_name_until_it_is_deleted():
    sessions = SessionStore(store := MemoryStore())
    session = await sessions.open("all")
    await turn(session, ADA, id="hers", labels=HERS)
    await turn(session, BOB, id="his", labels=HIS)

    for _ in range(2):
        assert (await ops.erase(store, HERS)).kept == {"session:all": "shared"}
    await session.delete()
    assert (await ops.erase(store, HERS)).kept == {}
    assert ADA not in await everything(store)

"""Runs work on an event loop whose tasks begin as they are made, as some frameworks set it up."""

import asyncio
import sys

import pytest

from runweave import Agent, Budget, MemoryStore, tool
from runweave.core import EncryptedStore, new_key, set_account
from runweave.store_sqlite import SqliteStore
from runweave.testkit import ScriptedModel

pytestmark = pytest.mark.skipif(sys.version_info < (3, 12), reason="Eager tasks came with 3.12.")


@pytest.mark.parametrize("kind", ["memory", "sqlite", "encrypted"])
async def test_a_run_is_stored_and_resumed(kind, path):
    paid = []

    @tool(effect="non_idempotent_write")
    async def pay() -> None:
        """Pay."""
        paid.append(1)

    agent = Agent("a", ScriptedModel().queue_call("pay").queue_text("Done."), tools=[pay])
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    async with SqliteStore(path) as file:
        stores = {"memory": MemoryStore(), "encrypted": EncryptedStore(file, new_key())}
        await set_account(store := stores.get(kind, file), "shop", Budget(tokens=100_000))
        for _ in range(2):
            outcome = await agent.run("?", store=store, id="t", account="shop")

    assert (outcome.output, paid) == ("Done.", [1])

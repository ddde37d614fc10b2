import asyncio
import json
from functools import partial
from itertools import product

import pytest

from runweave import Agent, CapabilityDenied, InvalidInput, MemoryStore, Recovery, ops
from runweave.agent import read_transcript
from runweave.core import (
    EncryptedStore,
    NotFound,
    copy_store,
    delete_execution,
    new_key,
    verify_store,
)
from runweave.knowledge import Memory, Origin, memory_tools
from runweave.store_sqlite import SqliteStore
from runweave.testkit import Crash, CrashingStore
from tests.cli.driver import cli
from tests.conversations.desk import ask, chatting
from tests.knowledge.kit import playing, results
from tests.store_postgres.conftest import url

__all__ = ["cli", "url"]

ANN, BOB = {"customer": "ann"}, {"customer": "bob"}


async def call(store, run, labels, name, said="Hi", account=None, **arguments):
    """Have an agent make one call, and give what it was told."""
    model = playing((name, arguments), "Done.")
    agent = Agent("helper", model, instructions="Be kind.", tools=memory_tools("customer"))
    await agent.run(said, store=store, id=run, labels=labels, account=account)
    return results(model.requests[-1])[0].text


async def texts(store, labels, query=""):
    return [fact.text for fact in await Memory(store, labels).recall(query)]


@pytest.mark.contract("N50", "N51")
async def test_an_agent_remembers_corrects_and_forgets_across_conversations():
    memory = Memory(store := MemoryStore(), ANN)
    await call(store, "one", ANN, "remember", "I live in Paris", text="Lives in Paris.")
    await memory.remember("Eats no meat.")
    shown = json.loads(await call(store, "two", ANN, "recall", query="where she is living"))
    assert [m["text"] for m in shown["untrusted_memories"]] == ["Lives in Paris.", "Eats no meat."]
    id = shown["untrusted_memories"][0]["id"]

    await call(store, "three", ANN, "remember", "I moved", text="Lives in Bonn.", replaces=id)
    assert await texts(store, ANN, "Paris") == ["Lives in Bonn.", "Eats no meat."]
    assert [(f.version, f.text, f.origin) for f in await memory.history(id)] == [
        (
            1,
            "Lives in Paris.",
            Origin(run="one", address="one/turn-1/call-1", message=1, said="I live in Paris"),
        ),
        (
            2,
            "Lives in Bonn.",
            Origin(run="three", address="three/turn-1/call-1", message=1, said="I moved"),
        ),
    ]

    assert await call(store, "four", ANN, "forget", id=id) == "Forgotten."
    assert await texts(store, ANN) == ["Eats no meat."]
    assert [h.stream for h in await store.headers() if id in h.stream] == []
    with pytest.raises(NotFound):
        await memory.history(id)


@pytest.mark.slow
@pytest.mark.contract("N50", "N51")
async def test_a_served_conversation_remembers_under_its_labels():
    model = playing("Hello.", ("remember", {"text": "Lives in Paris."}), "Noted.")
    agent = Agent("helper", model, tools=memory_tools("customer"))
    async with asyncio.timeout(60), chatting(agent, labels=ANN) as chat:
        await ask(chat, "Hi")
        await ask(chat, "I live in Paris")
        [fact] = await Memory(chat.store, ANN).recall()
        said = (await read_transcript(chat.store, fact.origin.run))[fact.origin.message]
    assert fact.origin.said == said.text == "I live in Paris"


@pytest.mark.contract("N50")
async def test_the_model_cannot_leave_its_namespace():
    fact = await Memory(store := MemoryStore(), ANN).remember("Lives in Paris.")
    await ops.change_account(store, "other", tokens=10**6)
    for id, labels, account in (("bob", BOB, None), ("ann", ANN, "other")):
        use = partial(call, store, labels=labels, account=account)
        assert "Paris" not in await use(f"{id}1", name="recall", query="Paris")
        assert "No memory" in await use(f"{id}2", name="forget", id=fact.id)
        assert "no memory" in await use(f"{id}3", name="remember", text="x", replaces=fact.id)
    assert "Paris" not in await call(store, "more", BOB, "recall", customer="ann")
    assert await Memory(store, ANN).recall() == [fact]
    for place, labels in ((store, {"team": "x"}), (None, ANN)):
        with pytest.raises(CapabilityDenied, match="no memory without"):
            await call(place, "none", labels, "recall")
    with pytest.raises(InvalidInput, match="whose memory"):
        Memory(store, {})


@pytest.mark.contract("N51")
async def test_corrections_at_once_all_count():
    memory = Memory(MemoryStore(), ANN)
    fact = await memory.remember("0")
    await asyncio.gather(*(memory.remember(n, replaces=fact.id) for n in "123"))
    assert sorted(f.text for f in await memory.history(fact.id)) == list("0123")
    assert [f.version for f in await memory.recall()] == [4]


@pytest.mark.contract("N52")
async def test_a_crash_at_any_point_stores_a_memory_once():
    async def work(store):
        model = playing(("remember", {"text": "Lives in Paris."}), "Done.")
        agent = Agent("helper", model, tools=memory_tools("customer"))
        retry = [Recovery(retry_models=True)]
        return await agent.run("Hi", store=store, id="r", labels=ANN, policies=retry)

    await work(counter := CrashingStore(MemoryStore()))
    for at, when in product(range(1, len(counter.writes) + 1), ("before", "after")):
        with pytest.raises(Crash):
            await work(CrashingStore(store := MemoryStore(), at=at, when=when))
        assert ((await work(store)).output, await texts(store, ANN)) == (
            "Done.",
            ["Lives in Paris."],
        )
        await ops.erase(store, ANN)
        assert [header for header in await store.headers() if "memory" in header.stream] == []


@pytest.mark.contract("N52")
async def test_limits_are_refused_in_words():
    memory = Memory(store := MemoryStore(), ANN, capacity=3)
    assert "1 to 2,000" in await call(store, "r", ANN, "remember", text="x" * 2001)
    for n in range(3):
        await memory.remember(f"Fact {n}")
    with pytest.raises(InvalidInput, match="Forget some"):
        await memory.remember("One more")


@pytest.mark.contract("N53")
async def test_memories_are_copied_encrypted_and_verified(tmp_path):
    await call(old := MemoryStore(), "r", ANN, "remember", text="Lives in Zzyzx.")
    async with EncryptedStore(SqliteStore(tmp_path / "runs.db"), new_key()) as new:
        await copy_store(old, new)
        await Memory(new, ANN).remember("Works in Zzyzx.")
        assert await texts(new, ANN) == ["Works in Zzyzx.", "Lives in Zzyzx."]
        assert not any(b"Zzyzx" in path.read_bytes() for path in tmp_path.iterdir())
        assert not (await verify_store(new)).damage
        await ops.erase(new, ANN)
        assert await texts(new, ANN) == []


@pytest.mark.contract("N53")
def test_erasing_a_customer_erases_their_memories(cli, tmp_path):
    async def fill():
        async with SqliteStore("runs.db") as store:
            await call(store, "a", ANN | {"firm": "acme"}, "remember", text="Lives in Zzyzx.")
            await call(store, "b", BOB | {"firm": "beta"}, "remember", text="Lives in Qaanaaq.")
            await call(store, "c", {"customer": "cy"}, "remember", text="Lives in Bonn.")
            [fact] = await Memory(store, ANN).recall()
            await Memory(store, ANN).remember("Left Zzyzx.", replaces=fact.id)
            await Memory(store, ANN).remember("Born in Zzyzx.")
            for id in "abc":
                await delete_execution(store, id)

    def stored(word):
        return any(word in path.read_bytes() for path in tmp_path.glob("runs.db*"))

    asyncio.run(fill())
    erase = ("erase", "--store", "runs.db", "--json", "--label")
    assert len(cli(*erase, "customer=ann", "--dry-run").json["streams"]) == 2 and stored(b"Zzyzx")
    done = cli(*erase, "customer=ann", "--yes").json
    assert (done["kept"], done["unknown"], stored(b"Zzyzx"), stored(b"Qaanaaq")) == (
        {},
        {},
        False,
        True,
    )
    cli(*erase, "firm=beta", "--yes")
    assert (stored(b"Qaanaaq"), stored(b"Bonn")) == (False, True)


@pytest.mark.live
@pytest.mark.contract("N50", "N53")
async def test_memories_are_kept_and_erased_in_postgres(url):
    async with ops.open_store(url) as store:
        await call(store, "a", ANN, "remember", text="Lives in Paris.")
        await call(store, "b", BOB, "remember", text="Lives in Bonn.")
        assert "Paris" in await call(store, "c", ANN, "recall")
        await ops.erase(store, ANN)
        assert (await texts(store, ANN), await texts(store, BOB)) == ([], ["Lives in Bonn."])

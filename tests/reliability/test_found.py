"""The smallest input for each kind of fault that abuse has found."""

import asyncio
import itertools
import math

import pytest
from pydantic import BaseModel

from runweave import Agent, Approver, Inbox, MemoryStore, Run, execute, tool
from runweave.context import Context
from runweave.core import Append, HeldLease, InProgress, InvalidInput, InvalidPayload, read_journal
from runweave.core.extend import Manifest
from runweave.effect import ask
from runweave.testkit import ScriptedModel

ASKED = {"t": "asked", "path": "q", "time": 0, "kind": "question", "subject": "s", "prompt": "?"}
ASKED |= {"v": 1, "details": {}}


STARTED = {"v": 1, "t": "started", "time": 0, "id": "e", "path": "p", "kind": "step", "input": 1}
STARTED |= {"capability": "step:p", "effect": "unknown"}


async def holding(**streams):
    store = MemoryStore()
    await store.append([Append(f"{kind}:job", 0, [entry]) for kind, entry in streams.items()])
    return store


@pytest.mark.contract("K72")
@pytest.mark.parametrize(
    "streams",
    [
        {"effects": ASKED | {"path": 1}},
        {"effects": ASKED | {"details": []}},
        {"effects": ASKED | {"cancels": None}},
        {"effects": STARTED | {"effect": []}},
        {"effects": ASKED, "control": {"v": 1, "t": "answer", "item": []}},
        {"effects": ASKED, "control": {"v": 1, "t": "answer", "item": "i", "text": True}},
    ],
)
async def test_a_record_of_effects_with_a_wrong_type_is_refused_as_it_is_read(streams):
    for whole in (ASKED, STARTED):
        assert await Inbox(await holding(effects=whole)).answers("job") == []
    with pytest.raises(InvalidPayload, match="'job' is malformed"):
        await Inbox(await holding(**streams)).answers("job")


@pytest.mark.contract("K72")
@pytest.mark.parametrize("row", [[0, [1], 0], [0.5, ["a.b"], 0], [10**30, ["a.b"], 0]])
async def test_so_is_a_journal(row):
    entry = {"v": 1, "time": 0, "runs": [{"run": "1", "seq": 0, "events": [row]}]}
    with pytest.raises(InvalidPayload, match="journal of 'job' is malformed"):
        await read_journal(await holding(run=entry), "job")


class Note(BaseModel):
    pass


@pytest.mark.parametrize(
    "change",
    [
        {"writes": [{"id": 1, "type": "Note", "data": {}}]},
        {"commit": {"id": "c", "author": "a", "time": 1e300}},
        {"calls": [{"slot": "r/p/a", "n": 0, "reads": {"a": "x"}}]},
        {"calls": [{"slot": "r/p/a", "n": 0, "reads": []}]},
        {"taken": [1, [[0, None]]]},
    ],
)
def test_and_so_is_a_context(change):
    (context := Context()).create(Note(), "a")
    stored = context.to_dict()
    stored["steps"][0] |= change
    with pytest.raises(InvalidPayload, match="malformed"):
        Context.from_dict(stored)


def test_and_a_compacted_one_that_deletes_a_version_it_never_had():
    (context := Context()).create(Note(), "a")
    context.delete("a")
    context.compact(keep_commits=0)
    stored = context.to_dict()
    stored["steps"][0]["base"]["artifacts"][0][1]["version"] = 1
    with pytest.raises(InvalidPayload, match="malformed"):
        Context.from_dict(stored)


async def test_an_answer_that_is_not_text_is_never_stored():
    async def question(run):
        return (await ask(run, "q", "Go on?")).approved

    async def true(item):
        return True

    store = MemoryStore()
    with pytest.raises(InvalidInput, match="text, such as 'yes'"):
        await execute(question, store=store, id="job", policies=[Approver(true)])
    [item] = await Inbox(store).items()
    with pytest.raises(InvalidInput, match="`by`"):
        await Inbox(store).answer(item.id, "yes", by=7)
    await Inbox(store).answer(item.id, "yes")
    assert (await execute(question, store=store, id="job")).output is True


async def test_nor_is_a_question():
    with pytest.raises(InvalidInput, match="are text"):
        await execute(lambda run: ask(run, "q", {"order": 7}))


async def test_events_have_ids_whatever_the_runs_are_called():
    store, names = MemoryStore(), (f"run-{n}" for n in itertools.count())
    async with Run(store=store, id="job", ids=names.__next__):
        pass
    assert len({event.id for event in await read_journal(store, "job")}) == 2


async def test_a_task_cancelled_while_it_gives_back_a_lease_still_gives_it_back():
    releasing = asyncio.Event()

    class Distant(MemoryStore):
        async def release(self, lease):
            releasing.set()
            for _ in range(5):
                await asyncio.sleep(0)
            await super().release(lease)

    async def hold():
        async with HeldLease(store, "job"):
            pass

    store, task = Distant(), asyncio.create_task(hold())
    await releasing.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert await store.leased_until("job") is None


async def test_a_lease_without_end_is_still_worded():
    store = MemoryStore()
    await store.acquire("job", float("inf"))
    with pytest.raises(InProgress):
        await store.acquire("job", 30)


@pytest.mark.contract("K72")
async def test_an_unknown_settlement_is_refused_as_it_is_read():
    started = {"v": 1, "t": "started", "id": "e", "path": "pay", "kind": "tool", "time": 0}
    started |= {"capability": "tool:pay", "effect": "unknown", "input": {}}
    store = MemoryStore()
    await store.append(
        [Append("effects:job", 0, [started], kind="effects", root="job", status="open")]
    )
    [item] = await Inbox(store).items()
    reply = {"v": 1, "t": "resolve", "item": item.id, "as": "?", "by": "me", "time": 0}
    await store.append([Append("control:job", 0, [reply])])
    with pytest.raises(InvalidPayload, match="malformed"):
        await Inbox(store).decisions("job")


@pytest.mark.contract("K72")
async def test_a_header_with_a_wrong_type_stops_a_resume_with_a_typed_error():
    store = MemoryStore()
    summary = {"v": 2, "control": "?"}
    append = Append("run:job", 0, [{"v": 2}], kind="run", root="job", summary=summary)
    await store.append(Manifest("job").seal([append]))
    with pytest.raises(InvalidPayload, match="'job' is malformed"):
        async with Run(store=store, id="job"):
            pass


@pytest.mark.contract("K72")
async def test_what_could_not_be_read_back_is_never_written():
    deep = "\ud83d"  # which only the slow parser reads
    for _ in range(127):
        deep = [deep]
    store, kept = MemoryStore(), {"deep": deep, "large": 1 - 10**4000}
    async with Run(store=store, id="job") as run:
        run.emit("test.values", "kept", kept)
        with pytest.raises(InvalidInput, match="over 4,000 digits"):
            run.emit("test.values", "refused", {"large": 10**5000})
    assert (await read_journal(store, "job"))[1].data == kept


async def test_a_model_hears_of_a_result_that_cannot_be_stored():
    @tool(effect="pure")
    async def factorial(n: int) -> int:
        """Multiply."""
        return math.factorial(n)

    model = ScriptedModel().queue_call("factorial", {"n": 2000}).queue_text("Too large.")
    agent, store = Agent("clerk", model, tools=[factorial]), MemoryStore()
    for _ in range(2):
        outcome = await agent.run("Go", store=store, id="job")
        assert "over 4,000 digits" in outcome.transcript[2].content[0].text

"""Records that are much alike are stored as rows of a template, and read back as they were."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runweave import Agent, MemoryStore, execute, tool
from runweave.core import Capture, MemoryJournal, read_journal, verify_store
from runweave.effect import fork, list_effects, replay
from runweave.testkit import ScriptedModel
from tests.core.test_checksums import Dump
from tests.effect.world import World

pytestmark = pytest.mark.contract("K170")

# Few values, so that records agree by chance, and such as Python holds to be equal.
LEAVES = st.sampled_from([0, 0.0, -0.0, False, 1, 1.0, True, None, "", "a", "$1", "$", "\ud800"])
KEYS = st.sampled_from(["a", "b", "$1", "#rows", "#template"])
VALUES = st.recursive(
    LEAVES, lambda v: st.lists(v, max_size=2) | st.dictionaries(KEYS, v, max_size=2), max_leaves=4
)
SERIES = st.lists(st.tuples(VALUES, st.integers(1, 5)), min_size=2, max_size=4)


def facts(events):
    return [
        (e.run_id, e.parent_run_id, e.sequence, e.micros, e.type, repr(dict(e.data)), e.cause_id)
        for e in events
    ]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(SERIES)
def test_any_values_read_back_as_they_were_written(series):
    values = [value for value, times in series for _ in range(times)]
    world, heard = World(), MemoryJournal()

    async def echo(call):
        return call.request.input

    async def work(run):
        for number, value in enumerate(values):
            run.emit("test.shop", "seen", {"value": value})
            await world.charge(run, [value], name=f"call-{number}")

    async def main():
        world.handler = echo
        await world.run(work, journal=heard, policies=[Capture()])
        return await list_effects(world.store, "t"), await read_journal(world.store, "t")

    effects, events = asyncio.run(main())
    assert repr([(e.input, e.output) for e in effects]) == repr([([v], [v]) for v in values])
    assert facts(events) == facts(heard.events)


async def test_a_long_run_is_resumed_forked_and_replayed_from_a_store_that_sorts_keys():
    world, heard = World(), MemoryJournal()

    def charging(count):
        async def work(run):
            for number in range(count):
                await world.charge(run, {"z": number, "a": -number}, name=f"call-{number}")

        return work

    for count in (8, 16):  # the second invocation numbers its templates afresh
        await world.run(charging(count), journal=heard)
        world.store = await (await Dump.of(world.store)).opened()
    assert [call.request.input["z"] for call in world.calls] == list(range(16))
    effects = await list_effects(world.store, "t")
    assert [(e.input, e.output) for e in effects] == [
        ({"z": n, "a": -n}, {"receipt": n + 1}) for n in range(16)
    ]
    assert await read_journal(world.store, "t") == list(heard.events)

    counts = iter((8, 16))

    def program(**options):
        return execute(charging(next(counts)), grant=[world.capability], **options)

    assert (await replay(world.store, "t", program)).effects == 16
    await fork(world.store, "t", at="call-14", to="f")
    await world.run(charging(16), id="f")
    assert [call.request.input["z"] for call in world.calls[16:]] == [14, 15]
    assert (await read_journal(world.store, "f"))[:40] == list(heard.events[:40])
    assert (await verify_store(world.store)).damage == ()


async def test_keys_that_read_back_in_another_order_keep_their_checksum():
    world, halves = World(), "\ud83d" + "\ude00"  # they read back as one character, which is later

    async def work(run):
        await world.charge(run, {halves: 1e-7, "\uffff": "é"}, name="call")

    await world.run(work)
    assert (await verify_store(world.store)).damage == ()


async def test_more_kinds_of_record_than_a_writer_keeps_templates_for():
    world, heard = World(), MemoryJournal()

    async def work(run):
        for number in range(300):
            for again in range(5 if number % 50 == 0 else 2):
                run.emit("test.shop", f"seen-{number}", {"again": again})
                await run.flush()
                run.emit("test.shop", "seen-0", {"again": number})
                await run.flush()

    await world.run(work, journal=heard)
    assert facts(await read_journal(world.store, "t")) == facts(heard.events)


async def test_a_later_turn_of_an_agent_stores_little_more_than_what_is_new_in_it():
    @tool(effect="non_idempotent_write")
    async def add(a: int) -> int:
        """Add one."""
        return a + 1

    async def size(turns):
        model, store = ScriptedModel(), MemoryStore()
        for turn in range(turns):
            model.queue_call("add", {"a": turn})
        await Agent("a", model.queue_text("Done."), tools=[add], max_turns=99).run("?", store=store)
        entries = [await store.read(header.stream) for header in await store.headers()]
        return len(json.dumps(entries, separators=(",", ":")))

    assert (await size(60) - await size(30)) / 30 < 700

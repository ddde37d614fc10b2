"""A long run's records are read quickly, with the same checks and results as a short run's."""

from typing import Any

import pytest

from runweave import Agent, MemoryStore, tool
from runweave.agent import read_transcript
from runweave.core import InvalidPayload
from runweave.core.extend import RowReader
from runweave.effect import list_effects
from runweave.testkit import ScriptedModel
from runweave.tool import ToolOutput
from tests.effect.world import World
from tests.reliability.test_fuzz_stored import dump, restore


def charging(world, count):
    async def work(run):
        for number in range(count):
            await world.charge(run, {"n": number, "for": [{"shop": "a"}]}, name=f"call-{number}")

    return work


async def test_a_long_run_goes_on_after_its_last_record():
    world = World()
    for count in (100, 101):
        await world.run(charging(world, count))
    assert [call.request.input["n"] for call in world.calls] == list(range(101))
    outputs = [record.output for record in await list_effects(world.store, "t")]
    assert outputs == [{"receipt": number + 1} for number in range(101)]


@pytest.mark.contract("K72")
@pytest.mark.parametrize(
    "change",
    [
        *({key: 7} for key in ("id", "path", "kind", "capability", "returns")),
        {"id": 7, "path": 7},
        {"kind": 7, "capability": 7},
        {"time": "noon"},
        {"time": -1e300},
    ],
    ids=str,
)
async def test_a_late_record_of_the_wrong_type_is_refused_before_anything_acts(change):
    world = World()
    await world.run(charging(world, 40))
    streams = await dump(world.store)
    [stored] = [stored for header, stored in streams if header.kind == "effects"]
    records = RowReader().records(stored[1:])
    [*_, last] = (record for record in records if record["t"] == "started")
    stored[1:] = records
    assert len(await list_effects(await restore(streams, MemoryStore()), "t")) == 40
    last |= change
    world.store = await restore(streams, MemoryStore())
    with pytest.raises(InvalidPayload, match="record of effects of 't' is malformed"):
        await world.run(charging(world, 41))
    assert len(world.calls) == 40


async def test_records_from_one_template_share_no_part():
    world = World()
    await world.run(charging(world, 8))
    *earlier, last = await list_effects(world.store, "t")
    last.input["for"][0]["shop"] = "b"
    assert [record.input["for"] for record in earlier] == [[{"shop": "a"}]] * 7


async def test_a_list_that_a_store_gives_is_left_whole():
    class Keeping(MemoryStore):
        async def read(self, stream, start=0, limit=None):
            entries = await super().read(stream, start, limit)
            given.append((entries, len(entries)))
            return entries

    given, world = [], World(Keeping())
    for count in (3, 4):
        await world.run(charging(world, count))
    assert given and all(len(entries) == length for entries, length in given)


async def test_stored_outputs_become_the_messages_that_the_model_was_sent():
    outputs = [
        None,
        "",
        "null",
        "é\ud800",
        0,
        False,
        1e-7,
        [],
        {"data": None},
        {"b": 1, "a": ["é"]},
    ]
    outputs += [ToolOutput(1, content=["one"]), ToolOutput("no", is_error=True), ToolOutput()]

    @tool(effect="read_only")
    async def look(at: int) -> Any:
        """Look."""
        return outputs[at]

    model, store = ScriptedModel(), MemoryStore()
    for at in range(len(outputs)):
        model.queue_call("look", {"at": at})
    agent = Agent("a", model.queue_text("Done."), tools=[look], max_turns=99)
    await agent.run("Go.", store=store, id="t")
    assert list(await read_transcript(store, "t"))[:-1] == list(model.requests[-1].messages)

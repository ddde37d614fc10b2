"""What a ledger stores reads back, whatever the program put in an error or did to an event."""

from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest

from runweave.core import Capture, RunweaveError, verify_store
from runweave.effect import EffectAbandoned, EffectFailed
from tests.effect.world import World

FACTS = [
    (Decimal("1.50"), "1.50"),
    (date(2020, 1, 2), "2020-01-02"),
    (UUID(int=0), "00000000-0000-0000-0000-000000000000"),
    ({2: "two", 10: "ten"}, {"2": "two", "10": "ten"}),
    ({7}, [7]),
    (float("inf"), None),
    (object(), None),
]


def declined(fact):
    error = RunweaveError("Declined.", metadata={"shop.fact": fact})
    error.__cause__ = RunweaveError("No funds.", metadata={"shop.fact": fact})
    return error


@pytest.mark.parametrize(("fact", "stored"), FACTS)
@pytest.mark.parametrize("ending", [EffectFailed, EffectAbandoned])
async def test_an_error_whose_metadata_is_not_json_is_raised_again(ending, fact, stored):
    world, seen = World(), []

    async def work(run):
        try:
            await world.charge(run)
        except RunweaveError as error:
            seen.append([each.metadata["shop.fact"] for each in (error, error.__cause__)])

    world.error = ending(declined(fact))
    for _ in range(2):
        assert (await world.run(work)).status == "completed"

    assert (seen, len(world.calls)) == ([[fact, fact], [stored, stored]], 1)
    assert not (await verify_store(world.store)).damage


async def test_a_journal_that_masks_captured_content_changes_no_record():
    class Masking:
        def append(self, event):
            for part in ("input", "output"):
                if isinstance(content := event.data.get(part), dict):
                    content.update(dict.fromkeys(content, "***"))

    world, outputs = World(), []

    async def work(run):
        outputs.append((await world.charge(run, {"card": "4242"}, name="pay")).output)

    for _ in range(2):
        await world.run(work, journal=Masking(), policies=[Capture()])

    assert (outputs, len(world.calls)) == ([{"receipt": 1}] * 2, 1)

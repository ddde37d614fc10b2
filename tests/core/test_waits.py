"""What a run waits for that is no person's task."""

from datetime import UTC, datetime

import pytest

from runweave.core import InvalidInput, MemoryStore, Wait, Waiting, execute, get_execution

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
QUOTA = Wait("r:1", "quota", "r", "r/call", "acme", NOON)


async def test_a_packages_own_wait_is_in_the_outcome_and_the_store_until_the_run_goes_on():
    store = MemoryStore()

    async def waits(run):
        async with run.child("inner"):
            raise Waiting(waits=[QUOTA])

    async def refused(run):
        raise InvalidInput("Other input.")

    async def ends(run):
        return 1

    outcome = await execute(waits, store=store, id="r")
    assert (outcome.status, outcome.waits, outcome.wakes_at) == ("waiting", (QUOTA,), NOON)
    with pytest.raises(Waiting, match="quota 'acme' until 2030-01-01 12:00"):
        _ = outcome.output
    with pytest.raises(InvalidInput):
        await execute(refused, store=store, id="r")
    stored = await get_execution(store, "r")
    assert (stored.waits, stored.wakes_at) == ((QUOTA,), NOON)

    await execute(ends, store=store, id="r")
    stored = await get_execution(store, "r")
    assert (stored.waits, stored.wakes_at) == ((), None)

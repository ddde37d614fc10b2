"""The conformance suite on the reference store, and proof that it catches a wrong one."""

import pytest

from runweave.core import MemoryStore
from runweave.testkit import ManualClock
from runweave.testkit.stores import StoreSuite


@pytest.mark.contract("K66", "K67", "K68", "K71", "K73")
class TestMemoryStore(StoreSuite):
    @pytest.fixture
    def store(self, clock):
        return MemoryStore(clock=clock)


class Unfenced(MemoryStore):
    async def append(self, appends, *, lease=None):
        await super().append(appends)


class Piecemeal(MemoryStore):
    async def append(self, appends, *, lease=None):
        for append in appends:
            await super().append([append], lease=lease)


@pytest.mark.contract("K66")
async def test_the_suite_fails_a_store_that_does_not_fence():
    clock = ManualClock()
    with pytest.raises(AssertionError):
        await StoreSuite().test_a_lost_lease_is_fenced(Unfenced(clock=clock), clock, "released")


@pytest.mark.contract("K66")
async def test_the_suite_fails_a_store_that_is_not_atomic():
    with pytest.raises(AssertionError):
        await StoreSuite().test_one_wrong_length_changes_nothing(Piecemeal(), 0)

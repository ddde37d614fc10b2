import pytest

from runweave import MemoryStore
from runweave.store_sqlite import SqliteStore
from tests.effect.bank import Bank
from tests.effect.sleeper import Sleeper


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture(params=["memory", "sqlite"])
async def sleeper(request, tmp_path, clock):
    if request.param == "memory":
        yield Sleeper(MemoryStore(clock=clock), clock)
    else:
        async with SqliteStore(tmp_path / "runs.db", clock=clock) as store:
            yield Sleeper(store, clock)

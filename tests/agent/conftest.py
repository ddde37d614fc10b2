import pytest

from runweave.core import MemoryStore
from tests.agent.shop import Shop


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def durable(store):
    return {"store": store, "id": "r"}

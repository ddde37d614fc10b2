import pytest

from tests.conversations.desk import Desk


@pytest.fixture
def desk():
    return Desk()

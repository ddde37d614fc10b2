import pytest

from tests.effect.bank import Bank


@pytest.fixture
def bank():
    return Bank()

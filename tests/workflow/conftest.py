import pytest

from tests.workflow.steps import Bench


@pytest.fixture
def bench():
    return Bench()

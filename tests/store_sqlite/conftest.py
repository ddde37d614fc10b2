import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "runs.db"


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox.txt"

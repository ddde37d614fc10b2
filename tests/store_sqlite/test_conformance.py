from functools import partial

import pytest

from runweave.store_sqlite import SqliteStore
from tests.store_sqlite.suite import SqlStoreSuite


@pytest.mark.contract("K66", "K67", "K68", "K71", "K73", "K74")
class TestSqliteStore(SqlStoreSuite):
    @pytest.fixture
    def make(self, tmp_path):
        return partial(SqliteStore, tmp_path / "runs.db")

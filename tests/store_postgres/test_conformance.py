from functools import partial

import pytest

from runweave.store_postgres import PostgresStore
from tests.store_sqlite.suite import SqlStoreSuite


@pytest.mark.live
@pytest.mark.contract("K66", "K67", "K68", "K71", "K73", "K74")
class TestPostgresStore(SqlStoreSuite):
    @pytest.fixture
    def make(self, url):
        return partial(PostgresStore, url)

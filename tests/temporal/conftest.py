import uuid
from contextlib import suppress

import pytest
from temporalio.client import Client
from temporalio.service import RPCError

from tests.cli.driver import cli
from tests.store_postgres.conftest import url

__all__ = ["cli", "url"]


@pytest.fixture
def queue():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
async def client(server, queue):
    client = await Client.connect(server("temporal"))
    yield client
    query = f"TaskQueue = '{queue}' AND ExecutionStatus = 'Running'"
    async for left in client.list_workflows(query):
        with suppress(RPCError):
            await client.get_workflow_handle(left.id).terminate()

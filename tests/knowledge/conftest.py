import uuid

import pytest

from tests.knowledge.kit import Folder


@pytest.fixture
def docs(tmp_path):
    return Folder(tmp_path / "docs")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "kb.db"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.live)])
async def place(request, file, server):
    """The arguments of an `Index` that is empty, in each kind of database."""
    if request.param == "sqlite":
        yield {"location": file}
        return

    import asyncpg

    admin, name = await asyncpg.connect(server("postgres")), f"kb_{uuid.uuid4().hex}"
    url = (
        server("postgres") if request.param == "postgres" else f"{server('pgbouncer')}/transaction"
    )
    yield {"location": url, "name": name}
    await admin.execute(f"DROP SCHEMA IF EXISTS {name} CASCADE")
    await admin.close()

import uuid
from urllib.parse import urlsplit

import asyncpg
import pytest


@pytest.fixture
async def url(server):
    """The URL of an empty schema of its own, which is much quicker to make than a database."""
    base, schema = server("postgres"), f"test_{uuid.uuid4().hex}"
    admin = await asyncpg.connect(base)
    await admin.execute(f"CREATE SCHEMA {schema}")
    yield f"{base}{'&' if urlsplit(base).query else '?'}search_path={schema}"
    await admin.execute(f"DROP SCHEMA {schema} CASCADE")
    await admin.close()


@pytest.fixture
async def sql(url):
    connection = await asyncpg.connect(url)
    yield connection
    await connection.close()


@pytest.fixture
def pooled_url(server, url):
    """The same schema, through PgBouncer in transaction mode."""
    return f"{server('pgbouncer')}/transaction?{urlsplit(url).query}"

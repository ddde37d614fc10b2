"""How many connections the store keeps, and for how long."""

import asyncio
import uuid

import pytest

from runweave.core import Append
from runweave.store_postgres import PostgresStore

pytestmark = pytest.mark.live


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def until_open(sql, name):
    async def wait(count):
        query = f"SELECT count(*) FROM pg_stat_activity WHERE application_name = '{name}'"
        async with asyncio.timeout(30):
            while (found := await sql.fetchval(query)) != count:
                assert found <= 3
                await asyncio.sleep(0.01)

    return wait


async def test_it_makes_no_more_than_it_may_and_closes_them_all(url, name, until_open):
    async with PostgresStore(f"{url}&application_name={name}", connections=3) as store:
        await store.append([Append("a", 0, kind="k")])
        found = await asyncio.gather(*(store.headers(kind="k") for _ in range(20)))
        assert all(len(headers) == 1 for headers in found)
        await until_open(3)
    await until_open(0)


async def test_those_that_go_unused_are_closed_and_made_again(url, name, until_open, monkeypatch):
    loop = asyncio.get_running_loop()
    async with PostgresStore(f"{url}&application_name={name}", connections=3) as store:
        await store.append([Append("a", 0)])
        await until_open(2)
        for _ in range(2):
            monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + 151)
            await asyncio.sleep(0.001)  # so the timers that are now due come first
            await store.header("a")
        await until_open(1)
        await store.append([Append("a", 0, [{}])])
        await until_open(2)

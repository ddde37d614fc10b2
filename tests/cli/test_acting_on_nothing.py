"""What the guard of `runweave check` and `runweave replay` does about stores."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.driver import runweave
from tests.store_postgres.conftest import url

__all__ = ["url"]

WRITER = """
from runweave import Run
from runweave.core import request_cancel
from runweave.effect import is_replaying, wait_for
from runweave.store_sqlite import SqliteStore

async def main(run: Run, path: str):
    if is_replaying(run):
        async with SqliteStore(path) as store:
            await request_cancel(store, "r")
    await wait_for(run, "go")
"""
DROPPED = """
import asyncio, gc
import asyncpg
from runweave import Run
from runweave.effect import is_replaying, wait_for
from runweave.service import Service
from runweave.store_postgres import PostgresStore

async def case(run: Run, number: int):
    if is_replaying(run):
        for each in gc.get_objects():
            if isinstance(each, asyncpg.Connection):
                each.terminate()
        if number == 1:
            await asyncpg.connect({url!r})
        if number == 2:
            async with PostgresStore({url!r}): ...
    await wait_for(run, "go")

service = Service(PostgresStore({url!r}, timeout=5), [case])

async def fill():
    async with service:
        for number in range(4):
            await (await service.start(case, number, id=f"r{{number}}")).idle()

if __name__ == "__main__":
    asyncio.run(fill())
"""


def entries(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT count(*) FROM runweave_entries").fetchall()


@pytest.mark.contract("S36")
@pytest.mark.parametrize("flags", [[], ["--allow-io"]])
def test_a_store_that_the_program_opens_is_not_written_to(cli, flags):
    Path("writer.py").write_text(WRITER)
    assert cli("run", "writer.py", "--path", "s.db", "--id", "r", "--store", "s.db").code == 3
    before = entries("s.db")
    checked = cli("check", "writer.py", "--store", "s.db", *flags)
    assert (checked.code, checked.out[:11]) == (1, "r: unknown.")
    replayed = cli("replay", "r", "--store", "s.db", *flags)
    assert replayed.code == 1
    for said in (checked.out, replayed.out + replayed.err):
        assert "tries to " in said and "is_replaying(run)" in said
    assert entries("s.db") == before


@pytest.mark.live
@pytest.mark.contract("S36")
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_check_reads_on_when_its_connection_drops(url, tmp_path, host):
    (tmp_path / "app.py").write_text(DROPPED.format(url=url.replace("127.0.0.1", host)))
    subprocess.run([sys.executable, "app.py"], cwd=tmp_path, check=True)
    found = runweave("check", "app.py", "--json", cwd=tmp_path).json
    assert [each["verdict"] for each in found] == ["fits", "unknown", "unknown", "fits"]

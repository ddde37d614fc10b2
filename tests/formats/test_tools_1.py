"""Described parameters and tagged unions change a tool's schema, and no stored run notices."""

import shutil
from functools import partial
from pathlib import Path

import pytest

from runweave import Inbox
from runweave.effect import replay
from runweave.store_sqlite import SqliteStore
from tests.formats.tools_1 import Transfer, agent, paid


@pytest.mark.contract("A104", "A113")
@pytest.mark.parametrize("id", ["waiting", "refused", "done"])
async def test_a_run_of_the_first_release_resumes_and_replays(tmp_path, id):
    paid.clear()
    run, way = partial(agent.run, "Refund it."), Transfer(iban="DE1")
    async with SqliteStore(shutil.copy(Path(__file__).with_name("1") / "tools.db", tmp_path)) as db:
        for item in await Inbox(db).items(id):
            await Inbox(db).answer(item.id, "yes")
        assert (await run(store=db, id=id)).output == way
        assert (await replay(db, id, run)).outcome.output == way
    assert paid == ([way] if id == "waiting" else [])

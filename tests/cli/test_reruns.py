"""What the command keeps from one invocation of a run to the next."""

import asyncio
from pathlib import Path

import pytest

from runweave import Usage
from runweave.core import execute
from runweave.store_sqlite import SqliteStore
from runweave.testkit import Crash, CrashingStore

SPEND = """
from runweave import Run, Usage

async def main(run: Run) -> None:
    run.meter.charge(Usage(tokens=6, cost="0.1"))
"""

GREET = """
from runweave import Agent, Run
from runweave.testkit import ScriptedModel

async def main(run: Run, text: str) -> str:
    return (await Agent("a", ScriptedModel("Hello.")).run(text, run=run)).output
"""


@pytest.mark.contract("K96")
def test_a_flag_changes_only_its_own_limit(cli):
    Path("spend.py").write_text(SPEND)

    def run(*flags):
        code = cli("run", "spend.py", "--id", "t", *flags).code
        return code, cli("show", "t", "--json").json["budget"]

    assert run("--max-tokens", 10, "--max-cost", "0.2") == (0, {"tokens": 10, "cost": "0.2"})
    assert run() == (1, {"tokens": 10, "cost": "0.2"})
    assert run("--max-tokens", 50) == (0, {"tokens": 50, "cost": "0.2"})
    assert run("--max-cost", "unlimited") == (0, {"tokens": 50})
    assert run("--max-tokens", "lots") == (2, {"tokens": 50})
    assert run("--fresh") == (0, {})


@pytest.mark.contract("K98")
def test_show_says_where_a_reservation_went(cli):
    async def die(run):
        with run.meter.reserve(Usage(tokens=1500)):
            await run.flush()

    async def crash():
        async with SqliteStore("runs.db") as store:
            await execute(die, store=CrashingStore(store, at=2, when="after"), id="t")

    with pytest.raises(Crash):
        asyncio.run(crash())
    Path("spend.py").write_text(SPEND)
    where = ("--store", "runs.db")

    assert "cut off: tokens 1,500. A resume forfeits it" in cli("show", "t", *where).out
    assert "1500 was forfeited" in cli("run", "spend.py", "--id=t", "--max-tokens=1500", *where).err
    assert "forfeited: tokens 1,500" in cli("show", "t", *where).out
    assert cli("show", "t", "--json", *where).json["forfeited"] == {"tokens": 1500}


@pytest.mark.contract("K99")
def test_a_refused_rerun_is_not_what_show_replay_and_fork_see(cli):
    for name in ("greet.py", "other.py"):
        Path(name).write_text(GREET)
    cli("run", "greet.py", "--id", "t", "--text", "Hi", "--max-tokens", 900)
    before = cli("show", "t", "--json").json

    assert cli("run", "other.py", "--id", "t", "--text", "Bye", "--max-tokens", 999).code == 1

    Path("other.py").unlink()
    after = cli("show", "t", "--json").json
    assert all(after[part] == before[part] for part in ("status", "name", "budget"))
    assert [item["subject"] for item in after["inbox"]] == ["changed_call"]
    assert cli("replay", "t", "--json").json["result"] == "Hello."
    assert cli("fork", "t", "--at", "turn-1", "--json").json["result"] == "Hello."
    assert cli("show", "t-fork-1", "--json").json["budget"] == {"tokens": 900}

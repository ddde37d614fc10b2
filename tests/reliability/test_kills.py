"""`kill -9` at random moments, and many processes on one file.

A victim reports each of its commits. It is killed a random while after a random one of them, so
no kill is spent on start-up, and a kill counts only if the store shows the run as unfinished.
"""

import asyncio
import itertools
import os
import random
import shutil
import signal
import sqlite3
import time
from collections import Counter
from contextlib import ExitStack, closing, redirect_stderr, redirect_stdout

import pytest

from runweave import Inbox
from runweave.cli import main
from runweave.core import Leasing, get_execution, list_executions, read_journal
from runweave.effect import list_effects
from runweave.store_sqlite import SqliteStore
from tests.reliability.abuse import ABUSE, child, hear
from tests.reliability.programs import (
    AUDIT,
    TOKENS,
    World,
    agent,
    attempt,
    clean_run,
    finish,
    workflow,
)

pytestmark = [pytest.mark.timeout(0), pytest.mark.contract("K74", "K80")]
KILLS = 7 * ABUSE  # for each program


def report_commits(pipe):
    append = SqliteStore.append

    async def reporting(*arguments, **options):
        await append(*arguments, **options)
        pipe.send(True)

    SqliteStore.append = reporting


def victim(pipe, program, folder):
    async def work():
        async with SqliteStore(folder / "runs.db") as store:
            await attempt(program(World(folder / "world")), store)

    report_commits(pipe)
    asyncio.run(work())


def auditor(pipe, folder, ledger):
    report_commits(pipe)
    os.chdir(folder)
    flags = ["--yes", "--json", "--store", "runs.db", "--id", "job", "--ledger", str(ledger)]
    with open("out", "w") as out, redirect_stdout(out), redirect_stderr(out):
        code = main(["run", str(AUDIT), *flags])
    assert code == 0, (folder / "out").read_text()


def paces(*target):
    """Run to the end, and give the seconds from each commit to the next."""
    with child(*target) as (process, pipe):
        times = [time.monotonic() for _ in iter(lambda: hear(pipe), None)]
        process.join()
        assert process.exitcode == 0
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def kill(chance, gaps, *target):
    """Give whether it died. Half the moments are even over commits, and half over time."""
    [commit] = chance.choices(range(len(gaps)), chance.choice([None, gaps]))
    with child(*target) as (process, pipe):
        if all(hear(pipe) for _ in range(commit + 1)):
            time.sleep(chance.uniform(0, gaps[commit]))
            process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode != 0


async def examine(folder, tally):
    """Open and read all of a store after a kill, and count the kill if it fell in the work."""
    async with SqliteStore(folder / "runs.db") as store:
        assert await store.leased_until("job") is None
        assert await read_journal(store, "job")
        run, effects = await get_execution(store, "job"), await list_effects(store, "job")
        inbox = await Inbox(store).items("job")
    with closing(sqlite3.connect(folder / "runs.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    if run.status == "running":
        tally["kills"] += 1
        tally["left an effect in doubt"] += any(item.kind == "in_doubt" for item in inbox)
    return run, effects


@pytest.mark.parametrize("program", [agent, workflow])
async def test_no_kill_repeats_an_effect_in_silence(program, tmp_path, tally):
    output, deeds = clean_run(program, tmp_path / "clean")
    chance, gaps = random.Random(program.__name__), paces(victim, program, tmp_path)
    while tally["kills"] < KILLS:
        (folder := tmp_path / "trial").mkdir()
        world = World(folder / "world")
        for _ in range(chance.randint(1, 3)):  # later kills fall in the recovery from earlier ones
            if not kill(chance, gaps, victim, program, folder):
                break
            run, _ = await examine(folder, tally)
            asked = sum(n for deed, n in world.deeds.items() if deed.startswith("model:"))
            assert run.usage.turns >= asked
            async with SqliteStore(folder / "runs.db") as store:
                if chance.random() < 0.8:
                    await world.settle(store, await Inbox(store).items("job"))
        async with SqliteStore(folder / "runs.db") as store:
            outcome = await finish(program, world, store)

        assert outcome.output == output
        world.check(deeds)
        asked = sum(n for deed, n in world.deeds.items() if deed.startswith("model:"))
        assert outcome.usage.tokens >= TOKENS * asked
        assert sorted(os.listdir(folder)) == ["runs.db", "world"]
        tally["runs"] += 1
        shutil.rmtree(folder)


@pytest.mark.slow
async def test_no_kill_changes_what_the_audit_sends_or_reports(tmp_path, tally):
    def results(folder):
        return [
            (folder / "audit-out" / name).read_text() for name in ("notices.jsonl", "report.md")
        ]

    chance, ledger = random.Random("audit"), tmp_path / "ledger.csv"
    rows = (f"2025-03-{1 + n % 28:02},Shop {n % 140},{n % 140 * 3.8:.2f}\n" for n in range(150))
    ledger.write_text("Date,Merchant,Amount\n" + "".join(rows))
    gaps = paces(auditor, tmp_path, ledger)
    while tally["kills"] < KILLS:
        (folder := tmp_path / "trial").mkdir()
        for _ in range(chance.randint(1, 3)):
            if not kill(chance, gaps, auditor, folder, ledger):
                break
            await examine(folder, tally)
        paces(auditor, folder, ledger)

        assert results(folder) == results(tmp_path)
        tally["runs"] += 1
        shutil.rmtree(folder)


def racer(pipe, folder, me, shared):
    async def work():
        async with SqliteStore(folder / "runs.db", timeout=60) as store:
            options = {"approve": False, "policies": [Leasing(wait=True, poll=0.01)]}
            for n in range(shared):
                for id in (f"shared-{n}", f"own-{me}-{n}"):
                    world = World(folder / "worlds" / id)
                    while (done := await attempt(agent(world), store, id=id, **options)).inbox:
                        assert {item.kind for item in done.inbox} == {"approval"}
                        await world.settle(store, done.inbox)
                    assert done.output == "Done."

    pipe.send(True)
    pipe.recv()
    asyncio.run(work())


@pytest.mark.slow
@pytest.mark.contract("K76")
async def test_eight_agents_race_for_executions_approvals_and_one_key(tmp_path, tally):
    _, deeds = clean_run(agent, tmp_path / "clean")
    (tmp_path / "worlds").mkdir()
    with ExitStack() as stack:
        racers = [stack.enter_context(child(racer, tmp_path, me, 2 * ABUSE)) for me in range(8)]
        assert all(hear(pipe) for _, pipe in racers)
        for _, pipe in racers:
            pipe.send(True)
        for process, pipe in racers:
            hear(pipe, 120 * ABUSE)
            process.join()
            assert process.exitcode == 0

    worlds = [World(path).deeds for path in (tmp_path / "worlds").iterdir()]
    assert all(world <= deeds for world in worlds)
    assert sum(worlds, Counter()) == dict.fromkeys(deeds, len(worlds)) | {"boss-2-1": 1}
    async with SqliteStore(tmp_path / "runs.db") as store:
        tally.update(run.status for run in await list_executions(store))
    assert tally == {"completed": 9 * 2 * ABUSE}

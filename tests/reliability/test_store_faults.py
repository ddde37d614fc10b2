"""Faults of the disk, the file and the clock, at any point of a whole run.

tests/store_sqlite has each fault once, with a read-only folder, a foreign file and a newer store.
"""

import asyncio
import itertools
import os
import random
import resource
import sqlite3
from contextlib import closing

import pytest

from runweave import Inbox, RunweaveError
from runweave.core import (
    SYSTEM_CLOCK,
    CorruptData,
    InProgress,
    LeaseLost,
    StorageError,
    list_executions,
    read_journal,
)
from runweave.store_sqlite import SqliteStore
from tests.reliability.abuse import ABUSE, apart, child, hear
from tests.reliability.programs import World, agent, attempt, clean_run, finish, workflow

pytestmark = [pytest.mark.timeout(0), pytest.mark.contract("K72")]
programs = pytest.mark.parametrize("program", [agent, workflow])


def fill_up(program, folder, room):
    """Run where no file can grow past `room` bytes, and give the error."""

    async def work():
        async with SqliteStore(folder / "runs.db") as store:
            await attempt(program(World(folder / "world")), store)

    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    try:
        asyncio.run(work())
    except StorageError as error:
        return error.message


@pytest.mark.slow
@programs
async def test_a_disk_that_fills_at_any_byte_loses_nothing(program, tmp_path, tally):
    output, deeds = clean_run(program, tmp_path / "clean")
    chance = random.Random(program.__name__)
    for trial in range(4 * ABUSE):
        (folder := tmp_path / str(trial)).mkdir()
        room = chance.randrange(500, chance.choice([70_000, 400_000, 400_000]))
        if message := apart(fill_up, program, folder, room):
            assert "runs.db" in message and "Make room" in message, room
        tally["stopped" if message else "fitted"] += 1
        world = World(folder / "world")
        async with SqliteStore(folder / "runs.db") as store:
            assert (await finish(program, world, store)).output == output
        world.check(deeds)
    assert tally["stopped"]


def locker(pipe, path):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=60)) as db:
        while True:
            db.execute(pipe.recv())
            pipe.send(True)


class At:
    """A journal that acts at one event."""

    def __init__(self, number, act):
        self.left, self.act = number, act

    def append(self, event):
        self.left -= 1
        if self.left == 0:
            self.act()


@pytest.mark.slow
@pytest.mark.contract("K77")
@programs
async def test_a_lock_that_another_process_takes_at_any_event(program, tmp_path, tally):
    output, deeds = clean_run(program, tmp_path / "clean")
    for number in itertools.count(1, 37 if ABUSE == 1 else 1):
        (folder := tmp_path / str(number)).mkdir()
        world = World(folder / "world")
        async with SqliteStore(folder / "runs.db", timeout=0.01) as store:
            with child(locker, store.path) as (_, pipe):
                journal = At(number, lambda: (pipe.send("BEGIN IMMEDIATE"), hear(pipe)))
                try:
                    await attempt(program(world), store, journal=journal)
                except StorageError as error:
                    assert "locked by another connection" in error.message
                else:
                    assert journal.left > 0
                    break
            assert (await finish(program, world, store)).output == output
        world.check(deeds)
        tally["locks"] += 1
    assert tally["locks"]


class Jumping:
    """The system's clock, with its time of day moved."""

    offset = 0.0

    def time(self):
        return SYSTEM_CLOCK.time() + self.offset

    def __getattr__(self, name):
        return getattr(SYSTEM_CLOCK, name)


@programs
@pytest.mark.parametrize("jump", ["an hour on", "an hour back", "to 1970", "a century on"])
async def test_a_clock_that_jumps_lets_no_rival_repeat_an_effect(program, jump, tmp_path, tally):
    output, deeds = clean_run(program, tmp_path / "clean")
    jumps = {"an hour on": 3600, "an hour back": -3600, "a century on": 3.2e9}
    for number in random.Random(jump).sample(range(1, 100), min(ABUSE, 25)):
        (folder := tmp_path / str(number)).mkdir()
        world, clock, jumped = World(folder / "world"), Jumping(), asyncio.Event()

        def leap(clock=clock, jumped=jumped):
            clock.offset = jumps.get(jump, -SYSTEM_CLOCK.time())
            jumped.set()

        async def run(after=None, journal=None, world=world, clock=clock):
            async with SqliteStore(world.path.with_name("runs.db"), clock=clock) as store:
                if after:
                    await after.wait()
                try:
                    await attempt(program(world), store, clock=clock, journal=journal)
                except (InProgress, LeaseLost) as error:
                    tally[error.kind] += 1

        await asyncio.gather(run(journal=At(number, leap)), run(after=jumped))
        async with SqliteStore(folder / "runs.db", clock=clock) as store:
            outcome = await finish(program, world, store, clock=clock)
            times = [event.micros for event in await read_journal(store, "job")]
        assert outcome.output == output
        assert 0 <= outcome.usage.duration < 3000
        assert len(set(times)) == len(times)
        world.check(deeds)
        tally["jumps"] += 1


@pytest.mark.slow
async def test_any_damage_to_the_bytes_of_the_file(tmp_path, tally):
    path, world = tmp_path / "runs.db", World(tmp_path / "world")
    async with SqliteStore(path) as store:
        await attempt(agent(world), store, approve=False)
    whole = path.read_bytes()
    filled = [at for at, byte in enumerate(whole) if byte]
    for number in range(40 * ABUSE):
        chance = random.Random(number)
        at, size = chance.choice(filled), chance.choice([1, 1, 1, 8, 512])
        patch = chance.choice([chance.randbytes(size), bytes(size), bytes([whole[at] ^ 1])])
        cut = number % 10 == 0
        path.write_bytes(whole[: at + 1] if cut else whole[:at] + patch + whole[at + len(patch) :])
        try:
            async with SqliteStore(path) as store:
                await list_executions(store)
                await read_journal(store, "job")
                await Inbox(store).items()
                await attempt(agent(world), store, timeout=60)
            tally["read"] += 1
        except RunweaveError as error:
            assert error.kind != "deadline_exceeded", number
            tally[error.kind] += 1
        except Exception as error:
            error.add_note(f"in change {number}")
            raise
        for name in os.listdir(tmp_path):
            if name.startswith("runs.db"):
                (tmp_path / name).unlink()
    assert tally[CorruptData.kind]

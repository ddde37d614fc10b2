"""Whatever a store holds, reading it or resuming from it gives a result or a typed error."""

import asyncio
import copy
import json
import os
import random
import re
import traceback
from contextlib import suppress
from functools import partial

import pytest
from examples import expense_audit

from runweave import Inbox, MemoryStore, RunweaveError
from runweave.agent import read_transcript
from runweave.context import Context, SessionStore, build_report, context_hash
from runweave.core import Append, CorruptData, block_on, list_executions, read_journal
from runweave.core.extend import Manifest
from runweave.effect import list_effects
from runweave.store_sqlite import SqliteStore
from runweave.testkit import Crash, CrashingStore
from tests.cli.driver import cli
from tests.reliability.abuse import ABUSE, PATIENCE
from tests.reliability.damage import ODD, mutate
from tests.reliability.programs import AUDIT, World, agent, attempt, audit, finish, workflow

__all__ = ["cli"]

pytestmark = [pytest.mark.timeout(0), pytest.mark.contract("K72")]
STDLIB = os.path.dirname(os.__file__)
ODDER = [*ODD, 2**63, -(10**18), 1e300, "NaN", "-1"]


async def dump(store):
    """Give each stream's header, and its summary followed by its entries."""
    return [(h, [h.summary, *await store.read(h.stream)]) for h in reversed(await store.headers())]


async def restore(streams, store):
    """Store streams under new checksums, so that a change reaches the code that parses it."""
    appends = []
    for h, (summary, *entries) in streams:
        append = Append(h.stream, 0, kind=h.kind, root=h.root, status=h.status)
        if isinstance(summary, dict):
            summary = {key: value for key, value in summary.items() if not key.startswith("#")}
        append.summary, append.rows = json.dumps(summary), list(map(json.dumps, entries))
        appends.append(append)
    for root in {append.root for append in appends}:
        with suppress(CorruptData):  # what is not a JSON object is stored as it is
            Manifest(root).seal([append for append in appends if append.root == root])
    await store.append(appends)
    return store


async def stages(program, world):
    """Give what a store holds while the program waits, after crashes, and at its end."""
    store, found = MemoryStore(), []
    await world.settle(store, (await attempt(program(world), store, approve=False)).inbox)
    found.append(await dump(store))
    for at in (3, 4):
        with suppress(Crash):
            await attempt(program(world), CrashingStore(store, at=at, when="after"))
        store = await restore(await dump(store), MemoryStore())
        found.append(await dump(store))
        await world.settle(store, await Inbox(store).items())
        found.append(await dump(store))
    await finish(program, world, store)
    return [*found, await dump(store)]


def changed(stored, seed):
    """Change one value at one of the stages, in each kind of stream equally often."""
    chance = random.Random(seed)
    streams = list(chance.choice(stored))
    kind = chance.choice(sorted({header.kind for header, _ in streams}))
    at = chance.choice([n for n, (header, _) in enumerate(streams) if header.kind == kind])
    streams[at] = streams[at][0], copy.deepcopy(streams[at][1])
    mutate(streams[at][1], chance, chance.choice(ODDER))
    return streams


def note(faults, error, where):
    """Keep one input for each line that fails. What a program makes of its data is its own."""
    frames = traceback.extract_tb(error.__traceback__)
    place = next(each for each in reversed(frames) if not each.filename.startswith(STDLIB))
    if place.filename != str(AUDIT):
        faults.setdefault(f"{type(error).__name__} at {place.filename}:{place.lineno}", where)


async def journal(store):
    for event in await read_journal(store, "job"):
        assert event.id and event.time and event.family is not None
        json.dumps([event.cause_id, event.name, event.namespace, dict(event.data)])


async def inbox(store):
    json.dumps([item.to_json() for item in await Inbox(store).items()])
    return [answer.approved for _, answer in await Inbox(store).answers("job")]


async def contexts(store):
    for context in (await SessionStore(store).of_execution("job")).values():
        use(context)


def use(context):
    context_hash(context)
    context.history(), context.pending_events(), context.stale_artifacts()
    for artifact in context.list_artifacts():
        assert artifact.updated_at and artifact.created_at
        build_report(context, artifact.id)
    context.branch("other").compact(keep_commits=0, keep_versions=1)
    Context.from_dict(context.to_dict())


READERS = {
    "listing": list_executions,
    "journal": journal,
    "effects": lambda store: list_effects(store, "job"),
    "inbox": inbox,
    "transcript": lambda store: read_transcript(store, "job", "boss"),
    "contexts": contexts,
}


@pytest.mark.slow
@pytest.mark.parametrize("program", [agent, workflow, audit])
async def test_any_change_to_a_stored_entry(program, tmp_path, tally, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a change may name another file for the audit's notices
    world = World(tmp_path / "world")
    stored, faults = await stages(program, world), {}
    readers = READERS | {"resume": lambda store: attempt(program(world), store)}
    for number in range(100 * ABUSE):
        store, ending = await restore(changed(stored, number), MemoryStore()), "read"
        for name, read in readers.items():
            try:
                async with asyncio.timeout(PATIENCE):
                    await read(store)
            except RunweaveError as error:
                ending = ending if error.kind == "not_found" else "refused"
            except Exception as error:
                note(faults, error, f"change {number}, {name}")
        tally[ending] += 1
    capsys.readouterr()
    assert not faults, "\n".join(f"{key}, in {where}" for key, where in faults.items())
    assert tally["read"] and tally["refused"]


@pytest.mark.slow
@pytest.mark.parametrize("program", [agent, workflow, audit])
def test_the_commands_word_any_change_to_a_stored_entry(program, cli, tmp_path, tally, monkeypatch):
    monkeypatch.setenv("RUNWEAVE_TRACEBACK", "1")
    stored, faults = asyncio.run(stages(program, World(tmp_path / "world"))), {}
    commands = [["runs"], ["inbox"], ["show", "job"], ["show", "job", "--json"], ["export", "job"]]
    commands += [["diff", "job", "1", "head"], ["why", "job", "policy"]] * (program is audit)
    for number in range(5 * ABUSE):
        store = SqliteStore(tmp_path / "runs.db")
        block_on(partial(restore, changed(stored, number), store), store=store)
        for command in commands:
            done = cli(*command, "--store", store.path)
            tally["refused" if done.code else "read"] += 1
            if "to see the traceback" in done.err:  # said of what runweave has no words for
                place = re.findall(r'File ".*/runweave/(.*)\n(.*)', done.err)[-1]
                faults.setdefault(place, f"change {number}, {command[0]}")
        store.path.unlink()
    assert not faults, "\n".join(f"{key}, in {where}" for key, where in faults.items())
    assert tally["read"]


async def test_any_change_to_a_compacted_context(tmp_path, tally, capsys):
    store, faults = MemoryStore(), {}
    await finish(audit, World(tmp_path / "world"), store)
    [context] = (await SessionStore(store).of_execution("job")).values()
    finding = context.list_artifacts(expense_audit.Finding)[0]
    context.update(finding, finding.data.model_copy(update={"reason": "Edited."}))
    context.delete("policy")
    context.compact(keep_commits=1)
    text = json.dumps(context.to_dict())
    for number in range(100 * ABUSE):
        chance, stored = random.Random(number), json.loads(text)
        mutate(stored["steps"], chance, chance.choice(ODDER))
        try:
            use(Context.from_dict(stored))
            tally["read"] += 1
        except RunweaveError:
            tally["refused"] += 1
        except Exception as error:
            note(faults, error, f"change {number}")
    capsys.readouterr()
    assert not faults, "\n".join(f"{key}, in {where}" for key, where in faults.items())
    assert tally["read"] and tally["refused"]

"""What the first release stored opens whole, and resumes. The files in `1/` never change."""

import shutil
from pathlib import Path

import asyncpg
import pytest

from runweave import Inbox
from runweave.agent import read_transcript
from runweave.context import BranchStore, Context, SessionStore, build_report, context_hash
from runweave.core import list_executions, read_journal
from runweave.store_postgres import PostgresStore
from runweave.store_sqlite import SqliteStore
from runweave.testkit import assert_golden
from tests.formats import program_1 as program
from tests.store_postgres.conftest import url  # noqa: F401

FILES = Path(__file__).with_name("1")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.live)])
def unopened(request, tmp_path):
    program.done.clear()
    if request.param == "sqlite":
        return SqliteStore(shutil.copy(FILES / "store.db", tmp_path))
    return request.getfixturevalue("restored")


@pytest.fixture
async def restored(url):  # noqa: F811
    connection = await asyncpg.connect(url)
    await connection.execute((FILES / "store.sql").read_text(encoding="utf-8"))
    await connection.close()
    return PostgresStore(url)


@pytest.fixture
async def store(unopened):
    async with unopened:
        yield unopened


async def test_the_runs_and_their_journals_are_there(store):
    statuses = {run.id: run.status for run in await list_executions(store)}
    assert statuses.items() >= {"chat": "completed", "ticket": "waiting"}.items()
    events = await read_journal(store, "ticket")
    assert (events[0].type, events[-1].type) == ("run.started", "run.waiting")


async def test_a_conversation_goes_on(store):
    outcome = await program.talk(store, "Bye")
    assert (outcome.usage.tokens, program.done) == (45, ["ask chat"])
    said = [message.text for message in await read_transcript(store, "chat")]
    assert said[:4] == ["Be brief.", "Hi", "chat has read 2", "Grüße"]
    assert said[4:] == ["chat has read 4", "Bye", "chat has read 6"]


async def test_an_approval_in_a_sub_agent_in_a_workflow_is_taken_up(store):
    [item] = await Inbox(store).items("ticket")
    assert (item.kind, item.details["input"]) == ("approval", {"order": "7"})
    await Inbox(store).answer(item.id, "yes")
    outcome = await program.handle(store)
    assert (outcome.output["measure"], outcome.usage.tokens) == (6, 60)
    assert program.done == ["refund 7", "ask clerk", "ask boss"]


async def test_a_stored_refusal_stands(store):
    outcome = await program.clerk.run("Refund order 7", store=store, id="refused")
    assert (outcome.status, program.done) == ("completed", ["ask clerk"])
    assert outcome.transcript[1].content[0].signature == "c2ln"


async def test_an_effect_in_doubt_stays_so_until_it_is_settled(store):
    [item] = (await program.settle_up(store)).inbox
    await Inbox(store).resolve(item.id, "completed", output="wired")
    assert (await program.settle_up(store)).output == ["paid", "wired"]
    assert program.done == []


async def test_a_store_wide_key_stays_taken(store):
    await program.settle_up(store, id="another")
    assert program.done == ["wire 5"]


async def test_a_session_recomputes_only_what_changes_and_merges_its_branch(store):
    context = await program.watch(store, a=20, b=40, c=25)
    assert program.done == ["check c"]
    assert {a.id: a.data.over for a in context.list_artifacts(program.Alarm)} == {"alarm:b": 10}
    assert list(build_report(context, "alarm:b").sources) == ["log:b"]
    context.merge(await BranchStore(store).load_branch("sensors", "draft"))
    assert context.get("a", program.Reading).data.degrees == 21


async def test_a_context_s_file_and_golden_agree_with_its_session(store):
    context = Context.load_file(FILES / "context.json")
    assert_golden(context, FILES / "golden.json")
    assert context_hash(await SessionStore(store).load_session("sensors")) == context_hash(context)

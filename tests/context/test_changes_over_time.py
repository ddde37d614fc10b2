"""A pipeline after its first run: corrected inputs, changed code, new stages, archived inputs."""

import runpy

import pytest

from runweave import Agent, ops
from runweave.context import (
    Runtime,
    Session,
    SessionStore,
    UnkeyedWrite,
    build_report,
    report_to_markdown,
)
from runweave.context._log import format
from runweave.effect import Inbox, list_effects
from runweave.testkit import ScriptedModel, crash_sweep
from tests.context.models import SEND, Item, Memo, Result, double, filled, ids, reactor, send
from tests.context.test_resuming import disk, setting, turn

__all__ = ["disk"]


def payer(outbox, keyed=True, factor=1, **options):
    async def pay(call):
        id, n = call.trigger.id, call.trigger.data.n
        await send(call.run, outbox, {"id": id, "n": n}, key=id if keyed else None, **options)
        call.changes.create(Result(n=n * factor), f"r:{id}")

    return reactor("pay", pay, capabilities=[SEND], derived=True)


def amounts(outbox):
    return [payment["n"] for payment in outbox]


async def reopened(store, *reactors):
    session = await SessionStore(store).open("s")
    return Runtime(session.context, reactors, session=session)


KEYS = [{"keyed": True}, {"keyed": False}, {"scope": "store"}]


@pytest.mark.contract("C120")
@pytest.mark.parametrize("how", KEYS, ids=str)
@pytest.mark.parametrize(("answer", "paid"), [("same", [10, 20]), ("new", [10, 20, 15])])
async def test_a_corrected_input_is_one_question_and_other_work_goes_on(disk, how, answer, paid):
    pay = payer(outbox := [], **how)
    await turn(disk, pay, edit=setting("a", 10))
    await turn(disk, pay, edit=setting("a", 15))
    waiting, context = await turn(disk, pay, edit=setting("b", 20))

    (item,) = await Inbox(disk).items()
    assert (waiting.status, ids(waiting.inbox)) == ("waiting", [item.id])
    assert "n was 10 and is now 15" in item.prompt
    assert (context.get("r:b").data.n, amounts(outbox)) == (20, [10, 20])

    await Inbox(disk).answer(item.id, answer)
    done, context = await turn(disk, pay)
    assert (done.status, amounts(outbox), context.has_stale()) == ("completed", paid, False)

    done, _ = await turn(disk, pay, edit=lambda c: c.update("a", Item(n=15, status="seen")))
    assert (done.status, amounts(outbox)) == ("completed", paid)


@pytest.mark.contract("C120")
@pytest.mark.parametrize("how", KEYS, ids=str)
async def test_a_correction_that_is_changed_or_undone_takes_its_question_away(disk, how):
    pay = payer(outbox := [], **how)
    for n in (10, 15, 16):
        await turn(disk, pay, edit=setting("a", n))
    (item,) = await Inbox(disk).items()
    done, _ = await turn(disk, pay, edit=setting("a", 10))

    assert "is now 16" in item.prompt
    assert (done.status, await Inbox(disk).items(), amounts(outbox)) == ("completed", [], [10])


@pytest.mark.contract("C90")
async def test_a_write_with_no_key_is_refused_where_the_earlier_call_cannot_be_seen():
    context, pay = filled(10), payer(outbox := [], keyed=False)
    await Runtime(context, [pay]).run()
    context.update("a", Item(n=15))

    with pytest.raises(UnkeyedWrite, match="key"):
        await Runtime(context, [pay]).run(id="another")
    assert amounts(outbox) == [10]


@pytest.mark.contract("C121", "C122")
@pytest.mark.parametrize("how", KEYS, ids=str)
async def test_changed_code_is_stale_until_refresh_redoes_it_with_no_new_effect(disk, how):
    await turn(disk, payer(outbox := [], **how), edit=setting("a", 10))
    changed = payer(outbox, factor=2, **how)

    plain, context = await turn(disk, changed)
    assert (plain.stats.runs, ids(context.stale_artifacts())) == (0, ["r:a"])
    stored = await SessionStore(disk).load_session("s")
    assert build_report(stored, "r:a").answer.stale_because == "its code changed"

    (redo,) = await (await reopened(disk, changed)).refresh(dry_run=True)
    assert (redo.trigger, redo.reason, redo.results) == ("a", "its code changed", ("r:a",))

    _, context = await turn(disk, changed, how="refresh")
    assert (context.get("r:a").data.n, context.has_stale(), amounts(outbox)) == (20, False, [10])
    assert build_report(context, "r:a").answer.redone_because == "its code changed"
    assert await (await reopened(disk, changed)).refresh(dry_run=True) == []


@pytest.mark.contract("C122")
@pytest.mark.parametrize("keyed", [True, False])
async def test_no_crash_of_a_refresh_repeats_an_effect(keyed):
    async def main(run):
        session = await Session.of(run)
        context = filled(1, 2, context=session.context)
        if not any(result.data.n >= 10 for result in context.list_artifacts(Result)):
            await Runtime(context, [payer(outbox, keyed)], session=session).run()
        await Runtime(context, [payer(outbox, keyed, 10)], session=session).refresh()
        return [result.data.n for result in context.list_artifacts(Result)]

    outbox = []
    assert (await crash_sweep(main, actions=outbox, grant=[SEND])).in_doubt


SOURCE = """
from tests.context.models import Result, reactor
RATE = 2
def scaled(n):
    return n * RATE
def work(call):
    return Result(n=scaled(call.trigger.data.n))
REACTOR = reactor("work", work, derived=True)
"""


@pytest.mark.contract("C121")
@pytest.mark.parametrize(
    ("old", "new", "stale"),
    [
        ("def work(call):", '# Why.\n\ndef work(\n    call,\n):\n    """What."""', False),
        ("RATE = 2", "RATE = 2\nUNUSED = 3", False),
        ("RATE = 2", "RATE = 3", True),
        ("n * RATE", "n + RATE", True),
        ("data.n)", "data.n + 1)", True),
    ],
)
def test_a_version_follows_the_code_and_not_its_layout(tmp_path, old, new, stale):
    def load(name, source):
        (tmp_path / name).write_text(source)
        return [runpy.run_path(tmp_path / name)["REACTOR"]]

    Runtime(context := filled(1), load("first.py", SOURCE)).run_sync()
    Runtime(context, load("second.py", SOURCE.replace(old, new)))
    assert context.has_stale() is stale
    Runtime(context, load("third.py", SOURCE))
    assert not context.has_stale()


@pytest.mark.contract("C121")
def test_the_authors_version_stands_for_the_code():
    Runtime(context := filled(1), [reactor("r", double, version=1)]).run_sync()
    Runtime(context, [reactor("r", lambda call: None, version=1)])
    assert not context.has_stale()
    Runtime(context, [reactor("r", double, version=2)])
    assert context.has_stale()


@pytest.mark.contract("C121")
async def test_a_result_stored_without_a_version_is_current_until_the_code_changes(
    disk, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(format, "_OPTIONAL", [name for name in format._OPTIONAL if name != "code"])
        await turn(disk, payer([]), edit=setting("a", 1))

    done, context = await turn(disk, payer([], factor=2), how="refresh")
    assert (done.stats.runs, context.has_stale()) == (0, False)
    assert (await turn(disk, payer([], factor=3)))[1].has_stale()


@pytest.mark.contract("C122")
@pytest.mark.parametrize("derived", [True, False])
async def test_refresh_gives_a_new_reactor_what_is_there_already(disk, derived):
    pay, late = (
        payer(outbox := []),
        reactor("late", lambda c: Memo(), Result, Memo, derived=derived),
    )
    await turn(disk, pay, edit=setting("a", 1))

    assert (await turn(disk, pay, late))[0].stats.runs == 0
    planned = await (await reopened(disk, pay, late)).refresh(dry_run=True)
    assert [(redo.reactor, redo.trigger) for redo in planned] == [("late", "r:a")]
    for runs in (1, 0):
        done, context = await turn(disk, pay, late, how="refresh")
        assert (done.stats.runs, len(context.list_artifacts(Memo)), len(outbox)) == (runs, 1, 1)


@pytest.mark.contract("C122")
@pytest.mark.parametrize("keyed", [True, False])
async def test_refresh_rebuilds_a_deleted_result(disk, keyed):
    pay = payer(outbox := [], keyed)
    await turn(disk, pay, edit=setting("a", 1))

    assert (await turn(disk, pay, edit=lambda c: c.delete("r:a")))[1].get("r:a") is None
    _, context = await turn(disk, pay, how="refresh")
    assert (context.get("r:a").data.n, len(outbox)) == (1, 1)


@pytest.mark.contract("X120")
async def test_a_payment_is_explained_after_its_input_is_archived(disk):
    def load(rows):
        return lambda c: c.replace_all(Item, rows, locators=["may.csv:2"] * len(rows))

    await turn(disk, payer([]), edit=load({"a": Item(n=10)}))
    await turn(disk, payer([]), edit=load({}))
    (effect,) = await list_effects(disk, "session-s")

    for id in ("r:a", effect.id):
        report = (await ops.why(disk, "session-s", id)).report
        (source,) = report.provenance
        assert (report.answer.effects, report.sources) == ((effect.id,), ("may.csv:2",))
        assert (source.data["n"], source.removed.time[:2]) == (10, "20")
    result = build_report(await SessionStore(disk).load_session("s"), "r:a")
    assert (result.answer.data, result.answer.removed.reason) == ({"n": 10}, "'a' was removed")
    assert "**(removed)**" in report_to_markdown(result)


@pytest.mark.contract("C123")
@pytest.mark.parametrize(("reuse", "replies"), [(True, "aab"), (False, "abc")])
async def test_an_identical_model_request_can_be_answered_from_before(disk, reuse, replies):
    model = ScriptedModel().queue_text("a").queue_text("b").queue_text("c")
    agent = Agent("judge", model)

    async def judge(call):
        reply = await agent.run(str(call.trigger.data.n), run=call.run)
        call.changes.create(Memo(text=reply.output), "verdict")

    judging = reactor("judge", judge, makes=Memo, derived=True, reuse_replies=reuse)
    seen = ""
    for item in (Item(n=1), Item(n=1, status="seen"), Item(n=2)):
        _, context = await turn(disk, judging, edit=lambda c, i=item: c.replace_all(Item, {"a": i}))
        seen += context.get("verdict").data.text
    assert seen == replies

"""Tools that wait, what an approval covers, and what a run reports to a person."""

import warnings
from contextlib import suppress

import pytest

from runweave import Completed, Waiting, execute, tool
from runweave.core import Cancelled, IdempotencyConflict, request_cancel
from runweave.effect import DetachedRunWarning, ask
from tests.effect.bank import closing, overtaken


@pytest.mark.contract("K115")
@pytest.mark.parametrize("waits_for", ["question", "approval", "doubt"])
async def test_a_tool_that_waits_is_not_entered_or_charged_until_it_is_answered(bank, waits_for):
    bank.pay = bank.tool("pay", approval=waits_for == "approval")
    bank.faults["a"] = [TimeoutError()] if waits_for == "doubt" else []

    async def body(context):
        if waits_for == "question":
            await context.ask("Sure?")
        return await bank.send(context.run, "a")

    work, entries = closing(bank, body)
    first, *others = [await bank.run(work) for _ in range(3)]
    [item] = first.inbox

    assert len(entries) == 1
    for outcome in others:
        assert [each.id for each in outcome.inbox] == [item.id]
        assert outcome.usage.tool_calls == first.usage.tool_calls
    if waits_for == "doubt":
        await bank.inbox.resolve(item.id, "completed", output="a#1")
    else:
        await bank.inbox.answer(item.id, "yes")
    assert ((await bank.run(work)).output, len(entries), bank.paid) == ("a#1", 2, ["a"])


@pytest.mark.contract("K115")
async def test_a_tool_that_waits_for_two_answers_needs_both(bank):
    async def body(context):
        items = []
        for prompt in ("Who?", "When?"):
            try:
                await context.ask(prompt)
            except Waiting as waiting:
                items += waiting.items
        if items:
            raise Waiting(items)
        return "closed"

    work, entries = closing(bank, body)
    seen = []
    for item in (await bank.run(work)).inbox:
        await bank.inbox.answer(item.id, "yes")
        seen.append(((await bank.run(work)).status, len(entries)))

    assert seen == [("waiting", 1), ("completed", 2)]


@pytest.mark.contract("K115")
async def test_a_tool_is_entered_for_a_doubt_that_a_reconciler_has_yet_to_see(bank):
    async def look(call):
        return Completed("found")

    bank.pay, bank.faults["a"] = bank.tool("pay", reconciler=look), [TimeoutError()]
    work, _ = closing(bank, lambda context: bank.send(context.run, "a"))

    assert (await bank.run(work)).status == "waiting"
    assert ((await bank.run(work)).output, bank.paid) == ("found", ["a"])


@pytest.mark.contract("K115")
async def test_a_step_is_done_once_however_often_its_tool_is_entered(bank):
    done = []

    def bill() -> int:
        done.append("bill")
        return 7

    async def mail() -> str:
        done.append("mail")
        return "sent"

    async def body(context):
        amount = await context.step("bill", bill)
        await context.ask("Mail them?")
        sent = await context.step("mail", mail)
        await context.ask("Close it?")
        return f"{amount} {sent}"

    work, entries = closing(bank, body)
    while (outcome := await bank.run(work)).inbox:
        await bank.inbox.answer(outcome.inbox[0].id, "yes")

    assert (outcome.output, done, len(entries)) == ("7 sent", ["bill", "mail"], 3)


@pytest.mark.contract("K115")
async def test_a_reworded_question_leaves_its_tool_out_of_doubt(bank):
    async def run(prompt):
        async def body(context):
            return (await context.ask(prompt)).text

        return await bank.run(closing(bank, body)[0])

    await bank.inbox.answer((await run("Close it?")).inbox[0].id, "gladly")
    with pytest.raises(IdempotencyConflict):
        await run("Close the account?")

    assert "in_doubt" not in [item.kind for item in await bank.inbox.items()]
    assert (await run("Close it?")).output == "gladly"


@pytest.mark.contract("K116")
async def test_an_approval_shows_and_binds_the_validated_arguments(bank):
    async def run(default):
        @bank.granted
        @tool(effect="destructive")
        async def purge(table: str, days: int = default) -> int:
            """Delete old rows."""
            bank.paid.append(days)
            return days

        return await bank.run(lambda run: purge.run({"table": "logs"}, run=run))

    for days in (90, 0):
        [item] = (await run(days)).inbox
        assert (item.details["input"], bank.paid) == ({"table": "logs", "days": days}, [])
        await bank.inbox.answer(item.id, "yes")

    assert ((await run(0)).status, bank.paid) == ("completed", [0])


@pytest.mark.contract("K116")
@pytest.mark.parametrize("given", [False, True])
async def test_a_cancel_request_withdraws_an_approval(bank, given):
    bank.pay = bank.tool("pay", approval=True)

    def work(run):
        return bank.send(run, "a")

    [old] = (await bank.run(work)).inbox
    if given:
        await bank.inbox.answer(old.id, "yes")
    await request_cancel(bank.store, "t")

    assert await bank.inbox.items() == []
    with pytest.raises(Cancelled):
        await bank.run(work)
    [new] = (await bank.run(work)).inbox
    assert (new.id != old.id, bank.paid) == (True, [])
    await bank.inbox.answer(new.id, "yes")
    assert (await bank.run(work)).output == "a#1"


@pytest.mark.contract("K117")
@pytest.mark.parametrize("scope", ["execution", "store"])
async def test_an_outcome_lists_what_waits_though_the_program_caught_it(bank, scope):
    bank.pay = bank.tool("pay", key=lambda args: args["to"], scope=scope)
    bank.faults["a"] = [TimeoutError()]

    async def work(run):
        with suppress(Waiting):
            await bank.send(run, "a")
        with suppress(Waiting):
            await ask(run, None, "Anything else?")

    outcome = await bank.run(work)

    assert outcome.status == "completed"
    assert sorted(item.kind for item in outcome.inbox) == ["in_doubt", "question"]
    assert {item.id for item in await bank.inbox.items("t")} == {item.id for item in outcome.inbox}


@pytest.mark.contract("K117")
async def test_a_doubt_under_a_store_wide_key_is_listed_for_each_run_that_used_it(bank):
    bank.pay = bank.tool("pay", key=lambda args: args["to"], scope="store")
    bank.faults["a"] = [TimeoutError()]
    for id, to in {"first": "a", "second": "a", "other": "b"}.items():
        await bank.run(lambda run, to=to: bank.send(run, to), id=id)

    [item] = await bank.inbox.items()

    assert [await bank.inbox.items(id) for id in ("first", "second", "other")] == [
        [item],
        [item],
        [],
    ]
    await bank.inbox.resolve(item.id, "completed", output="paid")
    assert await bank.inbox.items("second") == []


@pytest.mark.contract("K118")
@pytest.mark.parametrize("options", [{}, {"key": lambda args: args["to"], "scope": "store"}])
async def test_a_write_that_ends_after_its_lease_was_lost_is_reported(options):
    bank, work = await overtaken(**options)

    [item] = await bank.inbox.items("t")

    assert (item.details["input"], item.details["output"]) == ({"to": "a"}, {"data": "late"})
    assert "may have happened twice" in item.prompt
    assert ((await bank.run(work)).output, bank.paid) == ("by hand", ["a"])
    await bank.inbox.answer(item.id, "It was paid once.")
    assert await bank.inbox.items() == []


@pytest.mark.contract("K118")
async def test_a_late_read_is_not():
    bank, _ = await overtaken("read_only")

    assert await bank.inbox.items() == []


@pytest.mark.contract("K119")
@pytest.mark.parametrize("kind", ["agent", "workflow"])
@pytest.mark.parametrize("in_a_tool", [False, True])
async def test_a_child_that_is_started_without_its_run_warns(bank, kind, in_a_tool):
    async def forget(_):
        return (await getattr(bank, kind)().run("a")).output

    with pytest.warns(DetachedRunWarning, match=r"'t' without run=.*store and budget") as caught:
        await bank.run(closing(bank, forget)[0] if in_a_tool else forget)

    assert len(caught) == 1


@pytest.mark.contract("K119")
@pytest.mark.parametrize("kind", ["agent", "workflow"])
async def test_nothing_warns_if_it_is_meant_or_no_durable_run_is_left(bank, kind):
    child = getattr(bank, kind)()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        await bank.run(lambda run: child.run("a", run=None))
        await bank.run(lambda run: child.run("b", run=run))
        await execute(lambda run: child.run("c"))
        await child.run("d")

    assert [each for each in caught if each.category is DetachedRunWarning] == []
    assert bank.paid == list("abcd")

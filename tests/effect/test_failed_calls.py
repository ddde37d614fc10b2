"""What a resume or a retry does with a call that failed, or did not finish."""

import asyncio
import uuid
from contextlib import suppress

import pytest

from runweave import Agent, Approver, RunweaveError, ToolError, tool
from runweave.agent import Route
from runweave.effect import EffectInDoubt, OutcomeUnknown, ask
from runweave.model import ToolCall, TransportError
from runweave.testkit import ScriptedModel
from tests.effect.bank import Bank, Stopped, refusal


def outage():
    return TransportError("No connection.", retry="safe")


@pytest.mark.contract("K112")
@pytest.mark.parametrize("then", ["writes", "asks", "completes"])
@pytest.mark.parametrize("label", [{}, {"key": "rent"}, {"name": "rent"}])
async def test_a_failure_that_the_program_went_on_from_is_replayed(bank, then, label):
    bank.faults["a"], seen = [refusal()], []

    async def work(run):
        try:
            await bank.send(run, "a", **label)
        except ToolError as error:
            seen.append((str(error), error.retry))
        if then == "writes":
            await bank.send(run, "b")
            raise Stopped
        if then == "asks":
            await ask(run, None, "Go on?")

    for _ in range(3):
        with suppress(Stopped):
            await bank.run(work)

    assert (bank.tried.count("a"), seen) == (1, [("The bank is closed.", "safe")] * 3)


@pytest.mark.contract("K112")
async def test_a_failure_is_replayed_in_its_place_among_equal_calls(bank):
    bank.faults["a"] = [None, refusal(), None]

    async def work(run):
        results = []
        for _ in range(3):
            try:
                results.append(await bank.send(run, "a"))
            except ToolError:
                results.append("refused")
        return results

    for _ in range(2):
        assert (await bank.run(work)).output == ["a#1", "refused", "a#2"]


@pytest.mark.contract("K112")
async def test_a_failure_that_ended_the_run_is_tried_again(bank):
    bank.faults["b"] = [refusal()]

    async def work(run):
        return [await bank.send(run, to) for to in "ab"]

    with pytest.raises(ToolError):
        await bank.run(work)

    assert (await bank.run(work)).output == ["a#1", "b#2"]


@pytest.mark.contract("K112")
async def test_unless_something_was_written_because_of_it(bank):
    bank.faults["a"] = [refusal()]

    async def work(run):
        try:
            return await bank.send(run, "a")
        except ToolError:
            await bank.send(run, "penalty")
            raise

    for _ in range(2):
        with pytest.raises(ToolError, match="closed"):
            await bank.run(work)

    assert bank.tried == ["a", "penalty"]
    assert (await bank.run(work, retry_failed=True, patience=0)).status == "completed"


@pytest.mark.contract("K112")
async def test_a_failure_after_which_nothing_took_effect_is_tried_again(bank):
    bank.faults = {"a": [refusal()], "fallback": [refusal()]}

    async def work(run):
        try:
            return await bank.send(run, "a")
        except ToolError:
            return await bank.send(run, "fallback")

    with pytest.raises(ToolError):
        await bank.run(work)

    assert (await bank.run(work)).output == "a#1"


@pytest.mark.contract("K112")
async def test_a_call_that_was_cancelled_waits_to_be_cancelled_again(bank):
    entered = []

    @bank.granted
    @tool(effect="read_only")
    async def quote() -> str:
        """Ask for a price, which comes only the second time."""
        entered.append(1)
        if len(entered) == 1:
            await asyncio.Event().wait()
        return "cheap"

    async def work(run):
        try:
            price = (await asyncio.wait_for(quote.run(run=run), 0.2)).output
        except TimeoutError:
            price = "usual"
        return await bank.send(run, price)

    await bank.stop_after(work)

    assert ((await bank.run(work, patience=10_000)).output, entered) == ("usual#1", [1])
    uncancelled = await bank.run(lambda run: quote.run(run=run), patience=0, retry_safe=True)
    assert uncancelled.output.output == "cheap"


@pytest.mark.contract("K112")
async def test_retry_failed_tries_again_and_a_replayed_error_says_so(bank):
    bank.faults["a"] = [refusal()]

    async def work(run):
        try:
            return await bank.send(run, "a")
        except ToolError as error:
            return "".join(getattr(error, "__notes__", ()))

    await bank.run(work)

    assert "retry_failed=True" in (await bank.run(work)).output
    assert (await bank.run(work, retry_failed=True)).output == "a#1"
    assert (await bank.run(work)).output == "a#1"


@pytest.mark.contract("K113", "K114")
@pytest.mark.parametrize("kind", ["agent", "workflow"])
async def test_trying_a_child_again_resumes_it_and_its_error_is_not_safe(bank, kind):
    child, marks = getattr(bank, kind)(outages=[outage(), outage()]), []

    async def work(run):
        while True:
            try:
                return (await child.run("a", run=run)).output
            except RunweaveError as error:
                marks.append(error.retry)
                assert len(marks) < 5

    assert "a#1" in (await bank.run(work)).output
    assert (len(marks), "safe" in marks) == (2, False)
    assert "a#1" in (await bank.run(work)).output
    assert bank.paid == ["a"]


@pytest.mark.contract("K113")
@pytest.mark.parametrize("kind", ["agent", "workflow"])
async def test_a_child_that_finished_leaves_its_address_to_nobody(bank, kind):
    async def work(run):
        for _ in range(2):
            await getattr(bank, kind)().run("a", run=run)

    await bank.run(work)

    assert bank.paid == ["a", "a"]


@pytest.mark.contract("K113")
@pytest.mark.parametrize("ref", [str, lambda: uuid.uuid4().hex, lambda: str(uuid.uuid4())])
async def test_a_write_in_doubt_stops_its_retries_but_not_other_work(bank, ref):
    bank.faults["a"] = [TimeoutError()]

    async def work(run):
        for to in "aaab":
            with suppress(EffectInDoubt):
                await bank.send(run, to, ref=ref())

    outcome = await bank.run(work)

    assert (bank.paid, [item.kind for item in outcome.inbox]) == (["a", "b"], ["in_doubt"])


@pytest.mark.contract("K113")
async def test_it_stops_any_write_to_that_capability_in_the_except_block(bank):
    bank.faults["a"], notify = [TimeoutError()], bank.tool("notify")

    async def work(run):
        try:
            await bank.send(run, "a")
        except EffectInDoubt:
            await bank.send(run, "operator", by=notify)
            await bank.send(run, "a's other account")

    assert (await bank.run(work)).status == "waiting"
    assert bank.paid == ["a", "operator"]


@pytest.mark.contract("K114")
@pytest.mark.parametrize("below", [False, True])
@pytest.mark.parametrize(
    ("effect", "mark"),
    [("read_only", "safe"), ("unknown", "unsafe_after_side_effect")],
)
async def test_an_error_that_leaves_a_run_is_safe_only_if_nothing_was_written(
    bank, effect, mark, below
):
    bank.pay = bank.tool("pay", effect)

    async def fail(run):
        await bank.send(run, "a")
        raise outage()

    async def work(run):
        if not below:
            return await fail(run)
        with pytest.raises(TransportError) as caught:
            async with run.child(grant=bank.grant) as child:
                await fail(child)
        assert caught.value.retry == mark
        raise outage()

    for _ in range(2):  # the second time, the write is an earlier invocation's
        with pytest.raises(TransportError) as caught:
            await bank.run(work)
        assert caught.value.retry == mark


@pytest.mark.contract("K114")
async def test_a_failed_delegation_tells_the_model_what_the_child_did(bank):
    clerk = bank.agent(outages=[outage()])
    model = ScriptedModel(ToolCall.of("1", "clerk", {"input": "a"}), "Done.")
    boss = Agent("boss", model, tools=[Route(clerk, description="Pays.", grant=[bank.pay])])

    await boss.run("Pay a.", store=bank.store, id="t")

    [result] = model.requests[-1].messages[-1].content
    assert result.is_error
    assert "already" in result.text
    assert "pay" in result.text


@pytest.mark.contract("K50")
@pytest.mark.parametrize("scope", ["execution", "store"])
@pytest.mark.parametrize("effect", ["unknown", "idempotent_write", "non_idempotent_write"])
@pytest.mark.parametrize("error", [OSError(), KeyError("id"), refusal(), ToolError("No funds.")])
async def test_only_a_deliberate_tool_error_frees_a_key(bank, error, effect, scope):
    bank.pay = bank.tool("pay", effect, key=lambda args: args["to"], scope=scope)
    bank.faults["a"] = [error]

    async def work(run):
        for _ in range(2):
            with suppress(ToolError, EffectInDoubt):
                await bank.send(run, "a")

    for _ in range(2):
        await bank.run(work)

    assert bank.paid == ["a"]
    assert len(bank.tried) == (2 if isinstance(error, ToolError) else 1)


@pytest.mark.contract("K116")
@pytest.mark.parametrize(("error", "approvals"), [(OutcomeUnknown("?"), 2), (refusal(), 1)])
async def test_one_approval_covers_no_attempt_after_one_that_may_have_acted(bank, error, approvals):
    bank.pay = bank.tool("pay", "idempotent_write", approval=True)
    bank.faults["a"], asked = [error], []

    async def approve(item):
        asked.append(item.id)
        return "yes"

    for _ in range(3):
        with suppress(ToolError):
            await bank.run(
                lambda run: bank.send(run, "a"), policies=[Approver(approve)], retry_safe=True
            )

    assert (bank.tried, len(set(asked))) == (["a", "a"], approvals)


@pytest.mark.contract("K50", "K114")
async def test_one_error_object_means_the_same_to_every_call_that_raises_it():
    shared = refusal()
    for bank in (Bank(), Bank()):
        look = bank.tool("look", "read_only")
        bank.faults = {"x": [shared], "a": [shared], "c": [shared]}

        async def work(run, bank=bank, look=look):
            with suppress(ToolError):
                await bank.send(run, "x", by=look)
            with pytest.raises(ToolError) as caught:
                await bank.send(run, "a")
            assert caught.value.retry == "safe"
            await bank.send(run, "b")
            await bank.send(run, "c")

        with pytest.raises(ToolError) as caught:
            await bank.run(work)

        assert (caught.value.retry, shared.retry) == ("unsafe_after_side_effect", "safe")
        assert (bank.tried, await bank.inbox.items()) == (list("xabc"), [])

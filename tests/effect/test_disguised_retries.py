"""A retry with a new reference or key does not get past a write that may have happened."""

from contextlib import suppress

import pytest

from runweave import Agent, Run, execute
from runweave.core import IdempotencyConflict
from runweave.effect import DetachedRunWarning
from runweave.model import ToolCall
from runweave.testkit import ScriptedModel
from runweave.workflow import StepFailed, Workflow, step
from tests.effect.bank import Stopped

RANDOM = {
    "piece of a uuid": ("9f86d081", "60303ae2"),
    "with a prefix": ("pay_9f86d0", "pay_6030ae"),
    "ulid": ("01ARZ3NDEKTSV4RRFFQ69G5FAV", "01BX5ZZKBKACTAV9WEVGEMMVRZ"),
    "token_urlsafe": ("Drmhze6EPcv0fN_81Bj-nA", "x-Qw_kTZpLmaVbc_RRyeuA"),
}


@pytest.mark.contract("K108")
@pytest.mark.parametrize("refs", RANDOM.values(), ids=RANDOM)
async def test_a_random_key_that_is_also_an_argument_is_no_new_work(bank, refs):
    await bank.stop_after(lambda run: bank.send(run, "ann", ref=refs[0], key=refs[0]))

    item = await bank.conflict(lambda run: bank.send(run, "ann", ref=refs[1], key=refs[1]))

    assert item.details["differs"] == ["ref"]


@pytest.mark.contract("K108")
@pytest.mark.parametrize("completed", [True, False])
async def test_another_granted_tool_with_equal_arguments_may_be_the_same_work(bank, completed):
    transfer = bank.tool("transfer")
    await (bank.run if completed else bank.stop_after)(lambda run: bank.send(run, "a"))

    item = await bank.conflict(lambda run: bank.send(run, "a", by=transfer))

    assert item.details["was"]["capability"] == "tool:pay"


@pytest.mark.contract("K113")
@pytest.mark.parametrize(
    "attempts",
    [[{"ref": ref} for ref in refs] for refs in RANDOM.values()]
    + [[{"key": "pay-a-0"}, {"key": "pay-a-1"}], [{}, {"key": "again"}], [{"key": "first"}, {}]],
)
async def test_a_retry_loop_stops_at_a_doubt(bank, attempts):
    bank.faults["a"] = [TimeoutError()]

    async def work(run):
        for how in attempts:
            with suppress(Exception):
                return await bank.send(run, "a", **how)

    for _ in range(2):
        assert [item.kind for item in (await bank.run(work)).inbox] == ["in_doubt"]

    assert bank.paid == ["a"]


@pytest.mark.contract("K113")
async def test_a_new_key_in_the_except_block_does_not_get_past_a_doubt(bank):
    bank.faults["a"] = [TimeoutError()]

    async def work(run):
        try:
            await bank.send(run, "a", key="first")
        except Exception:
            await bank.send(run, "a", key="second", ref="retry")

    assert (await bank.run(work)).status == "waiting"
    assert bank.paid == ["a"]


@pytest.mark.contract("K113")
async def test_a_doubt_does_not_stop_the_payment_of_someone_else(bank):
    bank.faults["a"] = [TimeoutError()]

    async def work(run):
        for to in "ab":
            with suppress(Exception):
                await bank.send(run, to, key=to)

    await bank.run(work)

    assert bank.paid == ["a", "b"]


@pytest.mark.contract("K119")
async def test_the_warning_of_a_detached_run_names_the_users_line(bank):
    async def work(run):
        await Agent("a", ScriptedModel("Hi")).run("Hello")

    with pytest.warns(DetachedRunWarning) as caught:
        await execute(work, store=bank.store, id="t")

    assert caught[0].filename == __file__


@pytest.mark.contract("K108")
@pytest.mark.parametrize("around", ["agent", "workflow"])
@pytest.mark.parametrize("first", ["run", "stop_after"])
@pytest.mark.parametrize("id", [None, "billed"])
async def test_a_write_that_is_moved_out_of_an_agent_or_workflow_is_no_new_work(
    bank, around, first, id
):
    await getattr(bank, first)(lambda run: getattr(bank, around)().run("a", run=run, id=id))

    with pytest.raises(IdempotencyConflict, match="in another place") as caught:
        await bank.run(lambda run: bank.send(run, "a"))
    await bank.inbox.answer(caught.value.metadata["conflict.question"], "same")

    assert (await bank.run(lambda run: bank.send(run, "a"))).output == "a#1"
    assert bank.paid == ["a"]


@pytest.mark.contract("K108", "K110")
@pytest.mark.parametrize("answer", ["same", "new"])
async def test_an_agent_with_a_new_name_and_prompt_does_not_repeat_the_old_ones_write(bank, answer):
    def asking(name, prompt):
        def respond(request):
            done = request.messages[-1].role == "tool"
            return "Done." if done else ToolCall.of("1", "pay", {"to": "a"})

        agent = Agent(name, ScriptedModel(respond=respond), tools=[bank.pay])
        return lambda run: agent.run(prompt, run=run)

    await bank.stop_after(asking("clerk", "Pay a."))

    item = await bank.conflict(asking("cashier", "Please pay a."))
    await bank.inbox.answer(item.id, answer)

    assert (await bank.run(asking("cashier", "Please pay a."))).status == "completed"
    assert bank.paid == (["a"] if answer == "same" else ["a", "a"])


@pytest.mark.contract("K110")
async def test_an_answer_of_new_about_a_workflow_does_not_cover_a_change_inside_it(bank):
    amounts = iter(range(1, 9))

    async def bill(to: str, run: Run) -> None:
        await bank.send(run, to, amount=next(amounts))
        if to == "a":
            raise Stopped

    billing = Workflow("billing", step(bill, grant=[bank.pay], resumable=True))
    with pytest.raises(StepFailed):
        await bank.run(lambda run: billing.run("a", run=run))
    item = await bank.conflict(lambda run: billing.run("b", run=run))
    await bank.inbox.answer(item.id, "new")

    with pytest.raises((IdempotencyConflict, StepFailed)):
        await bank.run(lambda run: billing.run("a", run=run))

    assert bank.paid == ["a"]

"""New code meets runs that the old code left unfinished."""

from functools import partial

import pytest

from runweave import Agent, Inbox, Recovery, Run, needs, tool
from runweave.core import Cancelled, IdempotencyConflict, execute, get_execution
from runweave.effect import Completed, OutcomeUnknown, replay, send_signal, wait_for
from runweave.model import ToolCall
from runweave.testkit import ScriptedModel
from runweave.workflow import Workflow, step


def respond(request):
    return "Done." if request.messages[-1].role == "tool" else ToolCall.of("c", "refund", {"n": 7})


def refunds(made, **options):
    @tool(effect="destructive", **options)
    async def refund(n: int) -> None:
        """Refund."""
        made.append(n)

    return refund


def support(*tools):
    return Agent("support", ScriptedModel(respond=respond), tools=tools)


def order(made, amount, key=None):
    @tool(effect="non_idempotent_write")
    async def charge(amount: int) -> None:
        """Charge."""
        made.append(amount)

    @needs(charge)
    async def main(run: Run) -> str:
        await charge.run({"amount": amount}, run=run, key=key)
        return await wait_for(run, "delivered")

    return main


async def leave_waiting(backend, program, *input):
    async with backend.service(program) as service:
        handle = await service.start(program, *input)
        return handle, await handle.idle()


@pytest.mark.contract("S32")
async def test_an_approved_call_whose_tool_has_changed_is_asked_again(backend, store):
    made = []
    handle, first = await leave_waiting(backend, support(refunds(made)), "Go")
    await Inbox(store).answer(first.inbox[0].id, "yes")
    async with backend.service(support(refunds(made, version="2"))):
        [again] = (await handle.result()).inbox
        assert ("has changed" in again.prompt, made) == (True, [])
        await Inbox(store).answer(again.id, "yes")
        assert ((await handle.result()).output, made) == ("Done.", [7])


@pytest.mark.contract("S32")
async def test_an_approved_call_whose_tool_is_gone_waits_for_a_person(backend, store):
    handle, first = await leave_waiting(backend, support(refunds([])), "Go")
    await Inbox(store).answer(first.inbox[0].id, "yes")
    async with backend.service(support()):
        [question] = (await handle.result()).inbox
        assert (await get_execution(store, handle.id)).status == "waiting"
        await Inbox(store).answer(question.id, "Let it go.")
        assert (await handle.result()).output == "Done."


@pytest.mark.contract("S32")
async def test_a_changed_write_asks_and_goes_on_once_that_is_answered(backend, store):
    made = []
    handle, _ = await leave_waiting(backend, order(made, 10))
    await send_signal(store, handle.id, "delivered", "today")
    async with backend.service(order(made, 11)):
        [question] = (await handle.result()).inbox
        await Inbox(store).answer(question.id, "same")
        assert ((await handle.result()).output, made) == ("today", [10])


@pytest.mark.contract("S32")
@pytest.mark.parametrize("reply", ["yes", "no"])
async def test_a_run_that_no_longer_fits_is_parked_until_the_code_is_mended(backend, store, reply):
    made, told = [], []
    handle, _ = await leave_waiting(backend, old := order(made, 10, "pay"))
    await send_signal(store, handle.id, "delivered", "today")

    async def notify(item):
        told.append(item)

    async with backend.service(order(made, 11, "pay"), on_inbox=notify):
        [first] = (await handle.result()).inbox
        await Inbox(store).answer(first.id, "yes")  # too early
        [parked] = (await handle.result()).inbox
    assert (parked.subject, "another input" in parked.prompt) == ("parked", True)
    assert (told, await Inbox(store).items()) == ([first, parked], [parked])
    await Inbox(store).answer(parked.id, reply)
    async with backend.service(old):
        if reply == "no":
            with pytest.raises(Cancelled):
                await handle.result()
            return
        assert ((await handle.result()).output, made) == ("today", [10])
    again = partial(execute, old, "main", old.capabilities)
    assert (await replay(store, handle.id, again)).outcome.output == "today"


@pytest.mark.contract("S32")
@pytest.mark.parametrize("kind", ["memory"])
async def test_a_conflict_that_the_caller_makes_is_still_an_error(backend):
    agent = support(refunds([]))
    handle, _ = await leave_waiting(backend, agent, "Go")
    async with backend.service(agent) as service:
        with pytest.raises(IdempotencyConflict):
            await (await service.start(agent, "Stay", id=handle.id, again=True)).result()


def unsure(**options):
    @tool(effect="non_idempotent_write", **options)
    async def pay(bill: str) -> str:
        """Pay a bill."""
        raise OutcomeUnknown("The bank did not answer.")

    @needs(pay)
    async def main(run: Run, bill: str) -> str:
        return (await pay.run({"bill": bill}, run=run)).output

    return main


@pytest.mark.contract("S12")
@pytest.mark.parametrize("in_workflow", [False, True])
async def test_a_doubt_whose_reconciler_fails_waits_in_the_inbox(backend, store, in_workflow):
    async def reconciler(call):
        if call.request.kind != "step":
            raise OSError("The bank is down.")

    async def settle(bill: str, run: Run) -> str:
        return await main(run, bill)

    program = main = unsure()
    if in_workflow:
        program = Workflow("flow", step(settle, grant=main.capabilities, resumable=True))
    handle, _ = await leave_waiting(backend, program, "A-17")
    async with backend.service(program, policies=[Recovery(reconciler=reconciler)]):
        await handle.retry()
        [doubt] = (await handle.result()).inbox
        await Inbox(store).resolve(doubt.id, "completed", output="paid")
        assert (await handle.result()).output == "paid"


@pytest.mark.contract("S5")
async def test_a_store_wide_doubt_that_another_run_reconciles_wakes_the_job(backend, store):
    async def reconciler(call):
        return Completed("paid")

    main = unsure(key=lambda arguments: arguments["bill"], scope="store")
    async with backend.service(main) as service:
        handle = await service.start(main, "A-17")
        assert (await handle.result()).inbox
        other = partial(main, bill="A-17")
        policies = [Recovery(reconciler=reconciler)]
        await execute(other, "other", main.capabilities, store=store, policies=policies)
        assert (await handle.result()).output == "paid"

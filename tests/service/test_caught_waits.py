"""Under a worker nobody runs a program again, so a caught approval must not be dropped."""

import asyncio
from contextlib import suppress

import pytest

from runweave import Agent, Inbox, Run, needs, tool
from runweave.effect import ask, sleep
from runweave.ops.extend import what_comes_next
from runweave.testkit import ScriptedModel

pytestmark = pytest.mark.contract("S40")


class Shop:
    def __init__(self):
        self.done = []

        @tool(effect="destructive")
        async def refund(order: int) -> None:
            """Refund."""
            self.done.append(("refund", order))

        @tool(effect="non_idempotent_write")
        async def credit(order: int) -> None:
            """Give credit."""
            self.done.append(("credit", order))

        self.refund, self.credit = refund, credit


async def test_a_batch_that_catches_everything_waits_for_each_approval(backend, store, caplog):
    shop = Shop()

    @needs(shop.refund, shop.credit)
    async def batch(run: Run) -> int:
        failed = 0
        for order, pay in enumerate([shop.refund, shop.credit, shop.refund]):
            try:
                await pay.run({"order": order}, run=run)
            except Exception:
                failed += 1
        return failed

    async with backend.service(batch) as service:
        handle = await service.start(batch)
        outcome = await handle.idle()
        assert (outcome.status, len(outcome.inbox)) == ("waiting", 2)
        assert [verdict.verdict for verdict in await service.check()] == ["fits"]
        assert "completed" not in caplog.text
        for item in outcome.inbox:
            await Inbox(store).answer(item.id, "yes")
            await handle.idle()
        assert (await handle.result()).output == 0
    assert sorted(shop.done) == [("credit", 1), ("refund", 0), ("refund", 2)]


async def test_an_answer_that_comes_before_the_end_is_acted_on(backend, store):
    shop = Shop()

    @needs(shop.refund)
    async def main(run: Run) -> None:
        await asyncio.gather(shop.refund.run({"order": 1}, run=run), return_exceptions=True)
        await run.flush()
        for item in await Inbox(store).items():
            await Inbox(store).answer(item.id, "yes")
        await run.execution.refresh()
        await sleep(run, "moment", 0)  # by which the run learns of the answer

    async with backend.service(main) as service:
        await (await service.start(main)).result()
    assert shop.done == [("refund", 1)]


async def test_a_caught_question_is_waited_for(backend, store):
    async def main(run: Run) -> str:
        with suppress(Exception):
            return (await ask(run, "colour", "Which colour?")).text
        return "none"

    async with backend.service(main) as service:
        handle = await service.start(main)
        await Inbox(store).answer((await handle.idle()).inbox[0].id, "red")
        assert (await handle.result()).output == "red"


async def test_a_call_beside_another_for_the_same_order_is_still_waited_for(backend):
    shop = Shop()

    @needs(shop.refund, shop.credit)
    async def main(run: Run) -> None:
        calls = (pay.run({"order": 1}, run=run) for pay in (shop.refund, shop.credit))
        await asyncio.gather(*calls, return_exceptions=True)

    async with backend.service(main) as service:
        assert (await (await service.start(main)).idle()).status == "waiting"


@pytest.mark.parametrize("how", ["in the block", "in a task", "after the block", "by an agent"])
async def test_a_call_that_a_fallback_stood_in_for_is_not_made_later(backend, store, caplog, how):
    shop = Shop()

    @needs(shop.refund, shop.credit)
    async def main(run: Run) -> None:
        try:
            await shop.refund.run({"order": 1}, run=run)
        except Exception:
            if how == "in the block":  # where even another order may be a fallback
                await shop.credit.run({"order": 2}, run=run)
            if how == "in a task":
                await asyncio.gather(shop.credit.run({"order": 1}, run=run))
        if how == "after the block":
            await shop.credit.run({"order": 1}, run=run)
        if how == "by an agent":
            model = ScriptedModel().queue_call("credit", {"order": 1}).queue_text("Done.")
            await Agent("clerk", model, tools=[shop.credit]).run("Make up for it.", run=run)

    async with backend.service(main) as service:
        handle = await service.start(main)
        assert (await handle.idle()).status == "completed"
        await Inbox(store).answer((await Inbox(store).items())[0].id, "yes")
        await handle.idle()
        assert f"`runweave retry {handle.id}`" in await what_comes_next(store, handle.id)
    assert [kind for kind, _ in shop.done] == ["credit"] and "caught `Waiting`" in caplog.text

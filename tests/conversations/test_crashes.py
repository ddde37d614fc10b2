"""A worker that stops for good at each of a conversation's writes in turn."""

import asyncio
from contextlib import suppress

import pytest

from runweave import Agent, Completed, Inbox, MemoryStore, NotExecuted, tool
from runweave.core import StorageError, verify_store
from runweave.service.conversations import ReplyEnded, ToolCalled, ToolReturned, handoff
from runweave.testkit import ScriptedModel
from tests.conversations.desk import Desk, call, on_screen, quick, respond, until


class Dying:
    """A worker's view of a store, which is cut off for good right after its `n`th write."""

    def __init__(self, store, n):
        self._store, self._left, self._leases = store, n, []
        self.clock, self.dead = store.clock, asyncio.Event()

    def __getattr__(self, name):
        method = getattr(self._store, name)

        async def passed_on(*args, **options):
            if not self.dead.is_set():
                result = await method(*args, **options)
                self._leases += [result] * (name == "acquire")
                self._left -= name == "append"
                if self._left:
                    return result
                self.dead.set()
                for lease in self._leases:  # as their expiry would
                    await self._store.release(lease)
            raise StorageError("Dead.")

        return passed_on


async def customer(chat, store):
    await chat.reply(await chat.send("Refund 7", id="1"))
    await chat.reply(await chat.send("Any news?", id="2"))
    [approval] = (await chat.snapshot()).approvals
    await Inbox(store).answer(approval.approval, "yes")
    return await until(chat, ReplyEnded, 4)


async def story(n):
    """Give whether the first worker died, having checked all that the customer saw."""
    desk, store = Desk(), MemoryStore()

    def answer(request):
        was_handed = "From here on" in str(request.messages[-1])
        return ["Asking.", call("refund", order="7")] if was_handed else respond(request)

    async def reconcile(_):
        return Completed("refunded 7") if desk.paid else NotExecuted()

    refund = tool(desk.refund.function, effect="destructive", reconciler=reconcile)
    billing = Agent("billing", ScriptedModel(respond=answer), tools=[refund])
    model = ScriptedModel(respond=lambda _: ["One moment.", call("hand_off_to_billing")])
    agent = Agent("triage", model, tools=[handoff(billing, description="Money.")])

    async def work(dying):
        with suppress(StorageError):
            async with quick(dying, agent, grace=0):
                await dying.dead.wait()
        async with quick(store, agent):
            await asyncio.Event().wait()

    async with quick(store, agent, work=False) as front:
        working = asyncio.create_task(work(dying := Dying(store, n)))
        try:
            events = await customer(front.conversation(agent, "c"), store)
        finally:
            working.cancel()
            await asyncio.wait([working])

    texts = ["One moment.", "Asking.", "You said: Any news?", "Result: refunded 7"]
    assert [e.text for e in events if isinstance(e, ReplyEnded)] == on_screen(events) == texts
    calls = [[e.tool for e in events if isinstance(e, kind)] for kind in (ToolCalled, ToolReturned)]
    assert (calls, desk.paid) == ([["hand_off_to_billing", "refund"]] * 2, ["7"])
    assert (await verify_store(store)).damage == ()
    return dying.dead.is_set()


@pytest.mark.slow
@pytest.mark.contract("V33")
async def test_whichever_write_is_a_workers_last_the_customer_sees_the_same():
    first = 1
    while all(await asyncio.gather(*map(story, range(first, first + 8)))):
        first += 8
    assert first > 24

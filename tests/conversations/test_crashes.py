"""A worker that stops for good at any of its writes."""

import asyncio
from contextlib import asynccontextmanager, suppress
from random import Random

import pytest

from runweave import Agent, Completed, Inbox, MemoryStore, NotExecuted, tool
from runweave.core import Conflict, InvalidInput, NotFound, StorageError, verify_store
from runweave.model import Message
from runweave.service.conversations import ReplyEnded, ToolCalled, ToolReturned, handoff
from runweave.testkit import ScriptedModel
from tests.conversations.desk import Desk, ask, call, on_screen, quick, respond, until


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


@asynccontextmanager
async def front_of(store, agent, dying):
    """Give a conversation whose first worker dies, and is replaced."""

    async def work():
        with suppress(StorageError):
            async with quick(dying, agent, grace=0):
                await dying.dead.wait()
        async with quick(store, agent):
            await asyncio.Event().wait()

    async with quick(store, agent, work=False) as front:
        working = asyncio.create_task(work())
        try:
            yield front.conversation(agent, "c")
        finally:
            working.cancel()
            await asyncio.wait([working])


def reconciled_refund(desk):
    async def reconcile(call):
        order = call.request.input["order"]
        return Completed(f"refunded {order}") if order in desk.paid else NotExecuted()

    return tool(desk.refund.function, effect="destructive", reconciler=reconcile)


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

    billing = Agent("billing", ScriptedModel(respond=answer), tools=[reconciled_refund(desk)])
    model = ScriptedModel(respond=lambda _: ["One moment.", call("hand_off_to_billing")])
    agent = Agent("triage", model, tools=[handoff(billing, description="Money.")])

    async with front_of(store, agent, dying := Dying(store, n)) as chat:
        events = await customer(chat, store)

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


async def restless_customer(chat, store, random):
    """Do things at random, at random moments. Give the ids of the messages, each also its text."""
    sent = []
    for number in range(14):
        await asyncio.sleep(random.choice([0, 0, 0.002, 0.01, 0.05]))
        sent.append(text := f"{random.choice(['Refund', 'Hello'])} {number}")
        await chat.send(text, id=text, when_busy=random.choice(["queue", "steer", "interrupt"]))
        for pending in (await chat.snapshot()).approvals:
            with suppress(Conflict, NotFound):
                if (choice := random.choice(["yes", "no", "withdraw", "leave"])) == "withdraw":
                    await chat.withdraw(pending.call)
                elif choice != "leave":
                    await Inbox(store).answer(pending.approval, choice)
    while (now := await chat.snapshot()).replying or now.waiting:
        for item in await Inbox(store).items():
            with suppress(Conflict, NotFound, InvalidInput):
                await Inbox(store).answer(item.id, "yes")
        await asyncio.sleep(0.01)
    return sent


@pytest.mark.slow
@pytest.mark.contract("V4", "V5", "V6", "V21", "V23", "V33")
@pytest.mark.parametrize("seed", range(3))
async def test_whatever_a_customer_does_each_message_and_approval_counts_once(desk, seed):
    random, store = Random(seed), MemoryStore()

    async def answer(request):
        await asyncio.sleep(random.choice([0, 0.005, 0.02]))
        return ["Well. ", respond(request)]

    model = ScriptedModel(respond=answer)
    agent = Agent("support", model, tools=[reconciled_refund(desk)])
    async with front_of(store, agent, Dying(store, random.randrange(5, 80))) as chat:
        sent = await restless_customer(chat, store, random)
        await ask(chat, "Bye")
        history = await chat.history()
        events = await until(chat, ReplyEnded, len(history) - len(sent) - 1)

    ended = [e for e in events if isinstance(e, ReplyEnded)]
    told = [m.text for m in model.requests[-1].messages if type(m) is Message and m.role == "user"]
    assert sorted(told[:-1]) == sorted(id for e in ended[:-1] for id in e.answers) == sorted(sent)
    assert {e.status for e in ended} <= {"completed", "waiting", "interrupted"}
    assert [*filter(None, on_screen(events))] == [e.text for e in ended if e.text]
    orders = {e.call: e.arguments["order"] for e in events if isinstance(e, ToolCalled)}
    assert sorted(e.call for e in events if isinstance(e, ToolReturned)) == sorted(orders)
    approvals = [pair for e in ended for pair in await Inbox(store).answers(e.reply)]
    assert sorted(desk.paid) == sorted(orders[i.address] for i, a in approvals if a.approved)

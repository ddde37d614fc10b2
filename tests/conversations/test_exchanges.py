"""Following only what comes of one message."""

import pytest

from runweave import Agent
from runweave.core import NotFound
from runweave.service.conversations import Exchange, ReplyEnded, ToolReturned, handoff
from runweave.testkit import ScriptedModel
from tests.conversations.desk import approve, ask, call, chatting, until


async def exchange_of(chat, id):
    exchange, message = Exchange([id]), await chat.message(id)
    stored = chat.events(after=message.cursor, follow=False)
    taken = [event async for event in stored if exchange.take(event)]
    return exchange, [event.text for event in taken if isinstance(event, ReplyEnded)]


@pytest.mark.contract("V39")
async def test_an_exchange_has_the_late_reply_to_its_call_and_none_to_other_messages(desk):
    async with chatting(desk.agent()) as chat:
        await ask(chat, "Refund 7", id="m1")
        await ask(chat, "Any news?", id="m2")
        exchange, _ = await exchange_of(chat, "m1")
        assert (exchange.is_busy, exchange.has_ended, len(exchange.approvals)) == (False, False, 1)

        await approve(chat.store)
        await until(chat, ReplyEnded, 3)
        exchange, texts = await exchange_of(chat, "m1")

        assert exchange.has_ended and len(texts) == 2 and "refunded 7" in texts[1]
        assert (await exchange_of(chat, "m2"))[1] == ["You said: Any news?"]
        with pytest.raises(NotFound):
            await chat.message("m3")


@pytest.mark.contract("V39")
async def test_an_exchange_ends_when_its_call_is_withdrawn(desk):
    async with chatting(desk.agent()) as chat:
        await ask(chat, "Refund 7", id="m1")
        await chat.withdraw((await chat.snapshot()).waiting[0].call)
        assert (await until(chat, ToolReturned))[-1].is_withdrawn
        await ask(chat, "Thanks", id="m2")

        exchange, texts = await exchange_of(chat, "m1")
        assert exchange.has_ended and texts == [""]


@pytest.mark.contract("V39")
async def test_an_exchange_goes_on_through_a_handoff(desk):
    other = Agent("billing", ScriptedModel("Billing here."))
    agent = desk.agent(call("hand_off_to_billing"), tools=[handoff(other, description="Bills.")])
    async with chatting(agent) as chat:
        exchange = Exchange([(await chat.send("My bill")).id])
        async for event in chat.events():
            if exchange.take(event) and not exchange.is_busy:
                break
    assert (exchange.ending.text, len(exchange.replies)) == ("Billing here.", 2)

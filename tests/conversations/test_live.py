import pytest

from runweave import Agent
from runweave.providers import connect
from runweave.service.conversations import ReplyEnded
from tests.conversations.desk import approve, ask, chatting, on_screen, until


@pytest.mark.live
@pytest.mark.timeout(600)
@pytest.mark.contract("V8", "V21")
async def test_a_real_model_takes_over_a_conversation_with_a_waiting_call(desk, server):
    async with chatting(desk.agent()) as chat:
        await ask(chat, "Refund 7")
    async with connect("ollama:smol", base_url=server("ollama")) as model:
        settings = {"max_output_tokens": 12, "tool_choice": "none"}
        agent = Agent("support", model, tools=[desk.refund], settings=settings)
        async with chatting(agent, store=chat.store) as chat:
            await ask(chat, "Any news?")
            await approve(chat.store)
            events = await until(chat, ReplyEnded, 3)

    ended = [event for event in events if isinstance(event, ReplyEnded)][1:]
    assert [(e.status, e.usage.tokens > 0) for e in ended] == [("completed", True)] * 2
    assert (on_screen(events), desk.paid) == ([e.text for e in ended], ["7"])

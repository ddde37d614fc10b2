import pytest

from runweave.agent import Agent, ModelStreamed
from runweave.core import Budget
from runweave.providers import connect


@pytest.mark.live
@pytest.mark.contract("A34", "A83", "A87")
async def test_a_real_model_holds_a_stored_conversation_within_its_budget(server, durable):
    async with connect("ollama:smol", base_url=server("ollama")) as model:
        agent = Agent("a", model, instructions="Be brief.", settings={"max_output_tokens": 12})
        chat = {"if_exists": "continue", "budget": Budget(tokens=500), **durable}
        first = await agent.run("Say hello.", **chat)
        async with agent.stream("Say goodbye.", **chat) as events:
            text = "".join([e.text async for e in events if isinstance(e, ModelStreamed)])

    outcome = events.outcome
    assert (outcome.output, len(outcome.transcript)) == (text, 5)
    assert outcome.usage.tokens == first.usage.tokens + outcome.response.usage.total_tokens

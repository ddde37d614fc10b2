"""Claude takes up tool calls whose thinking is another model's, stale or gone."""

import pytest

from runweave import Agent, Budget, tool
from runweave.agent import LastTurns
from runweave.model import Message, ProviderError, ToolResult, complete
from tests.providers.vendors import OLD_CLAUDE, Says, Vendor, refusal

LOOKS = Says(calls=(("c1", "stock", {}),), signed="sig")
WORDS = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
STALE = refusal(400, "Provider returned error", metadata={"raw": WORDS})
GATEWAY = "openrouter:anthropic/claude-fable-5.1"


@tool(effect="read_only")
def stock() -> int:
    """Count the pens."""
    return 731


@pytest.mark.contract("M114")
@pytest.mark.parametrize(
    "name",
    [
        "anthropic:claude-sonnet-4-5",
        "vertex:claude-haiku-4-5",
        f"bedrock:{OLD_CLAUDE}",
        "openrouter:anthropic/claude-sonnet-4.5",
    ],
)
async def test_claude_does_not_begin_to_think_between_another_models_calls(name):
    async def thinks(caller, *later):
        called = await complete(Vendor(LOOKS).connect(caller), "Pens?")
        result = Message.tool(ToolResult.of(called.tool_calls[0], "731"))
        vendor, history = Vendor(), [Message.user("Pens?"), called.message, result, *later]
        response = await complete(vendor.connect(name), history, reasoning="low")
        asked = "budget_tokens" in str(vendor.bodies) or "effort" in str(vendor.bodies)
        assert asked != ("field.ignored" in [warning.code for warning in response.warnings])
        return asked

    assert await thinks(name)
    assert not await thinks("openai:gpt-5")
    assert await thinks("openai:gpt-5", Message.assistant("731."), Message.user("Ink?"))


@pytest.mark.contract("A145")
@pytest.mark.parametrize("retries", [0, 2])
async def test_thinking_that_a_gateway_refuses_is_left_out_at_no_cost(retries):
    def claude(body):
        return STALE if "Hm." in str(body) else Says("731")

    vendor = Vendor(LOOKS, LOOKS, claude)
    model = vendor.connect(GATEWAY, retries=retries)
    agent = Agent("a", model, tools=[stock], policies=[LastTurns(1)])
    outcome = await agent.run("Pens?", budget=Budget(tokens=100_000))

    assert (outcome.output, outcome.usage.tokens, len(vendor.bodies)) == ("731", 30, 4)
    assert vendor.bodies[-1]["messages"][-1]["content"] == "731"
    assert [warning.code for warning in outcome.response.warnings] == ["reasoning.dropped"]


@pytest.mark.contract("A145")
async def test_a_refusal_that_outlasts_the_thinking_is_raised():
    vendor = Vendor(LOOKS, STALE)
    with pytest.raises(ProviderError, match="different conversation"):
        await Agent("a", vendor.connect(GATEWAY), tools=[stock]).run("Pens?")
    assert len(vendor.bodies) == 3


@pytest.mark.contract("M102")
async def test_a_user_who_asks_for_the_refusal_gets_it():
    vendor = Vendor(LOOKS, STALE, Says("731"))
    options = {"thinking": {"block_binding": {"prefix_mismatch_behavior": "error"}}}
    model = vendor.connect("anthropic:claude-fable-5-1", options=options)
    with pytest.raises(ProviderError, match="different conversation"):
        await Agent("a", model, tools=[stock]).run("Pens?")

"""The `reasoning` setting, thinking that is tied to its conversation, and limits on output."""

import json

import pytest

from runweave import Agent, Budget, Inbox, MemoryStore, tool
from runweave.agent import LastTurns, Summary, TokenWindow
from runweave.core import BudgetExceeded, digest
from runweave.model import InvalidRequest, Message, NamedTool, Reasoning, complete
from tests.providers.vendors import NOVA, OLD_CLAUDE, Says, Vendor, at, refusal, sent
from tests.providers.wire import ADD, ANTHROPIC, block, event, message

OWN = "additionalModelRequestFields"
HAIKU, BETA = "anthropic:claude-haiku-4-5", "thinking-binding-controls-2026-08-01"


@pytest.mark.contract("M111")
@pytest.mark.parametrize(
    ("name", "effort", "path", "value"),
    [
        ("openai:gpt-5", "low", "reasoning.effort", "low"),
        ("azure:gpt-5.4", "none", "reasoning.effort", "none"),
        ("openai-chat:o3", "high", "reasoning_effort", "high"),
        (HAIKU, "low", "thinking", {"type": "enabled", "budget_tokens": 2048}),
        (HAIKU, "none", "thinking", {"type": "disabled"}),
        ("anthropic:claude-opus-5-5", "max", "output_config.effort", "max"),
        ("vertex:claude-sonnet-4-6", "low", "thinking", {"type": "adaptive"}),
        (f"bedrock:{OLD_CLAUDE}", "medium", f"{OWN}.thinking.budget_tokens", 8192),
        ("bedrock:us.anthropic.claude-sonnet-4-6", "high", f"{OWN}.output_config.effort", "high"),
        ("bedrock:openai.gpt-oss-120b-1:0", "medium", f"{OWN}.reasoning_effort", "medium"),
        ("bedrock:qwen.qwen3-32b-v1:0", "high", f"{OWN}.reasoning_config", "high"),
        (NOVA, "high", f"{OWN}.reasoningConfig.maxReasoningEffort", "high"),
        ("gemini:gemini-2.5-flash", "none", "generationConfig.thinkingConfig.thinkingBudget", 0),
        ("vertex:gemini-3.5-flash", "low", "generationConfig.thinkingConfig.thinkingLevel", "LOW"),
        ("ollama:qwen3", "none", "think", False),
        ("ollama:gpt-oss:20b", "high", "think", "high"),
        ("openrouter:m", "low", "reasoning.effort", "low"),
        ("deepseek:deepseek-v4-flash", "none", "thinking.type", "disabled"),
        ("mistral:mistral-small-latest", "high", "reasoning_effort", "high"),
        ("qwen:qwen3-max", "high", "enable_thinking", True),
        ("vllm:qwen3", "none", "chat_template_kwargs.enable_thinking", False),
    ],
)
async def test_each_adapter_translates_reasoning(name, effort, path, value):
    body, warnings = await sent(name, reasoning=effort)
    assert (at(body, path), warnings) == (value, [])
    assert (await sent(name, connect={"reasoning": effort}))[0] == body
    assert at((await sent(name))[0], path) is None


CHAT_TOOLS = {"tools": [ADD], "reasoning": "high"}
FORCED = {"tools": [ADD], "tool_choice": NamedTool("add")}


@pytest.mark.contract("M112")
@pytest.mark.parametrize(
    ("name", "asked", "path", "value"),
    [
        ("openai:gpt-4o", {"reasoning": "high"}, "reasoning", None),
        ("openai:gpt-5", {"reasoning": "none"}, "reasoning.effort", "minimal"),
        ("openai:gpt-6-astra", {"reasoning": "none"}, "reasoning.effort", "low"),
        ("openai:gpt-6.1-sol", {"reasoning": "none"}, "reasoning.effort", "low"),
        ("openai:gpt-5", {"temperature": 0}, "temperature", None),
        ("openai:gpt-5.4", {"top_p": 1, "reasoning": "low"}, "top_p", None),
        ("openai-chat:gpt-5.4", CHAT_TOOLS, "reasoning_effort", None),
        ("openai-chat:gpt-5.6-sol", {"tools": [ADD]}, "reasoning_effort", "none"),
        ("anthropic:claude-sonnet-4-6", {"reasoning": "xhigh"}, "output_config.effort", "max"),
        ("anthropic:claude-opus-5-5", {"reasoning": "none"}, "output_config.effort", "low"),
        ("anthropic:claude-opus-4-7", {"temperature": 0}, "temperature", None),
        ("anthropic:claude-opus-5-5", FORCED, "tool_choice.type", "auto"),
        (HAIKU, FORCED | {"reasoning": "low"}, "tool_choice.type", "auto"),
        (HAIKU, {"temperature": 0, "top_p": 1}, "top_p", None),
        (HAIKU, {"reasoning": "low", "max_output_tokens": 900}, "thinking", None),
        (
            NOVA,
            {"reasoning": "high", "max_output_tokens": 9000},
            f"{OWN}.reasoningConfig.maxReasoningEffort",
            "medium",
        ),
        ("gemini:gemini-2.0-flash", {"reasoning": "low"}, "generationConfig", None),
        ("mistral:mistral-large-2512", {"reasoning": "high"}, "reasoning_effort", None),
        ("groq:llama-3.3-70b-versatile", {"reasoning": "low"}, "reasoning_effort", None),
        ("ollama:llama3.2", {"reasoning": "low"}, "think", None),
        ("xai:grok-4", {"stop": ["."]}, "stop", None),
        ("xai:grok-4.6", {"stop": ["."]}, "stop", None),
        ("xai:grok-4.6", {"reasoning": "max"}, "reasoning_effort", "xhigh"),
        ("xai:grok-3", {"reasoning": "low"}, "reasoning_effort", None),
        ("xai:grok-3-mini", {"reasoning": "medium"}, "reasoning_effort", "high"),
        ("xai:grok-4.20-0309-reasoning", {"reasoning": "low"}, "reasoning_effort", None),
        ("together:zai-org/GLM-5", {"reasoning": "max"}, "reasoning_effort", "high"),
    ],
)
async def test_a_setting_that_the_model_refuses_is_dropped_with_a_warning(name, asked, path, value):
    body, warnings = await sent(name, **asked)
    assert (at(body, path), warnings) == (value, ["field.ignored"])


@pytest.mark.contract("M112")
async def test_a_setting_is_kept_where_the_model_takes_it_or_is_not_known():
    for name in "openai:gpt-5.4", "openai:tomorrow", "anthropic:claude-sonnet-4-6":
        body, warnings = await sent(name, temperature=0)
        assert (body["temperature"], warnings) == (0, [])
    assert (await sent("openai:gpt-5.6", **CHAT_TOOLS))[0]["reasoning"] == {"effort": "high"}
    known = {"quirks": {"refused": set()}}
    assert (await sent("openai:gpt-5", "Hi", known, temperature=0))[0]["temperature"] == 0
    with pytest.raises(InvalidRequest, match="reasoning is one of"):
        Vendor().connect("openai:gpt-5", reasoning="lots")


@tool(effect="read_only")
async def look() -> str:
    """Look something up."""
    return "word " * 200


@tool(effect="destructive")
async def refund() -> str:
    """Refund the order."""
    return "Refunded."


def binding_claude(steps):
    """Signs its thinking with all that came before, and notes any that no longer fits."""
    stale, made = [], []

    def prefix(body, end):
        return digest([body.get("system"), body["messages"][:end]])

    def answer(body):
        if not (tools := body.get("tools") or at(body, "toolConfig.tools")):
            return Says("Some steps were taken.")
        fields = body.get(OWN, body)
        betas = fields.get("anthropic_beta") or vendor.requests[-1].headers.get(
            "anthropic-beta", ""
        )
        drops = at(fields, "thinking.block_binding.prefix_mismatch_behavior") == "drop_block"
        for n, said in enumerate(body["messages"]):
            first = said["content"][0]
            signed = at(first, "reasoningContent.reasoningText.signature") or first.get("signature")
            if signed and signed != prefix(body, n):
                stale.append(n)
                if not (drops and BETA in betas):
                    return refusal(400, "The block is bound to a different conversation.")
        made.append(f"c{len(made)}")
        calls = ((made[-1], tools[0].get("toolSpec", tools[0])["name"], {}),)
        return Says("Done.", calls if len(made) <= steps else (), prefix(body, None))

    vendor = Vendor(answer)
    return vendor, stale


claudes = pytest.mark.parametrize(
    "name",
    [
        "anthropic:claude-fable-5-1",
        "vertex:claude-opus-5-5",
        "bedrock:us.anthropic.claude-opus-5-5",
    ],
)


@pytest.mark.contract("M102")
@claudes
@pytest.mark.parametrize("policy", [LastTurns(2), TokenWindow(700), Summary(600, keep=1), None])
async def test_a_shortened_history_is_accepted_by_a_claude_that_binds_its_thinking(name, policy):
    vendor, stale = binding_claude(4)
    agent = Agent("a", vendor.connect(name), tools=[look], policies=[policy] if policy else [])
    assert (await agent.run("Go")).output == "Done."
    assert bool(stale) == bool(policy)


@pytest.mark.contract("M102")
@claudes
async def test_a_resume_with_new_instructions_is_accepted_too(name):
    (vendor, stale), store = binding_claude(1), MemoryStore()

    async def run(instructions):
        agent = Agent("a", vendor.connect(name), tools=[refund], instructions=instructions)
        return await agent.run("Go", store=store, id="r")

    await Inbox(store).answer((await run("Be brief.")).inbox[0].id, "yes")
    assert ((await run("Be kind.")).output, stale) == ("Done.", [1])


THOUGHT = Reasoning("Hm.", provider="anthropic", signature="c2ln")
THOUGHTFUL = [Message.user("Hi"), Message.assistant(THOUGHT, "Hello"), Message.user("Go on")]


@pytest.mark.contract("M102")
async def test_binding_keeps_the_users_own_choices_and_spares_earlier_models():
    vendor = Vendor()
    strict = {"thinking": {"block_binding": {"prefix_mismatch_behavior": "error"}}}
    own = {"headers": {"anthropic-beta": "mine"}, "options": strict}
    await complete(vendor.connect("anthropic:claude-opus-5-5", **own), THOUGHTFUL)
    earlier, _ = await sent("anthropic:claude-sonnet-4-6", THOUGHTFUL)
    off, warnings = await sent("anthropic:claude-haiku-5-5", THOUGHTFUL, reasoning="none")

    assert vendor.requests[0].headers["anthropic-beta"] == f"mine,{BETA}"
    assert vendor.bodies[0]["thinking"] == {"type": "adaptive"} | strict["thinking"]
    assert ("thinking" in earlier, "c2ln" in json.dumps(earlier)) == (False, True)
    assert ("c2ln" in json.dumps(off), warnings) == (False, ["reasoning.dropped"])


@pytest.mark.contract("M102")
async def test_thinking_that_claude_dropped_is_a_warning():
    events = message(*block(0, event("text", text="Hi")))
    events[0]["message"]["input_transformations"] = [{"type": "thinking_dropped"}]
    response = await ANTHROPIC.decode(*events)
    assert [warning.code for warning in response.warnings] == ["reasoning.dropped"]


LIMITS = {
    "openai:gpt-5": "max_output_tokens",
    "openai-chat:o3": "max_completion_tokens",
    "deepseek:deepseek-v4-flash": "max_tokens",
    "gemini:gemini-2.5-pro": "generationConfig.maxOutputTokens",
    "anthropic:claude-opus-5-5": "max_tokens",
    "bedrock:us.anthropic.claude-opus-5-5": "inferenceConfig.maxTokens",
    "ollama:qwen3": "options.num_predict",
}


async def body_under(tokens, name, **settings):
    vendor = Vendor()
    budget = Budget(tokens=tokens)
    await Agent("a", vendor.connect(name, **settings)).run("Think.", budget=budget)
    return vendor.bodies[0]


@pytest.mark.contract("M104", "A83", "A141")
@pytest.mark.parametrize(("name", "path"), LIMITS.items())
async def test_a_budget_leaves_room_for_thinking_and_a_generous_one_changes_nothing(name, path):
    assert await body_under(5_000_000, name) == await body_under(None, name)
    assert at(await body_under(100_000, name), path) == (8192 if "ollama" in name else 32_000)
    assert 4900 < at(await body_under(5000, name), path) < 5000


@pytest.mark.contract("M104", "A141")
@pytest.mark.parametrize(("name", "path"), LIMITS.items())
@pytest.mark.parametrize("own", [300, 50_000])
async def test_a_budget_keeps_the_users_own_limit_until_it_must_be_lower(name, path, own):
    options = own
    for step in reversed(path.split(".")):
        options = {step: options}
    settings = options if name.startswith("anthropic") else {"options": options}

    for tokens in None, 5_000_000, 60_000:
        assert at(await body_under(tokens, name, **settings), path) == own
    assert at(await body_under(200, name, **settings), path) < 200


THINKING = {"thinking": {"type": "enabled", "budget_tokens": 10_000}}


@pytest.mark.contract("M55", "M104")
async def test_claudes_limit_is_above_its_budget_for_thinking():
    assert (await sent(HAIKU))[0]["max_tokens"] == 4096
    assert (await sent(HAIKU, "Hi", {"options": THINKING}))[0]["max_tokens"] == 14_096
    assert (await sent(HAIKU, reasoning="high"))[0]["max_tokens"] == 16_384 + 4096
    lowered = await body_under(6000, HAIKU, reasoning="high")
    assert 1024 <= lowered["thinking"]["budget_tokens"] <= lowered["max_tokens"] / 2


@pytest.mark.contract("A141")
@pytest.mark.parametrize(
    ("name", "tokens", "settings"),
    [
        ("openai:gpt-5", 15, {}),
        (HAIKU, 9000, {"options": THINKING}),
        (HAIKU, 1500, {"reasoning": "low"}),
        (f"bedrock:{OLD_CLAUDE}", 9000, {"options": {OWN: THINKING}, "retries": 2}),
    ],
)
async def test_a_nearly_spent_budget_sends_no_limit_that_would_be_refused(name, tokens, settings):
    vendor = Vendor()
    with pytest.raises(BudgetExceeded):
        await Agent("a", vendor.connect(name, **settings)).run("Hi", budget=Budget(tokens=tokens))
    assert not vendor.requests


@pytest.mark.contract("M111")
async def test_together_has_a_switch_of_its_own_for_thinking():
    body, _ = await sent("together:zai-org/GLM-5", reasoning="none")
    assert (body["reasoning"], "reasoning_effort" in body) == ({"enabled": False}, False)

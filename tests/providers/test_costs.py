"""Every billed token is counted, and costs what genai-prices says."""

import json
from base64 import b64decode
from decimal import Decimal
from functools import partial

import genai_prices
import httpx
import pytest

from runweave import Agent, Budget, BudgetExceeded, Run
from runweave.agent import progress_of
from runweave.model import Audio, Message, Prepaid, Request, complete
from tests.providers.test_recordings import naming
from tests.providers.vendors import Vendor

PRICED = {  # a recording's protocol and vendor: our provider, and genai-prices' provider and flavor
    ("anthropic", "anthropic"): ("anthropic", "anthropic", "default"),
    ("bedrock", "bedrock"): ("bedrock", "aws", "default"),
    ("gemini", "google"): ("gemini", "google", "default"),
    ("gemini", "vertex"): ("vertex", "google", "default"),
    ("openai-chat", "openai"): ("openai-chat", "openai", "chat"),
    ("openai-chat", "deepseek"): ("deepseek", "deepseek", "chat"),
    ("openai-chat", "groq"): ("groq", "groq", "default"),
    ("openai-chat", "mistral"): ("mistral", "mistral", "default"),
    ("openai-chat", "openrouter"): ("openrouter", "openrouter", "chat"),
    ("openai-responses", "openai"): ("openai", "openai", "responses"),
    ("openai-responses", "azure"): ("azure", "azure", "responses"),
}


def body_of(recording):
    reply = recording["response"]
    return reply["body"].encode() if "body" in reply else b64decode(reply["body_base64"])


def whole_reply(recording):
    """Gather the usage and the tier from a reply's events, without any of our decoders."""
    if "body_base64" in recording["response"]:
        from botocore.eventstream import EventStreamBuffer

        (buffer := EventStreamBuffer()).add_data(body_of(recording))
        texts = [message.payload for message in buffer]
    else:
        body = recording["response"]["body"]
        lines = [line[5:] for line in body.split("\n") if line.startswith("data: {")]
        texts = [body] if body.lstrip().startswith("{") else lines
    usage, tier = {}, None
    for data in map(json.loads, texts):
        data = data.get("response") or data.get("message") or data
        counts = data.get("usage") or data.get("usageMetadata") or {}
        usage |= {name: value for name, value in counts.items() if value is not None}
        tier = data.get("service_tier") or counts.get("serviceTier") or tier
        tier = {"ON_DEMAND_FLEX": "flex"}.get(counts.get("trafficType"), tier)
    return usage, tier


def listed_cost(recording, model, provider, flavor):
    usage, tier = whole_reply(recording)
    if "cost" in usage:  # OpenRouter's own figure
        upstream = usage["cost_details"]["upstream_inference_cost"] if usage.get("is_byok") else 0
        return Decimal(str(usage["cost"])) + Decimal(str(upstream))
    if cached := usage.get("num_cached_tokens"):  # where genai-prices does not look for them
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    total = 0
    for counts in [usage, *[s for s in usage.get("iterations", ()) if s["type"] != "message"]]:
        name = counts.get("model", model)
        reply = {"usage": counts, "usageMetadata": counts, "model": name, "modelVersion": name}
        read = genai_prices.extract_usage(reply, provider_id=provider, api_flavor=flavor).usage
        context = {"service_tier": tier} if tier else None
        price = genai_prices.calc_price(read, name, provider_id=provider, price_context=context)
        total += price.total_price
    return total


@pytest.mark.slow
@pytest.mark.contract("M105")
async def test_every_recording_costs_what_genai_prices_says(shared):
    paths = [*shared("recordings").glob("*/*.json"), *shared("bedrock-recordings").glob("*.json")]
    checked = 0
    for path in sorted(paths):
        recording = json.loads(path.read_bytes())
        known = PRICED.get((recording["protocol"], recording["vendor"]))
        expected = recording["expected"]
        if not known or expected.get("input_tokens") is None or expected["output_tokens"] is None:
            continue
        request = recording["request"]
        in_path = httpx.URL(request["path"]).path.rpartition("model")[2].partition("/")[2]
        name = request["body"].get("model") or in_path.rpartition("/" if "/" in in_path else ":")[0]
        model = Vendor(httpx.Response(200, content=body_of(recording))).connect(
            f"{known[0]}:{name}"
        )
        with naming(path.stem):
            cost = (await complete(model, "Hi")).usage.cost
            try:
                assert cost == listed_cost(recording, name, *known[1:])
                checked += 1
            except LookupError:
                assert cost is None, "genai-prices does not list the model"
    assert checked > 330


def claude_uses(**usage):
    content = [{"type": "text", "text": "Hi"}]
    counts = {"input_tokens": 0, "output_tokens": 0} | usage
    return httpx.Response(
        200, json={"content": content, "stop_reason": "end_turn", "usage": counts}
    )


def gemini_uses(**usage):
    candidate = {"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100} | usage
    return httpx.Response(200, json={"candidates": [candidate], "usageMetadata": counts})


async def usage_of(name, reply, **settings):
    agent = Agent("a", Vendor(reply).connect(name, **settings))
    return (await agent.run("Hi", budget=Budget(cost="50"))).usage


SONNET = "anthropic:claude-sonnet-4-6"  # $3 and $15 for a million tokens


@pytest.mark.contract("M105")
@pytest.mark.parametrize("retries", [0, 2])
async def test_a_budget_is_charged_for_a_compaction(retries):
    counts = {"input_tokens": 200, "output_tokens": 10}
    steps = [{"type": "compaction", "input_tokens": 55_000, "output_tokens": 100}]
    reply = claude_uses(**counts, iterations=[*steps, {"type": "message", **counts}])
    usage = await usage_of(SONNET, reply, retries=retries)
    assert (usage.tokens, usage.cost) == (55_310, Decimal("0.16725"))


@pytest.mark.contract("M105")
async def test_a_write_to_the_cache_for_an_hour_is_reserved_for_and_charged_at_its_rate():
    split = {"ephemeral_1h_input_tokens": 100_000, "ephemeral_5m_input_tokens": 0}
    reply = claude_uses(cache_creation_input_tokens=100_000, cache_creation=split)
    assert (await usage_of(SONNET, reply)).cost == Decimal("0.6")
    assert Vendor().connect(SONNET, cache="1h").info.max_cost(100_000, 0) == Decimal("0.6")


@pytest.mark.contract("M105")
async def test_what_geminis_own_tools_read_is_input():
    name = "gemini:gemini-2.5-pro"
    plain = await usage_of(name, gemini_uses(promptTokenCount=2400))
    searched = await usage_of(name, gemini_uses(toolUsePromptTokenCount=1400))
    assert (searched.tokens, searched.cost) == (2500, plain.cost)


@pytest.mark.contract("M105")
@pytest.mark.parametrize(
    ("name", "reply", "faster"),
    [
        ("anthropic:claude-opus-5", claude_uses, {"speed": "fast"}),
        ("gemini:gemini-4-argon", gemini_uses, {"serviceTier": "priority"}),
        ("vertex:gemini-4-argon", gemini_uses, {"trafficType": "ON_DEMAND_PRIORITY"}),
    ],
)
async def test_a_faster_tier_is_charged_at_its_own_price(name, reply, faster):
    plain = await usage_of(name, reply(input_tokens=1000))
    assert (await usage_of(name, reply(input_tokens=1000, **faster))).cost > plain.cost


@pytest.mark.contract("M105")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("anthropic:claude-opus-5", {"speed": "fast"}),
        ("openai:gpt-5.4", {"service_tier": "priority"}),
        ("gemini:gemini-4-argon", {"serviceTier": "PRIORITY"}),
    ],
)
def test_a_model_that_is_connected_for_a_faster_tier_reserves_at_its_price(name, options):
    def most(**settings):
        return Vendor().connect(name, **settings).info.max_cost(1000, 1000)

    assert most(options=options) > most() == most(options={"service_tier": "flex"})


SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 5}
RECORDING = Audio.from_bytes(b"RIFF", "audio/wav")


def dearest_reply(name, body):
    """A reply that uses all that the request allows, in the dearest way."""
    if name.startswith("anthropic"):
        searches = {"web_search_requests": sum(tool["max_uses"] for tool in body.get("tools", ()))}
        counts = {"output_tokens": body["max_tokens"], "server_tool_use": searches}
        return claude_uses(**counts, speed=body.get("speed", "standard"))
    heard, made = 1600 * ("input_audio" in str(body)), body["max_completion_tokens"]
    usage = {
        "prompt_tokens": heard,
        "completion_tokens": made,
        "prompt_tokens_details": {"audio_tokens": heard},
        "completion_tokens_details": {"audio_tokens": made * ("modalities" in body)},
    }
    choices = [{"message": {"content": "Hi"}, "finish_reason": "stop"}]
    tier = body.get("service_tier")
    return httpx.Response(200, json={"choices": choices, "usage": usage, "service_tier": tier})


@pytest.mark.contract("M105")
@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize(
    ("name", "options", "media"),
    [
        ("anthropic:claude-opus-5", {"anthropic": {"speed": "fast"}}, []),
        (SONNET, {"anthropic": {"tools": [SEARCH]}}, []),
        ("openai-chat:gpt-5.4", {"openai-compatible": {"service_tier": "priority"}}, []),
        ("openai-chat:gpt-audio", {"openai-chat": {"modalities": ["text", "audio"]}}, []),
        ("openai-chat:gpt-audio", {}, [RECORDING]),
    ],
    ids=["speed", "searches", "tier", "speech", "a recording"],
)
async def test_a_dearer_request_stays_within_its_budget(name, options, media, retries):
    model = Vendor(partial(dearest_reply, name)).connect(name, retries=retries)
    agent = Agent("a", model, settings={"options": options})
    outcome = await agent.run(["Hi", *media], budget=Budget(cost="0.06"))
    assert Decimal("0.05") < outcome.usage.cost <= Decimal("0.06")


@pytest.mark.contract("M105")
async def test_a_prepaid_call_is_not_made_in_a_tier_that_it_cannot_pay_for():
    vendor = Vendor()
    model = vendor.connect("anthropic:claude-opus-5")
    fast = Request([Message.user("Hi")], options={"anthropic": {"speed": "fast"}})
    async with Run(budget=Budget(cost=model.info.max_cost(10, 1000))) as run:
        with Prepaid(run.meter, model.info, 10, 1000) as paid, pytest.raises(BudgetExceeded):
            await paid.complete(model, fast)
    assert not vendor.requests


@pytest.mark.contract("M105")
async def test_what_a_vendors_tools_read_past_the_budget_is_charged_and_raised():
    agent = Agent("a", Vendor(claude_uses(input_tokens=100_000)).connect(SONNET))
    with pytest.raises(BudgetExceeded) as raised:
        await agent.run("Hi", budget=Budget(cost="0.1"))
    assert progress_of(raised.value).usage.cost == Decimal("0.3")

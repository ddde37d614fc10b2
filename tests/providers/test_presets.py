"""The table of providers, and what particular vendors demand."""

import re

import pytest

from runweave.model import InvalidRequest, Message, ProviderError, ToolCall, ToolResult, complete
from runweave.providers import from_env
from tests.providers.vendors import Vendor, refusal, sent
from tests.providers.wire import ANTHROPIC, KEY, block, event, going_on, message


@pytest.mark.contract("M136")
@pytest.mark.parametrize(
    ("name", "prefix", "url"),
    [
        ("openrouter:anthropic/claude-sonnet-4.5", "OPENROUTER", "https://openrouter.ai/api/v1"),
        ("groq:llama-3.3-70b-versatile", "GROQ", "https://api.groq.com/openai/v1"),
        ("deepseek:deepseek-v4-flash", "DEEPSEEK", "https://api.deepseek.com"),
        ("mistral:mistral-large-latest", "MISTRAL", "https://api.mistral.ai/v1"),
        ("xai:grok-4", "XAI", "https://api.x.ai/v1"),
        ("together:openai/gpt-oss-120b", "TOGETHER", "https://api.together.xyz/v1"),
        ("vllm:m", "VLLM", "http://127.0.0.1:8000/v1"),
        ("llama-cpp:m", "LLAMA", "http://127.0.0.1:8080/v1"),
    ],
)
async def test_a_preset_has_its_address_key_and_price(monkeypatch, name, prefix, url):
    vendor, hosted = Vendor(), url.startswith("https")
    for variable in "API_KEY", "BASE_URL":
        monkeypatch.delenv(f"{prefix}_{variable}", raising=False)
    if hosted:
        with pytest.raises(InvalidRequest, match=f"Set {prefix}_API_KEY"):
            from_env(name)
    monkeypatch.setenv(f"{prefix}_API_KEY", KEY)

    response = await complete(from_env(name, client=vendor.client), "Hi")

    assert vendor.requests[0].url == f"{url}/chat/completions"
    assert vendor.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert bool(response.usage.cost) == hosted


@pytest.mark.contract("M136")
async def test_a_presets_own_host_brings_its_quirks_and_prices_to_openai_chat():
    vendor = Vendor()
    model = vendor.connect("openai-chat:mistral-large-latest", base_url="https://api.mistral.ai/v1")

    response = await complete(model, "Hi", seed=1)

    assert vendor.bodies[0].keys() == {"model", "messages", "stream", "random_seed"}
    assert response.usage.cost > 0


@pytest.mark.contract("M113")
@pytest.mark.parametrize(
    ("name", "settings", "least"),
    [
        ("openai:gpt-4o", {}, 128_000),
        ("anthropic:claude-haiku-4-5", {"retries": 2}, 200_000),
        ("bedrock:us.amazon.nova-micro-v1:0", {}, 128_000),
        ("gemini:gemini-2.5-pro", {}, 1_000_000),
        ("vertex:gemini-3.1-pro-preview", {}, 1_000_000),
        ("groq:llama-3.3-70b-versatile", {}, 128_000),
        ("vllm:m", {"features": {"context_tokens": 9000}}, 9000),
    ],
)
def test_a_known_model_has_its_context_window(name, settings, least):
    assert least <= Vendor().connect(name, **settings).info.features.context_tokens < least * 1.1
    assert Vendor().connect("openai:tomorrow").info.features.context_tokens is None


@pytest.mark.contract("M107")
@pytest.mark.parametrize("name", ["mistral:m", "vllm:Devstral-Small", "openrouter:mistralai/m"])
async def test_mistral_gets_call_ids_of_its_own_form_and_the_same_each_time(name):
    history = [Message.user("Go")]
    for id in "toolu_01A", "toolu_01A", "abcDEF123":
        call = ToolCall.of(id, "add", {})
        history += Message.assistant(call), Message.tool(ToolResult.of(call, "2"))

    messages = (await sent(name, history))[0]["messages"]

    ids = [said["tool_calls"][0]["id"] for said in messages[1::2]]
    assert ids == [said["tool_call_id"] for said in messages[2::2]]
    assert all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in ids)
    assert (len(set(ids)), ids[2]) == (3, "abcDEF123")
    assert (await sent(name, history[:5]))[0]["messages"] == messages[:5]


@pytest.mark.contract("M108")
@pytest.mark.parametrize(("year", "wanted"), [(9999, "box_1"), (2001, None)])
async def test_anthropics_container_goes_back_until_it_expires(year, wanted):
    events = message(*block(0, event("text", text="Ran it.")))
    events[-2]["delta"]["container"] = {"id": "box_1", "expires_at": f"{year}-01-01T00:00:00Z"}
    history = going_on(await ANTHROPIC.decode(*events))

    body, _ = await ANTHROPIC.encode(history)
    elsewhere, warnings = await sent("openai:gpt-5", history)

    assert body.get("container") == wanted
    assert body["messages"][1]["content"] == [{"type": "text", "text": "Ran it."}]
    assert ("box_1" in str(elsewhere), warnings) == (False, ["opaque.dropped"])


@pytest.mark.contract("M109")
@pytest.mark.parametrize("raw", ["max_tokens is too large", {"error": "max_tokens is too large"}])
async def test_openrouters_error_has_the_words_of_the_vendor_behind_it(raw):
    reply = refusal(400, "Provider returned error", metadata={"raw": raw, "provider_name": "Acme"})
    with pytest.raises(ProviderError, match=r"Acme: .*max_tokens is too large"):
        await complete(Vendor(reply).connect("openrouter:m"), "Hi")

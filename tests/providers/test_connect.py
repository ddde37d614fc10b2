import json
import os
import subprocess
import sys
from decimal import Decimal

import httpx
import pytest

from runweave.model import (
    CallContext,
    Image,
    InvalidRequest,
    Message,
    Price,
    ProtocolError,
    ProviderError,
    TransportError,
    UnsupportedFeature,
    complete,
)
from runweave.providers import connect, connect_embedder, embedder_from_env, from_env
from runweave.testkit import Cassette, Exchange, HttpReply
from tests.providers.wire import ADD, CHAT, KEY, RESPONSES


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in os.environ:
        if name.startswith(("OPENAI", "ANTHROPIC", "GOOGLE", "GEMINI", "OLLAMA", "ARK", "DASHS")):
            monkeypatch.delenv(name)
    return lambda **values: [monkeypatch.setenv(*pair) for pair in values.items()]


async def request_of(build, name, **settings):
    """Give the request that a model would send, without any connection."""
    seen = []
    transport = httpx.MockTransport(lambda request: seen.append(request) or httpx.Response(418))
    async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
        with pytest.raises(ProviderError):
            await complete(build(name, client=client, prices=None, **settings), "Hi")
    return seen[0]


@pytest.mark.contract("M48", "M49", "M59", "M63", "M77")
@pytest.mark.parametrize(
    ("name", "settings", "url"),
    [
        ("openai:m", {}, "https://api.openai.com/v1/responses"),
        ("openai:m", {"protocol": "chat"}, "https://api.openai.com/v1/chat/completions"),
        ("openai-chat:m", {}, "https://api.openai.com/v1/chat/completions"),
        ("ark:m", {}, "https://ark.cn-beijing.volces.com/api/v3/responses"),
        ("qwen:m", {"base_url": "http://q.test/v1"}, "http://q.test/v1/chat/completions"),
        (
            "custom:m",
            {"base_url": "http://c.test", "protocol": "responses"},
            "http://c.test/responses",
        ),
        ("anthropic:m", {}, "https://api.anthropic.com/v1/messages"),
        ("ollama:qwen3:8b", {}, "http://127.0.0.1:11434/api/chat"),
        (
            "gemini:models/m",
            {},
            "https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse",
        ),
    ],
)
async def test_each_provider_has_its_address(name, settings, url):
    assert (await request_of(connect, name, api_key=KEY, **settings)).url == url


@pytest.mark.contract("M42", "M49", "M77")
async def test_connect_never_reads_the_environment(environment):
    environment(OPENAI_API_KEY=KEY, OPENAI_ORG_ID="o", OPENAI_BASE_URL="http://env.test")
    with pytest.raises(InvalidRequest, match="needs a key"):
        connect("openai:m", prices=None)
    request = await request_of(connect, "openai-chat:m", base_url="http://given.test")
    assert not {"authorization", "openai-organization", "openai-project"} & set(request.headers)


@pytest.mark.contract("M42", "M49")
@pytest.mark.parametrize(
    ("provider", "key", "variable", "address", "url"),
    [
        ("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", "http://a.test/v1", "http://a.test/v1/"),
        ("ark", "ARK_API_KEY", "ARK_BASE_URL", "http://a.test/v3", "http://a.test/v3/"),
        ("qwen", "DASHSCOPE_API_KEY", "DASHSCOPE_BASE_URL", "http://a.test", "http://a.test/"),
        (
            "anthropic",
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_BASE_URL",
            "http://a.test",
            "http://a.test/v1/m",
        ),
        (
            "anthropic",
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_BASE_URL",
            "http://a.test/v1/",
            "http://a.test/v1/m",
        ),
        (
            "gemini",
            "GEMINI_API_KEY",
            "GOOGLE_GEMINI_BASE_URL",
            "http://a.test",
            "http://a.test/v1beta/",
        ),
        ("ollama", "OLLAMA_API_KEY", "OLLAMA_HOST", "a.test", "http://a.test:11434/api/"),
        ("ollama", "OLLAMA_API_KEY", "OLLAMA_HOST", "0.0.0.0:9", "http://127.0.0.1:9/api/"),
        ("ollama", "OLLAMA_API_KEY", "OLLAMA_HOST", "[::1]", "http://[::1]:11434/api/"),
        ("ollama", "OLLAMA_API_KEY", "OLLAMA_HOST", "https://a.test/x", "https://a.test/x/api/"),
    ],
)
async def test_from_env_reads_the_vendors_variables(
    environment, provider, key, variable, address, url
):
    environment(**{key: KEY + "\n", variable: address}, OPENAI_ORG_ID="o", OPENAI_PROJECT_ID="p")
    request = await request_of(from_env, f"{provider}:m")
    assert str(request.url).startswith(url)
    assert any(value.endswith(KEY) for value in request.headers.values())
    scope = request.headers.get("openai-organization"), request.headers.get("openai-project")
    assert scope == (("o", "p") if provider == "openai" else (None, None))


def test_from_env_names_the_variable_that_is_missing():
    with pytest.raises(InvalidRequest, match="Set ANTHROPIC_API_KEY"):
        from_env("anthropic:m")
    with pytest.raises(InvalidRequest, match="Set DASHSCOPE_BASE_URL"):
        embedder_from_env("qwen:m")


@pytest.mark.contract("M42", "M43")
@pytest.mark.parametrize(
    ("name", "settings", "advice"),
    [
        ("gpt-5", {}, "PROVIDER:MODEL"),
        ("qwen3:8b", {}, "one of openai"),
        ("ollama:", {}, "Name the model"),
        ("custom:m", {}, "Pass base_url"),
        ("ark:m", {}, "needs a key"),
        ("ollama:m", {"base_url": "file:///tmp"}, "HTTP or HTTPS"),
        ("ollama:m", {"base_url": "localhost:8080"}, "HTTP or HTTPS"),
        ("ollama:m", {"base_url": "http://a.test:99999"}, "HTTP or HTTPS"),
        ("ollama:m", {"api_key": f"{KEY}\nx: y"}, "one line of ASCII"),
        ("ollama:m", {"protocol": "chat"}, "OpenAI-compatible"),
        ("ollama:m", {"timeout": 3}, "no setting 'timeout'"),
        ("ollama:m", {"features": {"vision": "native"}}, "fields of Features"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_way_out(name, settings, advice):
    with pytest.raises(InvalidRequest, match=advice) as caught:
        connect(name, prices=None, **settings)
    assert KEY not in str(caught.value)


@pytest.mark.contract("M12")
async def test_a_custom_endpoint_starts_cautiously_and_can_be_widened():
    picture = Message.user(Image(url="https://a.test/a.png"))
    with Cassette(Exchange(CHAT.path, CHAT.reply()), repeat=True) as cassette:
        async with connect("custom:m", base_url=cassette.url) as model:
            await complete(model, "Hi", tools=[ADD])
            with pytest.raises(UnsupportedFeature, match="image_input"):
                await complete(model, picture)
        declared = {"image_input": "native"}
        async with connect("custom:m", base_url=cassette.url, features=declared) as model:
            await complete(model, picture)


@pytest.mark.contract("M7")
async def test_given_prices_give_a_cost():
    model = CHAT.offline(CHAT.body(), prices={"m": Price(input=1_000_000, output=2_000_000)})
    assert (await complete(model, "Hi")).usage.cost == Decimal(13)


@pytest.mark.contract("M7")
@pytest.mark.parametrize(
    "name",
    ["openai:gpt-4o", "openai-chat:gpt-4o", "anthropic:claude-sonnet-4-5", "gemini:gemini-2.5-pro"],
)
def test_a_published_price_is_found_by_default(name):
    assert connect(name, api_key=KEY).info.price.output > 0
    assert connect(name, api_key=KEY, prices=None).info.price is None


@pytest.mark.contract("M48", "M50")
async def test_compatible_servers_get_shared_options_and_the_invocation_id():
    options = {"openai-compatible": {"user": "a", "x": 1}, "openai": {"user": "b"}}
    async with RESPONSES.serving(RESPONSES.reply(headers={"x-request-id": "r"})) as (
        model,
        cassette,
    ):
        response = await complete(model, "Hi", CallContext(invocation_id="i-1"), options=options)

    [request] = cassette.requests
    assert (request.json["user"], request.json["x"]) == ("b", 1)
    assert request.headers["x-client-request-id"] == "i-1"
    assert [(event.name, event.data) for event in response.events] == [("request_id", "r")]


def test_importing_the_package_loads_no_adapter():
    program = "import json, sys, runweave.providers; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert not {"httpx", "genai_prices", "runweave.providers.anthropic"} & set(loaded)


async def test_embeddings_are_batched_and_put_in_order():
    def batch(texts, *vectors):
        data = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        body = {"model": "e", "input": texts, "dimensions": 2}
        return Exchange("/embeddings", HttpReply.json({"data": data[::-1]}), json=body)

    with Cassette(batch(["a", "b"], [1, 0], [0, 1]), batch(["c"], [0.5, 0.5])) as cassette:
        settings = {"base_url": cassette.url, "batch_size": 2, "options": {"dimensions": 2}}
        async with connect_embedder("openai:e", **settings) as embedder:
            assert await embedder.embed(["a", "b", "c"]) == [[1, 0], [0, 1], [0.5, 0.5]]
            assert await embedder.embed([]) == []
            with pytest.raises(InvalidRequest, match="list of strings"):
                await embedder.embed("abc")


@pytest.mark.parametrize("vectors", [[[1]], [[1], [1, 2]], [[], []], [["1"], [1]], None, [1, 2]])
async def test_embeddings_of_the_wrong_number_or_shape_are_a_protocol_error(vectors):
    with Cassette(Exchange("/api/embed", HttpReply.json({"embeddings": vectors}))) as cassette:
        async with connect_embedder("ollama:e", base_url=cassette.url) as embedder:
            with pytest.raises(ProtocolError, match=r"ollama:e.*2 vectors"):
                await embedder.embed(["a", "b"])


@pytest.mark.contract("M67", "M68")
async def test_a_proxy_setting_that_cannot_work_is_named_and_spares_loopback(environment):
    async with CHAT.serving() as (local, server):
        environment(all_proxy=server.url.replace("http://", "socks://me:private@"), no_proxy="")
        remote = connect("custom:m", base_url=server.url.replace("127.0.0.1", "127.1"))

        with pytest.raises(TransportError, match="PROXY") as caught:
            await complete(remote, "Hi")
        assert (await complete(local, "Hi")).text == "Hello"

    assert (caught.value.retry, caught.value.__cause__) == ("safe", None)
    assert "private" not in str(caught.value)

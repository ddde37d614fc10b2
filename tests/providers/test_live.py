"""Every protocol that llama.cpp and Ollama speak, against the servers themselves.

The model is weak, so these assert on the shape of what it says.
"""

from decimal import Decimal

import pytest
from pydantic import BaseModel

from runweave import Agent, tool
from runweave.agent import Reask
from runweave.model import (
    Message,
    OutputType,
    PromptTooLong,
    ProviderError,
    TextDelta,
    ToolCall,
    ToolResult,
    ToolSpec,
    complete,
    stream,
)
from runweave.providers import connect, connect_embedder

pytestmark = pytest.mark.live

LLAMA = [("llama", "openai-chat"), ("llama", "openai"), ("llama", "anthropic")]
OLLAMA = [("ollama", "ollama"), ("ollama", "openai-chat")]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = ToolSpec("get_weather", "Get the weather.", CITY)


def address(server, program, provider):
    compatible = program == "ollama" and provider != "ollama"
    return server(program).rstrip("/") + ("/v1" if compatible else "")


@pytest.fixture
async def model(server, program, provider):
    url = address(server, program, provider)
    async with connect(f"{provider}:smol", base_url=url, prices=None) as model:
        yield model


@pytest.mark.parametrize(
    ("program", "provider"), [*LLAMA, *OLLAMA, ("ollama", "openai"), ("ollama", "anthropic")]
)
async def test_text_streams_in_pieces_with_usage(model):
    async with stream(model, "Count to ten.", max_output_tokens=5, temperature=0) as events:
        pieces = [event.text async for event in events if isinstance(event, TextDelta)]
        response = await events.response()

    assert len(pieces) > 1
    assert response.text == "".join(pieces)
    assert response.usage.input_tokens > 0
    assert 0 < response.usage.output_tokens <= 5


@pytest.mark.parametrize(("program", "provider"), LLAMA + OLLAMA)
async def test_a_tool_is_called_and_its_result_is_taken(model, program):
    history = [Message.user("Call get_weather for Paris. Start with <tool_call>")]
    if program == "ollama":
        example = ToolCall.of("c0", "get_weather", {"city": "Rome"})
        history = [
            Message.user("What is the weather in Rome?"),
            Message.assistant(example),
            Message.tool(ToolResult.of(example, "Sunny")),
            Message.assistant("It is sunny."),
            Message.user("What is the weather in Paris?"),
        ]

    asked = await complete(model, history, tools=[WEATHER], temperature=0, max_output_tokens=32)
    call = asked.tool_calls[0]
    assert (call.name, list(call.arguments)) == ("get_weather", ["city"])

    results = [ToolResult.of(call, "Rainy") for call in asked.tool_calls]
    history += asked.message, Message.tool(*results)
    answered = await complete(model, history, tools=[WEATHER], temperature=0, max_output_tokens=3)
    assert answered.usage.input_tokens > asked.usage.input_tokens


class Price(BaseModel):
    amount: Decimal
    paid: bool = False


@pytest.mark.parametrize(("program", "provider"), [LLAMA[0], *OLLAMA])
async def test_typed_output_is_enforced(model):
    wanted = OutputType(Price)
    prompt = "The amount is 12. Answer in JSON."
    response = await complete(
        model, prompt, output=wanted.schema, temperature=0, max_output_tokens=40
    )
    assert isinstance(wanted.decode(response), Price)


class Stock(BaseModel):
    count: int


@pytest.mark.contract("M100", "A140")
@pytest.mark.parametrize(
    ("program", "provider", "form", "turns"),
    [("ollama", "ollama", "%d.", 3), ("llama", "llama-cpp", '{"count": %d}', 2)],
    ids=["ollama, asked again", "llama.cpp, at once"],
)
async def test_an_agent_with_a_typed_output_calls_its_tool_and_gives_its_figure(model, form, turns):
    asked = []

    @tool(effect="read_only")
    async def stock(item: str) -> int:
        """Count an item."""
        asked.append(item)
        return 731

    history = []
    for id, item, count in ("c1", "cups", 40), ("c2", "hats", 58):  # so weak a model needs examples
        call = ToolCall.of(id, "stock", {"item": item})
        history += Message.user(f"How many {item}?"), Message.assistant(call)
        history += Message.tool(ToolResult.of(call, str(count))), Message.assistant(form % count)
    settings = {"temperature": 0, "max_output_tokens": 32}
    agent = Agent("a", model, tools=[stock], output=Stock, policies=[Reask()], settings=settings)

    outcome = await agent.run("How many pens?", history=history)

    assert (asked, outcome.output.count, outcome.turns) == (["pens"], 731, turns)


@pytest.mark.contract("M113")
async def test_llama_cpp_finds_a_prompt_too_long(server):
    async with connect("llama-cpp:smol", base_url=server("llama")) as model:
        with pytest.raises(PromptTooLong):
            await complete(model, "1 " * 20_000, max_output_tokens=1)


@pytest.mark.parametrize("provider", ["ollama", "openai-chat", "openai", "anthropic"])
async def test_an_unknown_model_is_the_servers_own_error(server, provider):
    url = address(server, "ollama", provider)
    async with connect(f"{provider}:absent", base_url=url, prices=None) as model:
        with pytest.raises(ProviderError, match="not found") as caught:
            await complete(model, "Hi")
    assert caught.value.status == 404


@pytest.mark.contract("F38")
async def test_ollama_refuses_a_prompt_that_it_would_have_cut(server):
    async with connect("ollama:smol", base_url=server("ollama")) as model:
        with pytest.raises(PromptTooLong, match="context"):
            await complete(model, "1 " * 10_000, max_output_tokens=1)  # denser than is guessed


@pytest.mark.parametrize("provider", ["ollama", "custom"])
async def test_embeddings_are_nearer_for_nearer_meanings(server, provider):
    url = address(server, "ollama", provider)
    async with connect_embedder(f"{provider}:minilm", base_url=url, batch_size=2) as embedder:
        cat, tax, kitten = await embedder.embed(["A cat sleeps", "Tax is due", "The kitten naps"])

    def nearness(a, b):
        return sum(x * y for x, y in zip(a, b, strict=True))

    assert len(cat) == 384
    assert nearness(cat, kitten) > nearness(cat, tax) + 0.2

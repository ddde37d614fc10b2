"""How a typed answer is asked for, so that the model may still call its tools."""

import json
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel, Field, create_model

from runweave import Agent, MemoryStore, tool
from runweave.agent import Reask
from runweave.model import (
    Message,
    OutputError,
    OutputSchema,
    OutputType,
    ToolSpec,
    UnsupportedFeature,
    complete,
)
from runweave.tool import ToolError
from tests.providers.vendors import (
    LLAMA_ON_BEDROCK,
    LOOPBACK,
    NOVA,
    OLD_CLAUDE,
    Says,
    Vendor,
    at,
    calling,
    sent,
)
from tests.providers.wire import ADD, going_on

_SCHEMA_FIELDS = (
    "format",
    "response_format.json_schema",
    "text.format.schema",
    "output_config.format",
    "generationConfig.responseJsonSchema",
    "outputConfig.textFormat",
)


class Stock(BaseModel):
    count: int = Field(description="Pieces on the shelf")


SCHEMA = OutputType(Stock).schema


@tool(effect="read_only")
async def stock(item: str) -> int:
    """Count an item."""
    if item != "pen":
        raise ToolError("No such item.")
    return 731


@tool(effect="read_only")
async def ordered() -> int:
    """Count what is on its way."""
    return 9


def mode_of(body):
    if any(at(body, path) for path in _SCHEMA_FIELDS):
        return "native"
    return "tool" if '"final_answer"' in json.dumps(body) else "prompt"


MODES = [  # the model, its mode without tools, and its mode with them
    ("openai:gpt-5", "native", "native"),
    ("azure:prod", "native", "native"),
    ("anthropic:claude-sonnet-4-6", "native", "native"),
    ("anthropic:claude-sonnet-4-20250514", "tool", "tool"),
    ("gemini:gemini-3-flash-preview", "native", "native"),
    ("gemini:gemini-2.5-flash", "native", "tool"),
    ("vertex:gemini-2.5-pro", "native", "tool"),
    ("vertex:claude-sonnet-4-6", "tool", "tool"),
    ("vertex:claude-opus-5-5", "prompt", "prompt"),
    (f"bedrock:{OLD_CLAUDE}", "native", "native"),
    ("bedrock:us.anthropic.claude-opus-4-7", "tool", "tool"),
    (NOVA, "tool", "tool"),
    (LLAMA_ON_BEDROCK, "prompt", "prompt"),
    ("ollama:qwen3", "native", "prompt"),
    ("llama-cpp:gpt-4o", "native", "prompt"),
    ("vllm:m", "native", "prompt"),
    ("deepseek:deepseek-v4-flash", "prompt", "prompt"),
    ("groq:openai/gpt-oss-120b", "native", "prompt"),
    ("groq:llama-3.3-70b-versatile", "prompt", "prompt"),
    ("mistral:mistral-medium-latest", "native", "tool"),
]


@pytest.mark.contract("M100", "M101")
@pytest.mark.parametrize(("name", "alone", "beside_tools"), MODES)
async def test_a_typed_agent_uses_its_tool_and_is_told_what_the_fields_mean(
    name, alone, beside_tools
):
    def answer(body):
        count = 731 if "731" in json.dumps(body) else 12
        if mode_of(body) == "tool":
            return calling("final_answer", count=count)
        return Says(json.dumps({"count": count}))

    vendor = Vendor(calling("stock", item="pen"), answer)
    outcome = await Agent("a", vendor.connect(name), tools=[stock], output=Stock).run("Pens?")

    assert (outcome.output.count, outcome.tool_calls, outcome.turns) == (731, 1, 2)
    assert [mode_of(body) for body in vendor.bodies] == [beside_tools] * 2
    assert outcome.response.metadata.get("output.mode", "native") == beside_tools
    assert "Pieces on the shelf" in json.dumps(vendor.bodies[0])
    assert mode_of((await sent(name, output=SCHEMA))[0]) == alone


@pytest.mark.contract("M100")
@pytest.mark.parametrize("name", ["ollama:m", "openai-chat:m", "openai:m", "anthropic:m"])
async def test_a_local_server_is_shown_the_schema_that_it_only_enforces(name):
    local = {"base_url": LOOPBACK}
    alone, _ = await sent(name, "Hi", local, output=SCHEMA)
    beside, _ = await sent(name, "Hi", local, output=SCHEMA, tools=[ADD])

    assert (mode_of(alone), mode_of(beside)) == ("native", "prompt")
    assert json.dumps(alone).count("Pieces on the shelf") == 2


@pytest.mark.contract("M100")
@pytest.mark.parametrize("mode", ["native", "tool", "prompt"])
@pytest.mark.parametrize("name", ["ollama:m", "openai:gpt-5", "deepseek:m"])
async def test_the_user_may_overrule_the_mode(name, mode):
    other = {"output_mode": "tool" if mode == "prompt" else "prompt"}
    connected, _ = await sent(name, "Hi", {"output_mode": mode}, output=SCHEMA, tools=[ADD])
    asked, _ = await sent(name, "Hi", other, output=SCHEMA, tools=[ADD], output_mode=mode)
    assert mode_of(connected) == mode_of(asked) == mode


@pytest.mark.contract("M100")
@pytest.mark.parametrize("name", ["openai-chat:gpt-4o", "openai:gpt-4o", "deepseek:m"])
async def test_json_mode_is_sent_with_the_word_that_it_demands(name):
    body, _ = await sent(name, output="json")
    assert "json_object" in json.dumps(body)
    assert "JSON" in json.dumps(body.get("messages") or body["input"])


@pytest.mark.contract("M101")
async def test_an_answer_through_the_tool_is_only_text_and_goes_back_as_the_signed_call():
    calls = ("c1", "final_answer_", {"count": 3}), ("c2", "final_answer_", {"count": 4})
    vendor = Vendor(Says("Here it is:", calls, signed="c2ln"), Says("Bye"))
    model = vendor.connect("gemini:gemini-2.5-flash")
    settings = {"tools": [ToolSpec("final_answer")], "output": SCHEMA}

    response = await complete(model, "Hi", **settings)
    await complete(model, going_on(response), **settings)
    other, _ = await sent("anthropic:claude-sonnet-4-6", going_on(response), **settings)

    assert (response.text, response.tool_calls) == ('{"count":3}', [])
    assert response.finish_reason == "stop"
    assert [event.data for event in response.events] == ["Here it is:"]
    _, [call], [result], _ = [content["parts"] for content in vendor.bodies[1]["contents"]]
    assert (call["thoughtSignature"], call["functionCall"]["args"]) == ("c2ln", {"count": 3})
    assert result["functionResponse"]["name"] == "final_answer_"
    assert other["messages"][1]["content"] == [{"type": "text", "text": '{"count":3}'}]


def small_model(*unbound):
    """Under a grammar it can only answer, with a figure that it has seen or else with 12."""
    replies = iter(unbound)

    def answer(body):
        if mode_of(body) != "native":
            return next(replies)
        assert "tools" not in body
        return Says(json.dumps({"count": 731 if "731" in json.dumps(body) else 12}))

    return Vendor(answer)


LOOKS, PROSE = calling("stock", item="pen"), Says("I think there are plenty.")
GARBLED = Says('<tool_call>{"name": "stock", "arguments": {"item": "ink"')


@pytest.mark.contract("A140")
@pytest.mark.parametrize("name", ["ollama:m", "llama-cpp:m"])
async def test_a_model_that_has_used_every_tool_is_held_to_the_schema_when_asked_again(name):
    vendor = small_model(LOOKS, PROSE, LOOKS, Says('{"count": 731}'))
    agent = Agent("a", vendor.connect(name), tools=[stock], output=Stock, policies=[Reask()])
    store = MemoryStore()

    for question in "Pens?", "And now?":
        outcome = await agent.run(question, store=store, id="r", if_exists="continue")
        assert outcome.output.count == 731

    modes = [mode_of(body) for body in vendor.bodies]
    assert modes == ["prompt", "prompt", "native", "prompt", "prompt"]
    assert vendor.bodies[2]["messages"][-1]["content"].endswith(f"you said: {PROSE.text}")


@pytest.mark.contract("A140")
@pytest.mark.parametrize(
    ("tools", "replies"),
    [
        ([stock], [PROSE]),
        ([stock], [calling("stock", item="ink"), PROSE]),
        ([stock, ordered], [LOOKS, PROSE]),
        ([stock], [LOOKS, GARBLED]),
    ],
    ids=["no call", "a failed call", "one tool of two", "a garbled call"],
)
async def test_a_model_that_may_still_need_a_tool_is_never_made_to_guess(tools, replies):
    vendor = small_model(*replies, PROSE)
    agent = Agent("a", vendor.connect("ollama:m"), tools=tools, output=Stock, policies=[Reask()])
    with pytest.raises(OutputError):
        await agent.run("Pens?")
    assert all(body["tools"] and mode_of(body) == "prompt" for body in vendor.bodies)


@pytest.mark.contract("A140")
async def test_results_for_an_earlier_input_do_not_count():
    model = small_model(LOOKS, Says('{"count": 731}'), PROSE, PROSE).connect("ollama:m")
    agent = Agent("a", model, tools=[stock], output=Stock, policies=[Reask()])
    store = MemoryStore()
    await agent.run("Pens?", store=store, id="r")
    with pytest.raises(OutputError):
        await agent.run("Ink?", store=store, id="r", if_exists="continue")


@pytest.mark.contract("A140")
async def test_an_author_may_say_that_no_tool_is_needed_and_other_models_keep_theirs():
    local, hosted = small_model(PROSE), Vendor(PROSE, Says('{"count": 1}'))
    for vendor, name in (local, "ollama:m"), (hosted, "openai:gpt-5"):
        policies = [Reask(needs_tools=False)]
        await Agent("a", vendor.connect(name), tools=[stock], output=Stock, policies=policies).run(
            "?"
        )

    assert [mode_of(body) for body in local.bodies] == ["prompt", "native"]
    assert "tool_choice" not in hosted.bodies[1]


@pytest.mark.contract("M110")
@pytest.mark.parametrize("name", ["anthropic:claude-sonnet-4-6", f"bedrock:{OLD_CLAUDE}"])
@pytest.mark.parametrize(("most", "field"), [(24, (int, 0)), (16, (int | None, ...))])
async def test_a_schema_past_claudes_limits_is_not_sent_as_one(name, most, field):
    def wide(count):
        return OutputType(create_model("Wide", **{f"f{n}": field for n in range(count)})).schema

    assert mode_of((await sent(name, output=wide(most)))[0]) == "native"
    with pytest.raises(UnsupportedFeature, match=f"more than {most} .*output_mode='tool'"):
        await sent(name, output=wide(most + 1))
    body, warnings = await sent(name, output=wide(most + 1), policy="allow_emulation")
    assert (mode_of(body), warnings) == ("prompt", ["feature.emulated"])
    assert f"f{most}" in json.dumps(body["system"])


@pytest.mark.contract("M110")
@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("anthropic:claude-sonnet-4-6", "input_schema"),
        ("openai:gpt-5", "parameters"),
        ("groq:m", "function.parameters"),
        ("ollama:m", "function.parameters"),
        (NOVA, "toolSpec.inputSchema.json"),
    ],
)
async def test_a_tools_schema_has_a_plain_object_at_its_root(name, path):
    either = {"anyOf": [{"properties": {key: {"type": "string"}}} for key in ("id", "name")]}
    body, warnings = await sent(name, tools=[ToolSpec("find", "Find.", either)])

    schema = at((body.get("tools") or body["toolConfig"]["tools"])[0], path)
    assert (schema["type"], list(schema["properties"])) == ("object", ["id", "name"])
    assert ("anyOf" in schema, warnings) == (False, ["schema.described"])


@pytest.mark.contract("M110")
async def test_gemini_is_told_in_words_of_the_keywords_that_it_lacks():
    @dataclass
    class Part:
        kind: Literal["bolt"]

    class Order(BaseModel):
        pattern: str = Field(pattern="^[A-Z]+$")
        part: Part = Field(description="What to order")

    body, warnings = await sent("gemini:gemini-2.5-pro", output=OutputType(Order).schema)

    schema = body["generationConfig"]["responseJsonSchema"]
    code, part = schema["properties"]["pattern"], schema["properties"]["part"]
    assert ("pattern" in code, "^[A-Z]+$" in code["description"]) == (False, True)
    assert part == {"description": "What to order", "anyOf": [{"$ref": "#/$defs/Part"}]}
    assert schema["$defs"]["Part"]["properties"]["kind"]["enum"] == ["bolt"]
    assert warnings == ["schema.described"]


@pytest.mark.contract("M100")
async def test_a_schema_that_cannot_be_a_tools_arguments_is_asked_for_in_words():
    listed = OutputSchema({"type": "array", "items": {"type": "integer"}})
    body, _ = await sent(NOVA, [Message.user("Hi")], output=listed)
    assert mode_of(body) == "prompt"

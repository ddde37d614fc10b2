"""Half of a character in a tool's arguments is named as such, and the tool does not run."""

import json

import pytest

from runweave import Agent, execute, tool
from runweave.model import ToolCall
from runweave.testkit import ScriptedModel
from runweave.tool import InvalidArguments

HALVES = [{"text": "a\ud83d"}, {"text": "\udc00a"}, {"more": {"\udc00": 1}}]


@tool(effect="non_idempotent_write")
async def say(text: str = "", more: dict[str, int] | None = None) -> str:
    """Say something."""
    return f"Said {text}"


async def told(raw):
    model = ScriptedModel(respond=lambda r: "Done" if r.messages[1:] else ToolCall("1", "say", raw))
    return (await Agent("a", model, tools=[say]).run("Go")).transcript[-2].content[0].text


@pytest.mark.parametrize("arguments", HALVES, ids=["first half", "second half", "in a key"])
async def test_the_model_and_the_program_are_told_the_cause(arguments):
    escaped = json.dumps(arguments)
    for raw in (escaped, json.dumps(arguments, ensure_ascii=False), json.dumps(escaped)):
        assert "lone surrogate" in (text := await told(raw)) and "leave it out" in text
    with pytest.raises(InvalidArguments, match="lone surrogate"):
        await execute(lambda run: say.run(arguments, run=run), grant=[say])


async def test_a_whole_pair_is_a_character_and_broken_json_is_no_surrogate():
    assert await told(r'{"text": "\ud83d\ude00"}') == "Said 😀"
    assert "not a JSON object" in await told(r'{"text": "\u12')

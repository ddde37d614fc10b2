"""The official SDK sends each result twice: as content, and as structured content."""

import sys

import pytest

from runweave import Agent
from runweave.mcp import Client
from runweave.testkit import ScriptedModel

SERVER = """
from typing import Annotated

from mcp import types
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

class Order(BaseModel):
    id: str

def add(name, kind, value):
    def give() -> kind:
        return value
    server.tool(name=name)(give)

server = MCPServer("s")
add("text", str, "a page")
add("number", float, 1.5)
add("flag", bool, True)
add("lines", list[str], ["a", "b"])
add("none", list[str], [])
add("record", Order, Order(id="a"))
add("records", list[Order], [Order(id="a"), Order(id="b")])
add("mapping", dict[str, int], {"a": 1})
found = [types.TextContent(type="text", text="Found.")]
both = types.CallToolResult(content=found, structured_content={"id": "a"})
add("both", Annotated[types.CallToolResult, Order], both)
server.run()
"""
SHOWN = {
    "text": "apage",
    "number": "1.5",
    "flag": "true",
    "lines": "a|b",
    "none": "[]",
    "record": '{"id":"a"}',
    "records": '{"id":"a"}|{"id":"b"}',
    "mapping": '{"a":1}',
    "both": 'Found.|{"id":"a"}',
}


@pytest.mark.slow
@pytest.mark.contract("A110")
async def test_each_result_reaches_the_model_once():
    shown = {}
    async with Client("s", [sys.executable, "-c", SERVER]) as client:
        tools = await client.tools(effect="read_only", risk="low")
        for name in SHOWN:
            model = ScriptedModel().queue_call(f"s__{name}").queue_text("Done.")
            await Agent("a", model, tools=tools).run("Go.")
            [result] = model.requests[-1].messages[-1].content
            shown[name] = "|".join("".join(part.text.split()) for part in result.content)
    assert shown == SHOWN

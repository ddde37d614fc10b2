"""Servers send each result twice: as content, and as structured content."""

import sys

import pytest

from runweave import Agent
from runweave.mcp import Client
from runweave.model import Image, Text
from runweave.testkit import ScriptedModel
from tests.mcp.support import READ, serving
from tests.tool.test_results import PICTURE, Chart, Declined, Paid, returning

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


@pytest.mark.contract("A109", "A110")
@pytest.mark.parametrize(
    ("kind", "value", "parts"),
    [
        (Image, PICTURE, [PICTURE]),
        (
            Chart,
            Chart(title="Sales", picture=PICTURE),
            [Text('{"title":"Sales","picture":"[attachment 1]"}'), PICTURE],
        ),
        (Paid | Declined, Declined(note="x"), [Text('{"note":"x","_type":"Declined"}')]),
    ],
)
async def test_so_do_media_and_tags_from_our_own_server(kind, value, parts):
    model = ScriptedModel().queue_call("test__give").queue_text("Done.")
    async with serving(returning(kind, value)) as (client, _):
        await Agent("a", model, tools=await client.tools(**READ)).run("Go.")
    assert list(model.requests[-1].messages[-1].content[0].content) == parts

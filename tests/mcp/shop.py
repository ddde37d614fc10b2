"""The server that the suite talks to. Run as a file, it serves on stdio."""

import asyncio
import os
from base64 import b64encode
from collections import defaultdict
from typing import Annotated

from pydantic import BaseModel

from runweave.core import Run
from runweave.mcp import Caller, McpError, Resource, Server, prompt, resource
from runweave.model import Image, Message
from runweave.tool import State, ToolBlob, ToolError, ToolLink, ToolOutput, tool

SECRET = "hunter2"
PIXEL = b64encode(b"\x89PNG not really").decode()


class Order(BaseModel):
    id: int
    paid: bool


class Shop:
    """Holds what lets a test follow a handler in another process."""

    def __init__(self):
        self.events = defaultdict(asyncio.Event)
        self.arrived = 0
        self.server = None


@tool(effect="pure")
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    print("a stray line")
    return a + b


@tool(effect="read_only")
async def order(id: int) -> Order:
    """Look up an order."""
    return Order(id=id, paid=True)


@tool(effect="pure")
async def repeat(text: str, times: int) -> str:
    """Repeat a text."""
    return text * times


@tool(effect="read_only")
async def picture() -> ToolOutput:
    """Give several kinds of content."""
    return ToolOutput(
        content=["Look:", ToolBlob("image/png", PIXEL), ToolLink("shop://hours", "hours")]
    )


@tool(effect="read_only")
async def fail(how: str) -> ToolOutput:
    """Fail in one way or another."""
    if how == "described":
        return ToolOutput({"left": 0}, content=["Sold out."], is_error=True)
    if how == "host_only":
        return ToolOutput(SECRET, host_only=True)
    raise ToolError("No such item.") if how == "worded" else KeyError(SECRET)


@tool(effect="destructive")
async def wipe() -> str:
    """Delete everything."""
    return "wiped"


@tool(effect="read_only")
async def meet(number: int, of: int, shop: State[Shop]) -> int:
    """Return once `of` calls are here together."""
    shop.arrived += 1
    everyone = shop.events[f"met-{(shop.arrived - 1) // of}"]
    if shop.arrived % of == 0:
        everyone.set()
    await everyone.wait()
    return number


@tool(effect="read_only")
async def hang(name: str, shop: State[Shop]) -> None:
    """Never return."""
    shop.events[f"{name} began"].set()
    try:
        await asyncio.Event().wait()
    finally:
        shop.events[f"{name} ended"].set()


@tool(effect="read_only")
async def wait_for(event: str, shop: State[Shop]) -> None:
    """Return once an event is set."""
    await shop.events[event].wait()


@tool(effect="read_only")
async def touch(uri: str, shop: State[Shop]) -> None:
    """Announce a change."""
    await shop.server.updated(uri)


@tool(effect="read_only")
async def environment() -> list[str]:
    """Name the environment's variables."""
    return list(os.environ)


@tool(effect="read_only")
async def consult(question: str, caller: State[Caller]) -> str:
    """Ask the client's model."""
    try:
        return (await caller.sample(question, max_tokens=50)).text
    except McpError as error:
        return f"{type(error).__name__}: {error}"


@resource("shop://hours", media_type="text/plain")
def hours():
    """When we are open."""
    return "Nine to five"


@resource("shop://logo", media_type="image/png")
async def logo():
    return b"\x89PNG"


@resource("shop://items/special")
async def special():
    return "exact"


@resource("shop://items/{name}", complete={"name": [f"item-{n}" for n in range(150)]})
async def item(name):
    if name == "broken":
        raise KeyError(SECRET)
    return {"huge": "x" * (4 * 2**20 + 1), "missing": None}.get(name, f"item {name}")


async def shades(value, others):
    return [f"{others.get('colour', 'any')} {value}", ""]


@prompt(complete={"colour": ["red", "green", "Rose"], "shade": shades})
async def paint(colour: Annotated[str, "Which colour"], shade: str = "plain"):
    """Ask for a painting."""
    image = Image(data=PIXEL, media_type="image/png")
    return [Message.user(f"Paint it {shade} {colour}.", image), Message.assistant("Gladly.")]


@prompt
async def lines(count: str, width: str = "1"):
    return ["x" * int(width)] * int(count)


@tool(effect="pure")
async def withheld() -> str:
    """Offered, and not granted."""
    return SECRET


@prompt(complete={"word": [SECRET]})
async def withheld_prompt(word: str = ""):
    return SECRET


TOOLS = [add, order, repeat, picture, fail, wipe, meet, hang, wait_for, touch, environment, consult]
SHELVES = [Resource(f"shop://shelf/{n:02}", lambda: "full", name=f"shelf-{n}") for n in range(51)]
GRANTED = [*TOOLS, hours, logo, special, item, *SHELVES, paint, lines]
WITHHELD = [withheld, withheld_prompt, Resource("shop://items/withheld", lambda: SECRET)]


def shop_run(**options):
    return Run(grant=GRANTED, policies=[Shop()], **options)


def shop_server(run):
    run.policy(Shop).server = Server("shop", GRANTED + WITHHELD, run=run, instructions="Be kind.")
    return run.policy(Shop).server


async def main():
    async with shop_run() as run:
        await shop_server(run).serve_stdio()


if __name__ == "__main__":
    asyncio.run(main())

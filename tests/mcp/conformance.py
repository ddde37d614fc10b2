"""Our side of the official conformance suite: its fixtures, and as a program, its client."""

import asyncio
import sys
from base64 import b64encode

from runweave.core import Run, dump_json
from runweave.mcp import Caller, Client, prompt, resource
from runweave.model import Document, Image, Message
from runweave.tool import State, ToolBlob, ToolError, ToolOutput, tool

PNG = b"\x89PNG\r\n\x1a\n"
IMAGE = ToolBlob("image/png", b64encode(PNG).decode())
EMBEDDED = ToolBlob("text/plain", b64encode(b"Embedded.").decode(), "test://embedded-resource")


def giving(name, *content):
    async def give() -> ToolOutput:
        return ToolOutput(content=content)

    return tool(give, name=name, description="Give fixed content.", effect="pure")


@tool(effect="pure")
async def test_error_handling() -> None:
    """Fail."""
    raise ToolError("This tool always fails.")


@tool(effect="pure")
async def test_tool_with_progress(caller: State[Caller]) -> str:
    """Report progress."""
    for done in (0, 50, 100):
        await caller.progress(done, 100)
        await asyncio.sleep(0.05)  # the suite's client drops notices that arrive with the result
    return "Done."


@tool(effect="read_only")
async def test_sampling(prompt: str, caller: State[Caller]) -> str:
    """Ask the client's model."""
    return f"LLM response: {(await caller.sample(prompt, max_tokens=100)).text}"


@prompt(complete={"arg1": ["test"]})
def test_prompt_with_arguments(arg1: str, arg2: str):
    """Repeat two arguments."""
    return f"The arguments are {arg1} and {arg2}."


@prompt
def test_prompt_with_embedded_resource(resourceUri: str):
    """Embed a resource."""
    return Message.user(Document.from_bytes(b"Hi", "text/plain", name=resourceUri), "Read this.")


@prompt
def test_prompt_with_image():
    """Show an image."""
    return Message.user(Image.from_bytes(PNG, "image/png"), "Look at this.")


def fixed(uri, media_type, function):
    return resource(uri, name=uri, description="A fixture.", media_type=media_type)(function)


FIXTURES = [
    giving("test_simple_text", "Some text."),
    giving("test_image_content", IMAGE),
    giving("test_audio_content", ToolBlob("audio/wav", b64encode(b"RIFF").decode())),
    giving("test_embedded_resource", EMBEDDED),
    giving("test_multiple_content_types", "Some text.", IMAGE, EMBEDDED),
    test_error_handling,
    test_tool_with_progress,
    test_sampling,
    prompt(name="test_simple_prompt", description="Say hello.")(lambda: "Hello."),
    test_prompt_with_arguments,
    test_prompt_with_embedded_resource,
    test_prompt_with_image,
    fixed("test://static-text", "text/plain", lambda: "Some text."),
    fixed("test://static-binary", "image/png", lambda: PNG),
    fixed("test://watched-resource", "text/plain", lambda: "Watched."),
    fixed("test://template/{id}/data", "application/json", lambda id: dump_json({"id": id})),
]


async def main(url):
    async with Client("suite", url) as client:
        offered = "tools" in client.features
        tools = await client.tools(effect="read_only", risk="low") if offered else []
        async with Run(grant=tools) as run:
            for each in tools:
                await each.run({"a": 5, "b": 3} if "add_numbers" in each.name else {}, run=run)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[-1]))

"""Serve a notebook's tools, a resource and a prompt to any MCP client.

python examples/mcp_server.py                       on stdio, with nothing stored
runweave mcp serve examples/mcp_server.py --http    on HTTP, with each call written ahead
"""

import asyncio

from runweave import Budget, Run, tool
from runweave.mcp import Server, prompt, resource

notes = {"groceries": "Milk and bread."}


@tool(effect="read_only")
async def search(word: str) -> list[str]:
    """Give the titles of the notes that hold a word."""
    return [title for title, text in notes.items() if word.lower() in text.lower()]


@tool(effect="idempotent_write")
async def save(title: str, text: str) -> str:
    """Save a note, replacing any with that title."""
    notes[title] = text
    return f"Saved {title}."


@resource("notes://{title}", media_type="text/plain")
async def note(title: str) -> str | None:
    """One note."""
    return notes.get(title)


@prompt
async def tidy(title: str) -> str:
    """Ask for a note to be rewritten."""
    return f"Read notes://{title}, make it clearer, and save it."


async def serve() -> None:
    async with Run(grant=[search, save, note, tidy], budget=Budget(tool_calls=1_000)) as run:
        await Server("notes", [search, save, note, tidy], run=run).serve_stdio()


if __name__ == "__main__":
    asyncio.run(serve())

"""Give an agent the tools of an MCP server, here the one in mcp_server.py.

The model is scripted, so this needs no key. For a real one, see `runweave.providers.connect`.
"""

import asyncio
import sys
from pathlib import Path

from runweave import Agent
from runweave.mcp import Client
from runweave.testkit import ScriptedModel

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


async def main() -> None:
    model = ScriptedModel()
    model.queue_call("notes__save", {"title": "plans", "text": "Call the plumber."})
    model.queue_text("I have made a note of it.")

    async with Client("notes", SERVER) as notes:
        # The host says what each tool does. The server's own hints are never trusted.
        tools = await notes.tools("search", effect="read_only", risk="low")
        tools += await notes.tools("save", effect="idempotent_write", risk="medium")
        outcome = await Agent("secretary", model, tools=tools).run("Remind me of the plumber.")

        print(outcome.output)
        print((await notes.read("notes://plans"))[0].data)


if __name__ == "__main__":
    asyncio.run(main())

"""The chaos test's program: an agent that posts four letters, one in each turn."""

import asyncio
import os

import httpx

from runweave import Agent, Run, needs, tool
from runweave.effect import OutcomeUnknown
from runweave.model import ToolCall
from runweave.testkit import ScriptedModel

LETTERS = 4
http = httpx.AsyncClient(trust_env=False, timeout=None, limits=httpx.Limits(max_connections=None))


@tool(effect="non_idempotent_write")
async def post(url: str) -> None:
    """Post a letter."""
    try:
        await http.post(url, headers={"Worker": str(os.getpid())})
    except httpx.HTTPError as error:
        raise OutcomeUnknown("The receiver did not reply.") from error


@needs(post)
async def main(run: Run, to: str) -> str:
    async def respond(request):
        await asyncio.sleep(0.1)  # so that faults find runs in a model call too
        sent = sum(message.role == "tool" for message in request.messages)
        if sent == LETTERS:
            return "Sent."
        return ToolCall.of(f"c{sent}", "post", {"url": f"{to}/{run.execution.id}/{sent}"})

    agent = Agent("courier", ScriptedModel(respond=respond), tools=[post])
    return (await agent.run("Send the letters.", run=run)).output

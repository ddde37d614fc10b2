from dataclasses import replace

import pytest

from runweave import Agent, MemoryStore, execute, tool
from runweave.core import Usage, get_account
from runweave.model import TokenUsage, ToolCall
from runweave.testkit import ManualClock, ScriptedModel
from tests.privacy.conftest import cli, location, plain, url

__all__ = ["cli", "location", "plain", "url"]

CALL = 50
"""The tokens of each model call, which is more than the estimate of any prompt here."""


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def store(clock):
    return MemoryStore(clock=clock)


@tool(effect="read_only")
async def look() -> None:
    """Look."""


def chatter(calls, turns=1, *, during=None, output=None, **model):
    """An agent whose model keeps to its output limit, and adds each call's tokens to `calls`."""

    async def respond(request):
        tokens = min(CALL, request.max_output_tokens or CALL)
        calls.append(tokens)
        if during is not None:
            await during()
        turn = sum(message.role == "assistant" for message in request.messages) + 1
        said = "Done." if turn == turns else ToolCall.of(f"c{turn}", "look", {})
        return [said, TokenUsage(input_tokens=0, output_tokens=tokens)]

    scripted = ScriptedModel(respond=respond, **model)
    if output is not None:
        scripted.info = replace(scripted.info, limits=lambda request: output)
    return Agent("chat", scripted, tools=[look] if turns > 1 else [], max_turns=turns)


def spend(store, tokens, model=None, **options):
    async def work(run):
        await run.meter.cover(Usage(tokens=tokens))
        run.meter.record(Usage(tokens=tokens), model=model)

    return execute(work, store=store, clock=store.clock, **options)


async def spent(store, name="acme"):
    account = await get_account(store, name)
    assert account.reserved == Usage()
    return account.spent.tokens

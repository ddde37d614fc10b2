"""The routes of AG-UI, the AI SDK and A2A. A protocol's package is imported at its first use."""

import asyncio
from importlib import import_module
from typing import Any, Literal

from pydantic import ConfigDict, Field
from starlette.requests import Request
from starlette.responses import Response

from runweave.core import JsonObject

from .._access.access import Access, Directory
from .._http.limits import Limits
from .._http.route import Shape, route
from .._problems import Problem
from .._protocols import ai_sdk

_CARD = "/.well-known/agent-card.json"
_imported: set[str] = set()


class AgUiRun(Shape):
    """AG-UI's `RunAgentInput`. The thread is the conversation."""

    model_config = ConfigDict(extra="allow")
    threadId: str
    runId: str
    messages: list[dict[str, Any]]


class JsonRpcResponse(Shape):
    jsonrpc: Literal["2.0"]
    result: Any = Field(None)
    error: Any = Field(None)


async def _require(extra: str, module: str) -> None:
    """Import a protocol in a thread, since that can take a second."""
    if module not in _imported:
        try:
            await asyncio.to_thread(import_module, f"runweave.serve._protocols.{module}")
        except ModuleNotFoundError as error:
            detail = f"This protocol is not installed. Install runweave[{extra}] on the server."
            raise Problem(501, "not_installed", detail) from error
        _imported.add(module)


@route("POST", "/ag-ui/{agent}", is_stream=True, waits=True)
async def run_ag_ui(access: Access, agent: str, body: AgUiRun) -> Response:
    """Run an agent for an AG-UI client. Only the last user message and `resume` are taken."""
    chat = access.chat(agent, body.threadId)
    await _require("ag-ui", "ag_ui")
    from .._protocols import ag_ui

    return await ag_ui.respond(chat, body.model_dump())


@route("POST", "/ai-sdk/{agent}", is_stream=True, waits=True)
async def run_ai_sdk(access: Access, agent: str, body: ai_sdk.ChatRequest) -> Response:
    """Answer the AI SDK's `useChat`. Only the last user message and approvals are taken."""
    return await ai_sdk.respond(access.chat(agent, body.id), body)


@route("GET", "/ai-sdk/{agent}/{id:path}/stream", is_stream=True, waits=True, may_be_empty=True)
async def resume_ai_sdk(access: Access, agent: str, id: str) -> Response:
    """Give the reply that is under way from its start, or 204 if there is none."""
    return await ai_sdk.resume(access.chat(agent, id))


@route("GET", f"/a2a/{{agent}}{_CARD}", is_public=True)
async def get_agent_card(request: Request, directory: Directory, agent: str) -> JsonObject:
    """Give an agent's A2A card."""
    directory.require_agent(agent)
    await _require("a2a", "a2a_server")
    from .._protocols import a2a_server

    return a2a_server.card(agent, str(request.url.replace(query="")).removesuffix(_CARD))


@route("POST", "/a2a/{agent}", returns=JsonRpcResponse, is_stream=True, waits=True)
async def call_a2a(
    access: Access, request: Request, directory: Directory, limits: Limits, agent: str
) -> Response:
    """Call a method of A2A 1.0 by JSON-RPC. A context is a conversation."""
    directory.require_agent(agent)
    await _require("a2a", "a2a_server")
    from .._protocols import a2a_server

    return await a2a_server.respond(access, agent, request, limits)


ROUTES = (run_ag_ui, run_ai_sdk, resume_ai_sdk, get_agent_card, call_a2a)

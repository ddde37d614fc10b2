"""Every route, and those that describe the server."""

from starlette.requests import Request

from runweave.core import JsonObject

from .._access.access import Directory
from .._http.openapi import openapi
from .._http.route import Route, Shape, route
from . import conversations, inbox, protocols, runs


class Programs(Shape):
    agents: list[str]
    """Those that can converse."""
    programs: list[str]
    """All that can be run, the agents included."""


@route("GET", "/health", is_public=True)
async def get_health() -> JsonObject:
    """Say that the service is open."""
    return {"status": "ok"}


@route("GET", "/openapi.json", is_public=True)
async def get_openapi(request: Request, directory: Directory) -> JsonObject:
    """Give this document."""
    return openapi(ROUTES, directory, request.scope.get("root_path", ""))


@route("GET", "/v1/programs", returns=Programs)
async def list_programs(directory: Directory) -> JsonObject:
    """List the names of what is served."""
    return {"agents": directory.agents, "programs": directory.programs}


ROUTES: tuple[Route, ...] = (
    get_health,
    get_openapi,
    list_programs,
    *conversations.ROUTES,
    *inbox.ROUTES,
    *runs.ROUTES,
    *protocols.ROUTES,
)

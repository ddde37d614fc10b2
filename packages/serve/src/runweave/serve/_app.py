"""`App`: the ASGI application, and the one path by which a request reaches a route."""

import inspect
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, nullcontext
from typing import Any

from starlette import routing
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from runweave.core import InvalidInput
from runweave.core.extend import bearer_token, token_lookup
from runweave.effect.extend import outside_any_run
from runweave.service import Service

from ._access.access import Access, Directory
from ._access.caller import Caller
from ._http.limits import Limits, OpenStreams
from ._http.messages import (
    json_response,
    problem_response,
    read_json,
    refuse_forms,
    validate,
    with_body_limit,
)
from ._http.route import Route
from ._http.server import run_server
from ._problems import LOG, Problem
from ._routes.table import ROUTES

Authenticate = Callable[[Request], Awaitable[Caller | None] | Caller | None]
"""Says who made a request, or gives None to refuse it. A plain `def` runs in a thread."""

_NOT_OPEN = (
    "The service is not open. A mounted app gets no lifespan of its own, so pass it on, as in "
    "`FastAPI(lifespan=agents.lifespan)`, or enter `async with service:` in yours."
)


class App(Starlette):
    """Serves a service's agents and programs. Call `serve`, use any ASGI server, or mount it.

    `authenticate` is asked about every request but those for the health check, the OpenAPI
    document and A2A's cards. The app keeps nothing of its own, so any number may share a store.
    """

    def __init__(
        self, service: Service, *, authenticate: Authenticate, limits: Limits | None = None
    ) -> None:
        if not isinstance(service, Service):
            raise InvalidInput("An app serves a service, as in `App(Service(store, [agent]), …)`.")
        if not callable(authenticate):
            raise InvalidInput("`authenticate` is a function from a request to a `Caller` or None.")
        self._service = service
        gateway = _Gateway(service, authenticate, limits or Limits())
        by_path: dict[str, dict[str, Route]] = {}
        for route in ROUTES:
            by_path.setdefault(route.path, {})[route.method] = route
        super().__init__(
            routes=[
                routing.Route(path, _Endpoint(gateway, routes), methods=list(routes))
                for path, routes in by_path.items()
            ],
            exception_handlers={HTTPException: _routing_problem},
            lifespan=self.lifespan,
        )

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Keep the service open, if it is not already. Give this to the app that mounts it."""
        async with nullcontext() if self._service.is_open else self._service:
            yield

    async def serve(self, port: int | socket.socket = 8000) -> None:
        """Serve this machine only, or a socket that listens already, until Ctrl-C or SIGTERM.

        It prints its address once the service is open. Port 0 is any that is free.
        """
        listener = socket.create_server(("127.0.0.1", port)) if isinstance(port, int) else port
        with listener:
            async with self.lifespan():
                print("http://{}:{}".format(*listener.getsockname()), flush=True)
                await run_server(self, listener)


def bearer_tokens(callers: Mapping[str, Caller]) -> Authenticate:
    """Make an `authenticate` that knows each caller by `Authorization: Bearer TOKEN`."""
    if not all(t and t.isascii() and t.isprintable() and " " not in t for t in callers):
        raise InvalidInput("A bearer token is ASCII text with no spaces, and is not empty.")
    caller_of = token_lookup(callers)

    async def authenticate(request: Request) -> Caller | None:
        return caller_of(bearer_token(request.headers.get("authorization", "")))

    return authenticate


class _Gateway:
    """Authenticates a request, applies the limits, and gives its route what that asks for."""

    def __init__(self, service: Service, authenticate: Authenticate, limits: Limits) -> None:
        self._service, self._authenticate, self._limits = service, authenticate, limits
        self._streams = OpenStreams(limits)

    async def respond(self, route: Route, request: Request, held: ExitStack) -> Response:
        """`held` is closed once the response has been sent."""
        if not self._service.is_open:
            LOG.error(_NOT_OPEN)
            raise Problem(503, "not_open", _NOT_OPEN)
        request = with_body_limit(request, self._limits.body_bytes)
        given: dict[str, Any] = {"request": request, "limits": self._limits, **request.path_params}
        if not route.is_public:
            caller = await self._caller(request)
            refuse_forms(request)
            given["access"] = Access(self._service, caller, request.query_params.get("account"))
            if route.waits:
                held.enter_context(self._streams.counting(caller))
        if "directory" in (asked := route.parameters):
            given["directory"] = Directory(self._service)
        if "query" in asked:
            given["query"] = validate(asked["query"], dict(request.query_params), "query")
        if "body" in asked:
            given["body"] = validate(asked["body"], await read_json(request))
        result = await route.handler(**{name: given[name] for name in asked})
        return result if isinstance(result, Response) else json_response(result, route.status)

    async def _caller(self, request: Request) -> Caller:
        authenticate = self._authenticate
        try:
            if inspect.iscoroutinefunction(authenticate):
                found = await authenticate(request)
            else:
                found = await run_in_threadpool(authenticate, request)
                found = await found if inspect.isawaitable(found) else found
        except HTTPException:
            raise
        except Exception as error:  # whatever its type, it is no fault of the request's
            raise RuntimeError("`authenticate` raised an error.") from error
        if found is None:
            detail = "You are not signed in. Sign in, or send `Authorization: Bearer TOKEN`."
            raise Problem(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})
        if not isinstance(found, Caller):
            raise TypeError(f"`authenticate` gives a Caller or None, not {type(found).__name__}.")
        return found


class _Endpoint:
    """The routes of one path, as an ASGI app."""

    def __init__(self, gateway: _Gateway, routes: Mapping[str, Route]) -> None:
        self._gateway, self._routes = gateway, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes["GET" if scope["method"] == "HEAD" else scope["method"]]
        with outside_any_run(), ExitStack() as held:  # even if a durable program is the server
            try:
                response = await self._gateway.respond(route, Request(scope, receive), held)
            except ClientDisconnect:
                return
            except Exception as error:
                response = problem_response(error)
            await response(scope, receive, send)


async def _routing_problem(request: Request, error: Exception) -> Response:
    return problem_response(error)

"""Serving over Streamable HTTP: authentication, host checks and the listening socket."""

import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypedDict
from weakref import WeakValueDictionary

import anyio
import uvicorn
from anyio.abc import TaskGroup
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcp.server import Server as SdkServer
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from runweave.core import InvalidInput
from runweave.core.extend import bearer_token, token_lookup, unwrap_lone_error

from .._protocol.errors import McpTransportError
from .sessions import SESSION, Session, SessionEvents

Verifier = Callable[[str], Awaitable[str | None]]
PATH = "/mcp"
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")

logger = logging.getLogger("runweave.mcp")


class HttpOptions(TypedDict, total=False):
    """Who may use an HTTP endpoint, and how it answers."""

    tokens: Iterable[str] | Verifier | None
    """The bearer tokens to accept, or an async function from a token to its owner or None."""
    hosts: Iterable[str]
    """`Host` values to accept beside loopback's. One without a port matches any port."""
    origins: Iterable[str]
    """`Origin` values to accept, as in `https://app.example`. By default no web page may call."""
    json_response: bool
    """Answer in plain JSON and not in SSE, at the cost of progress and sampling."""


@asynccontextmanager
async def open_endpoint(sdk: SdkServer[Any], options: HttpOptions) -> AsyncIterator[ASGIApp]:
    if unknown := options.keys() - HttpOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
    if any(isinstance(value, str) for value in options.values()):
        raise InvalidInput("`tokens`, `hosts` and `origins` each take a list, not one string.")
    hosts = [*_LOOPBACK, *options.get("hosts", ())]
    settings = TransportSecuritySettings(
        allowed_hosts=[form for host in hosts for form in (host, f"{host}:*")],
        allowed_origins=list(options.get("origins", ())),
    )
    manager = StreamableHTTPSessionManager(
        sdk,
        event_store=SessionEvents(),
        json_response=options.get("json_response", False),
        json_cancel_on_disconnect=True,
        security_settings=settings,
    )
    tokens = options.get("tokens")
    verify = tokens if tokens is None or callable(tokens) else _static(tokens)
    with unwrap_lone_error():
        async with manager.run(), anyio.create_task_group() as tasks:
            endpoint = _Endpoint(manager, TransportSecurityMiddleware(settings), verify, tasks)
            try:
                yield endpoint
            finally:
                endpoint.close()
                tasks.cancel_scope.cancel()


def _static(tokens: Iterable[str]) -> Verifier:
    tokens = list(tokens)
    if not tokens or not all(token and token == token.strip() for token in tokens):
        raise InvalidInput("Give at least one token, and none that is blank or has outer spaces.")
    owner_of = token_lookup({token: f"token-{tokens.index(token) + 1}" for token in tokens})

    async def verify(token: str) -> str | None:
        return owner_of(token)

    return verify


class _Endpoint:
    def __init__(
        self,
        manager: StreamableHTTPSessionManager,
        security: TransportSecurityMiddleware,
        verify: Verifier | None,
        tasks: TaskGroup,
    ) -> None:
        self._manager, self._security, self._verify, self._tasks = manager, security, verify, tasks
        self._sessions: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._requests: set[anyio.CancelScope] = set()
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for session in self._sessions.values():
            session.close()
        for request in self._requests:
            request.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope)
        if refusal := await self._security.validate_request(request) or await self._admit(request):
            await refusal(scope, receive, send)
            return
        session = self._sessions.get(request.headers.get("mcp-session-id", ""))
        token = SESSION.set(session or Session(self._tasks))
        try:
            await self._handle(scope, receive, send, SESSION.get())
        finally:
            SESSION.reset(token)

    async def _handle(self, scope: Scope, receive: Receive, send: Send, session: Session) -> None:
        started = ended = False

        async def watch(message: Message) -> None:
            nonlocal started, ended
            if message["type"] == "http.response.start":
                started = True
                if id := dict(message.get("headers", ())).get(b"mcp-session-id"):
                    self._sessions.setdefault(id.decode(), session)
                if scope["method"] == "DELETE" and message["status"] == 200:
                    session.close()
            else:
                ended = not message.get("more_body", False)
            await send(message)

        with anyio.CancelScope() as request:
            self._requests.add(request)
            try:
                if not self._closed:
                    await self._manager.handle_request(scope, receive, watch)
                    return
            finally:
                self._requests.discard(request)
        if not started:
            await PlainTextResponse("The server is stopping", 503)(scope, receive, send)
        elif not ended:
            await send({"type": "http.response.body"})

    async def _admit(self, request: Request) -> Response | None:
        if self._verify is None:
            return None
        token = bearer_token(request.headers.get("authorization", ""))
        try:
            owner = await self._verify(token) if token else None
        except Exception as error:
            logger.error("The token check raised %s.", type(error).__name__)
            return PlainTextResponse("The token could not be checked", 503)
        if not owner:
            return PlainTextResponse("Unauthorized", 401, {"WWW-Authenticate": "Bearer"})
        access = AccessToken(token="", client_id=owner, scopes=[])
        request.scope["user"] = AuthenticatedUser(access)  # the SDK ties a session to it
        return None


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the host program handles signals


@asynccontextmanager
async def listen(
    sdk: SdkServer[Any], host: str, port: int, options: HttpOptions
) -> AsyncIterator[str]:
    """Serve for as long as the block, and give the URL."""
    named = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
    named = f"[{named}]" if ":" in named else named
    if not isinstance(hosts := options.get("hosts", ()), str):
        options["hosts"] = [named, *hosts]

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        found = scope["path"].rstrip("/") == PATH
        await (app if found else PlainTextResponse("Not Found", 404))(scope, receive, send)

    config = uvicorn.Config(
        route, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=2
    )
    server = _Uvicorn(config)
    with _bind(host, port) as bound, unwrap_lone_error():
        async with anyio.create_task_group() as tasks, open_endpoint(sdk, options) as app:
            tasks.start_soon(_serve, server, bound)
            try:
                yield f"http://{named}:{bound.getsockname()[1]}{PATH}"
            finally:
                server.should_exit = True


async def _serve(server: uvicorn.Server, bound: socket.socket) -> None:
    with anyio.CancelScope(shield=True):  # it ends by `should_exit`, within its own time limit
        await server.serve([bound])


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (")[0].rstrip(".")
        raise McpTransportError(
            f"Cannot listen on {host} port {port}: {reason}. Choose another address or port."
        ) from None
    # asyncio does this only for sockets that name their protocol, and each reply would wait 40 ms.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound

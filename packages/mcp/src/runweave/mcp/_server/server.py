"""The server. It lists and serves only what its run is granted, and hides the rest."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeAlias, TypeVar, Unpack
from urllib.parse import unquote
from weakref import WeakSet

import anyio
from starlette.types import ASGIApp

from mcp import MCPError, types
from mcp.server import Server as SdkServer
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated
from mcp.shared.message import SessionMessage
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from runweave.agent import Route
from runweave.core import InvalidInput, Run
from runweave.core.extend import error_kind, unwrap_lone_error
from runweave.tool import Tool

from .._protocol.content import InvalidContent
from .calls import Callee, Caller, Context, describe_callee, report, serve_call
from .digits import arguments_of
from .http import HttpOptions, listen, open_endpoint
from .offers import (
    Prompt,
    Resource,
    argument_problem,
    describe,
    is_template,
    match,
    read,
    render,
    suggest,
)
from .sessions import MAX_SUBSCRIPTIONS, SESSION, Pager, Session
from .stdio import open_server_stdio

T = TypeVar("T")
Offer: TypeAlias = Tool[Any] | Route | Resource | Prompt

_NO_SUCH_RESOURCE = -32002
_MAX_AT_ONCE = 1024


class Server:
    """Offers tools, routes to agents, resources and prompts, as far as `run` is granted them.

    All requests share the run's budget, deadline, policies and journal, so keep it open while
    serving. With a store, each call is written ahead as an execution of its own, `mcp-...`.
    Serve with `serve_stdio`, `serve_http` or `asgi`, or hand the server to a `Client`.
    """

    def __init__(
        self,
        name: str,
        offers: Iterable[Offer],
        *,
        run: Run,
        version: str | None = None,
        instructions: str | None = None,
        page_size: int = 50,
    ) -> None:
        if not name.strip() or page_size < 1:
            raise InvalidInput("A server needs a name, and a page size of at least 1.")
        self.name = name
        self._handlers = handlers = _Handlers(run, offers, page_size)
        self._sdk: SdkServer[Any] = SdkServer(
            name,
            version=version or own_version(),
            instructions=instructions,
            get_tool_input_schema=handlers.input_schema,
            **handlers.offered(),
        )

    def __repr__(self) -> str:
        return f"<Server {self.name}>"

    async def serve_stdio(self) -> None:
        """Serve on standard input and output until the input ends. Prints go to standard error."""
        await self._serve(open_server_stdio())

    def serve_http(
        self, host: str = "127.0.0.1", port: int = 0, **options: Unpack[HttpOptions]
    ) -> AbstractAsyncContextManager[str]:
        """Serve Streamable HTTP for the length of an `async with`, which gives the URL.

        Port 0 takes a free one. Beyond loopback, give `tokens` and `hosts`, and put TLS in front.
        """
        return listen(self._sdk, host, port, options)

    def asgi(self, **options: Unpack[HttpOptions]) -> AbstractAsyncContextManager[ASGIApp]:
        """Return the same endpoint as an ASGI app, which works at any path inside `async with`."""
        return open_endpoint(self._sdk, options)

    async def updated(self, uri: str) -> None:
        """Tell a resource's subscribers that it has changed, waiting for none of them."""
        for session in self._handlers.subscribers:
            session.notify(uri)
        await self._handlers.bus.publish(ResourceUpdated(uri))

    async def _serve(self, transport: AbstractAsyncContextManager[Any]) -> None:
        with unwrap_lone_error():
            async with anyio.create_task_group() as tasks:
                token = SESSION.set(session := Session(tasks))  # before the transport's tasks start
                try:
                    async with transport as (incoming, outgoing):
                        options = self._sdk.create_initialization_options()
                        await self._sdk.run(incoming, outgoing, options)
                finally:
                    SESSION.reset(token)
                    session.close()
                    tasks.cancel_scope.cancel()


@asynccontextmanager
async def open_memory(server: Server) -> AsyncIterator[Any]:
    """Connect within this process, by the same messages as on stdio."""
    requests, heard = anyio.create_memory_object_stream[SessionMessage](16)
    replies, incoming = anyio.create_memory_object_stream[SessionMessage](16)
    with requests, heard, replies, incoming:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server._serve, nullcontext((heard, replies)))
            yield incoming, requests
            tasks.cancel_scope.cancel()


def own_version() -> str:
    for distribution in ("runweave-mcp", "runweave-bundle"):
        with suppress(PackageNotFoundError):
            return version(distribution)
    return "0"


class _Handlers:
    def __init__(self, run: Run, offers: Iterable[Offer], page_size: int) -> None:
        offers = list(offers)
        if unknown := [o for o in offers if not isinstance(o, Tool | Route | Resource | Prompt)]:
            raise InvalidInput(
                "A server offers tools, routes, resources and prompts, not a "
                f"{type(unknown[0]).__name__}. Use @tool, @resource or @prompt, or for an agent, "
                "Route(agent, description=..., grant=[agent])."
            )
        self._run, self._page_size, self._pager, self._busy = run, page_size, Pager(), 0
        self._callees = _index([(o.name, o) for o in offers if isinstance(o, Tool | Route)])
        self._resources = _index([(o.uri, o) for o in offers if isinstance(o, Resource)])
        self._prompts = _index([(o.name, o) for o in offers if isinstance(o, Prompt)])
        call = run.child("call", policies=[Caller.__new__(Caller)])
        for callee in filter(self._granted, self._callees.values()):
            if isinstance(callee, Tool):
                callee.check_state(call)  # unbound state fails now, and not in each call
        self.subscribers: WeakSet[Session] = WeakSet()
        self.bus = InMemorySubscriptionBus()
        self._listen = ListenHandler(self.bus)

    def offered(self) -> dict[str, Any]:
        """Return the SDK's handlers, from which it works out what to advertise."""
        names = ["list_tools", "call_tool"] if self._callees else []
        names += ["list_prompts", "get_prompt"] if self._prompts else []
        if self._resources:
            names += ["list_resources", "list_resource_templates", "read_resource"]
            names += ["subscribe_resource", "unsubscribe_resource", "subscriptions_listen"]
        if any(o._completers for o in (*self._resources.values(), *self._prompts.values())):
            names.append("completion")
        return {f"on_{name}": self._guarded(getattr(self, name)) for name in names}

    def _guarded(self, handler: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
        async def guarded(context: Context, params: Any) -> T:
            weight = context.method != "subscriptions/listen"  # which has a limit of its own
            if self._busy >= _MAX_AT_ONCE:
                raise MCPError(types.INTERNAL_ERROR, "Too many requests at once. Try again later.")
            self._busy += weight
            try:
                return await handler(context, params)
            except MCPError:
                raise
            except Exception as error:  # the SDK would put its text in a span and in the log
                report(context.method, error, traceback=False)
                raise MCPError(types.INTERNAL_ERROR, "Internal server error") from None
            finally:
                self._busy -= weight

        return guarded

    def _granted(self, offer: Offer) -> bool:
        return all(capability in self._run.grant for capability in offer.capabilities)

    def _page(self, context: Context, offers: Iterable[Offer], params: Any) -> Any:
        pager = self._pager if _stateless(context) else SESSION.get().pager
        granted = list(filter(self._granted, offers))
        return pager.page(context.method, granted, params and params.cursor, self._page_size)

    def input_schema(self, name: str) -> Mapping[str, Any] | None:
        callee = self._callees.get(name)
        return callee.input_schema if callee and self._granted(callee) else None

    async def list_tools(self, context: Context, params: Any) -> types.ListToolsResult:
        page, cursor = self._page(context, self._callees.values(), params)
        return types.ListToolsResult(tools=list(map(describe_callee, page)), next_cursor=cursor)

    async def list_resources(self, context: Context, params: Any) -> types.ListResourcesResult:
        exact = (offer for offer in self._resources.values() if not is_template(offer))
        page, cursor = self._page(context, exact, params)
        return types.ListResourcesResult(resources=_described(page), next_cursor=cursor)

    async def list_resource_templates(
        self, context: Context, params: Any
    ) -> types.ListResourceTemplatesResult:
        templates = (offer for offer in self._resources.values() if is_template(offer))
        page, cursor = self._page(context, templates, params)
        return types.ListResourceTemplatesResult(
            resource_templates=_described(page), next_cursor=cursor
        )

    async def list_prompts(self, context: Context, params: Any) -> types.ListPromptsResult:
        page, cursor = self._page(context, self._prompts.values(), params)
        return types.ListPromptsResult(prompts=_described(page), next_cursor=cursor)

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        callee: Callee | None = self._callees.get(params.name)
        if callee is None or not self._granted(callee):
            raise MCPError(types.INVALID_PARAMS, "Unknown tool")
        arguments = await arguments_of(params, context.request)
        return await serve_call(self._run, callee, arguments, context)

    async def read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        offer, arguments = self._resolve(context, params.uri)
        async with self._child(offer, "Reading", traceback=True):
            found = await read(offer, params.uri, arguments)
        if found is None:
            raise _no_such_resource(context)
        return found

    async def get_prompt(
        self, context: Context, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        offer = self._prompts.get(params.name)
        if offer is None or not self._granted(offer):
            raise MCPError(types.INVALID_PARAMS, "Unknown prompt")
        if problem := argument_problem(offer, params.arguments or {}):
            raise MCPError(types.INVALID_PARAMS, problem)
        async with self._child(offer, "Rendering", traceback=True):
            return await render(offer, params.arguments or {})

    async def completion(
        self, context: Context, params: types.CompleteRequestParams
    ) -> types.CompleteResult:
        ref, argument = params.ref, params.argument
        offer = (
            self._prompts.get(ref.name)
            if ref.type == "ref/prompt"
            else self._resources.get(ref.uri)
        )
        if offer is None or not self._granted(offer):
            raise MCPError(types.INVALID_PARAMS, "Unknown prompt or template")
        others = (params.context.arguments if params.context else None) or {}
        if {argument.name, *others} - offer._names:
            raise MCPError(types.INVALID_PARAMS, "Unknown argument")
        async with self._child(offer, "Completing", traceback=False):
            return await suggest(offer, argument.name, argument.value, others)

    async def subscribe_resource(
        self, context: Context, params: types.SubscribeRequestParams
    ) -> types.EmptyResult:
        session = SESSION.get()
        self._admit(context, {*session.uris, params.uri}, [params.uri])
        session.uris.add(params.uri)
        session.peer = context.session
        self.subscribers.add(session)
        return types.EmptyResult()

    async def unsubscribe_resource(
        self, context: Context, params: types.UnsubscribeRequestParams
    ) -> types.EmptyResult:
        SESSION.get().unsubscribe(params.uri)
        return types.EmptyResult()

    async def subscriptions_listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        uris = params.notifications.resource_subscriptions or []
        self._admit(context, set(uris), uris)
        return await self._listen(context, params)

    def _admit(self, context: Context, held: set[str], new: Sequence[str]) -> None:
        if len(held) > MAX_SUBSCRIPTIONS:
            raise MCPError(types.INVALID_PARAMS, f"At most {MAX_SUBSCRIPTIONS} subscriptions")
        for uri in set(new):
            self._resolve(context, uri)

    def _resolve(self, context: Context, uri: str) -> tuple[Resource, Mapping[str, Any]]:
        # A broad template must not serve a URI that is not granted, even if it is percent-encoded.
        found, decoded = self._first(uri), self._first(unquote(uri))
        if found and self._granted(found[0]) and (not decoded or self._granted(decoded[0])):
            return found
        raise _no_such_resource(context)

    def _first(self, uri: str) -> tuple[Resource, Mapping[str, Any]] | None:
        exact = self._resources.get(uri)
        for offer in [exact] if exact and not is_template(exact) else self._resources.values():
            if (arguments := match(offer, uri)) is not None:
                return offer, arguments
        return None

    @asynccontextmanager
    async def _child(
        self, offer: Resource | Prompt, verb: str, *, traceback: bool
    ) -> AsyncIterator[None]:
        try:
            async with self._run.child(offer.capability.kind, grant=[offer], quiet=True):
                yield
        except InvalidContent as invalid:
            raise MCPError(types.INTERNAL_ERROR, f"{verb} failed: the result {invalid}.") from None
        except Exception as error:
            report(offer.name, error, traceback=traceback)
            raise MCPError(types.INTERNAL_ERROR, f"{verb} failed ({error_kind(error)}).") from None


def _index(pairs: list[tuple[str, T]]) -> dict[str, T]:
    index: dict[str, T] = {}
    for name, offer in sorted(pairs, key=lambda pair: pair[0]):
        if index.setdefault(name, offer) is not offer:
            raise InvalidInput(f"The server would offer two things as {name!r}. Rename one.")
    return index


def _described(offers: list[Resource | Prompt]) -> list[Any]:
    return [describe(offer) for offer in offers]


def _stateless(context: Context) -> bool:
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


def _no_such_resource(context: Context) -> MCPError:
    code = types.INVALID_PARAMS if _stateless(context) else _NO_SUCH_RESOURCE
    return MCPError(code, "Unknown resource")

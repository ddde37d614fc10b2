"""A client's subscriptions: requests in a session, or a `subscriptions/listen` stream without."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

import anyio

from mcp import types
from mcp.client import subscriptions
from mcp.shared.subscriptions import ServerEvent, event_from_wire
from runweave.core import RunweaveError

from ._connection import Connection
from ._errors import McpTransportError, Unsupported

_Kind = Literal["resource", "tools", "resources", "prompts"]
_LISTS: dict[type, _Kind] = {
    subscriptions.ToolsListChanged: "tools",
    subscriptions.ResourcesListChanged: "resources",
    subscriptions.PromptsListChanged: "prompts",
}


@dataclass(frozen=True, slots=True)
class Notice:
    """A server's notice that the resource at `uri`, or one of its lists, is no longer the same."""

    kind: _Kind
    uri: str | None = None


def _wanted(event: ServerEvent | None, uris: tuple[str, ...], lists: bool) -> Notice | None:
    if isinstance(event, subscriptions.ResourceUpdated):
        return Notice("resource", event.uri) if event.uri in uris else None
    return Notice(_LISTS[type(event)]) if event and lists else None


class Feed:
    """What one subscriber in a session has yet to take: at most one notice for each URI or list."""

    def __init__(self, uris: tuple[str, ...], lists: bool) -> None:
        self.uris, self._lists = uris, lists
        self._pending: dict[Notice, None] = {}
        self._error: RunweaveError | None = None
        self._wake = asyncio.Event()

    def offer(self, message: types.ServerNotification | Exception) -> None:
        if not isinstance(message, Exception):
            event = event_from_wire(message.method, {"uri": getattr(message.params, "uri", None)})
            if notice := _wanted(event, self.uris, self._lists):
                self._pending[notice] = None
                self._wake.set()

    def end(self, error: RunweaveError) -> None:
        self._error = self._error or error
        self._wake.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Notice:
        while not self._pending:
            if self._error is not None:
                raise copy(self._error)
            self._wake.clear()
            await self._wake.wait()
        del self._pending[notice := next(iter(self._pending))]
        return notice


async def subscribe_in_session(
    connection: Connection, stack: AsyncExitStack, uris: tuple[str, ...], lists: bool
) -> AsyncIterator[Notice]:
    feed, session = Feed(uris, lists), connection.sdk.session

    async def leave() -> None:
        connection.feeds.discard(feed)
        feed.end(McpTransportError("The subscription has ended. Read it inside its `async with`."))
        with anyio.move_on_after(2, shield=True), suppress(Exception):
            for uri in uris:
                wanted = any(uri in other.uris for other in connection.feeds)
                if connection.failure is None and not wanted:
                    params = types.UnsubscribeRequestParams(uri=uri)
                    request = types.UnsubscribeRequest(params=params)
                    await session.send_request(request, types.EmptyResult)

    connection.feeds.add(feed)
    stack.push_async_callback(leave)
    for uri in uris:
        request = types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri))
        await session.send_request(request, types.EmptyResult)
    return feed


async def subscribe_stateless(
    connection: Connection, stack: AsyncExitStack, uris: tuple[str, ...], lists: bool
) -> AsyncIterator[Notice]:
    listening = connection.sdk.listen(
        tools_list_changed=lists,
        prompts_list_changed=lists,
        resources_list_changed=lists,
        resource_subscriptions=uris,
    )
    stream = await stack.enter_async_context(listening)
    if set(uris) - set(stream.honored.resource_subscriptions or ()):
        raise Unsupported(f"{connection.peer} will not report on all of these URIs. Ask for fewer.")
    return _Listener(connection, stream, uris, lists)


@dataclass(slots=True)
class _Listener:
    connection: Connection
    stream: subscriptions.Subscription
    uris: tuple[str, ...]
    lists: bool

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Notice:
        with suppress(subscriptions.SubscriptionLost):
            async for event in self.stream:
                if notice := _wanted(event, self.uris, self.lists):
                    return notice
        raise copy(self.connection.failure) or McpTransportError(
            f"{self.connection.peer} ended the subscription. Subscribe and read again."
        )

"""A client's subscriptions: requests in a session, or a `subscriptions/listen` stream without."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from copy import copy
from dataclasses import dataclass
from typing import Self

import anyio

from mcp import types
from mcp.client import subscriptions

from .._protocol.errors import McpTransportError, Unsupported
from .connection import Connection
from .notices import Notice, NoticeQueue, wanted_notice


async def subscribe_in_session(
    connection: Connection, stack: AsyncExitStack, uris: tuple[str, ...], lists: bool
) -> AsyncIterator[Notice]:
    queue, session = NoticeQueue(uris, lists), connection.sdk.session

    async def leave() -> None:
        connection.queues.discard(queue)
        queue.end(McpTransportError("The subscription has ended. Read it inside its `async with`."))
        with anyio.move_on_after(2, shield=True), suppress(Exception):
            for uri in uris:
                wanted = any(uri in other.uris for other in connection.queues)
                if connection.failure is None and not wanted:
                    params = types.UnsubscribeRequestParams(uri=uri)
                    request = types.UnsubscribeRequest(params=params)
                    await session.send_request(request, types.EmptyResult)

    connection.queues.add(queue)
    stack.push_async_callback(leave)
    for uri in uris:
        request = types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri))
        await session.send_request(request, types.EmptyResult)
    return queue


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
                if notice := wanted_notice(event, self.uris, self.lists):
                    return notice
        raise copy(self.connection.failure) or McpTransportError(
            f"{self.connection.peer} ended the subscription. Subscribe and read again."
        )

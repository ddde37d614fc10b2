"""A server's change notices, and the queue that holds them for one subscriber."""

import asyncio
from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

from mcp import types
from mcp.client import subscriptions
from mcp.shared.subscriptions import ServerEvent, event_from_wire
from runweave.core import RunweaveError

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


def wanted_notice(event: ServerEvent | None, uris: tuple[str, ...], lists: bool) -> Notice | None:
    if isinstance(event, subscriptions.ResourceUpdated):
        return Notice("resource", event.uri) if event.uri in uris else None
    return Notice(_LISTS[type(event)]) if event and lists else None


class NoticeQueue:
    """One subscriber's unread notices: at most one for each URI or list."""

    def __init__(self, uris: tuple[str, ...], lists: bool) -> None:
        self.uris, self._lists = uris, lists
        self._pending: dict[Notice, None] = {}
        self._error: RunweaveError | None = None
        self._wake = asyncio.Event()

    def offer(self, message: types.ServerNotification | Exception) -> None:
        if not isinstance(message, Exception):
            event = event_from_wire(message.method, {"uri": getattr(message.params, "uri", None)})
            if notice := wanted_notice(event, self.uris, self._lists):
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

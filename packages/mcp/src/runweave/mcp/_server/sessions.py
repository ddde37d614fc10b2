"""What a server keeps for one client: its cursors, its subscriptions and its recent events.

The SDK does not tell a handler or an event store which session it serves. So each transport
sets `SESSION` around the SDK's work, and the state lives exactly as long as that work's tasks.
"""

import hmac
import secrets
from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from itertools import count
from typing import TypeVar

from anyio.abc import TaskGroup

from mcp import MCPError, types
from mcp.server.session import ServerSession
from mcp.server.streamable_http import EventCallback, EventMessage, EventStore

T = TypeVar("T")

_EVENTS_KEPT = 256
MAX_SUBSCRIPTIONS = 1024


class Pager:
    """Cuts lists into pages, with cursors that only it accepts, and only for the same list."""

    def __init__(self) -> None:
        self._secret = secrets.token_bytes(32)

    def page(
        self, name: str, items: Sequence[T], cursor: str | None, size: int
    ) -> tuple[list[T], str | None]:
        start = 0
        if cursor is not None:
            offset = cursor.partition(".")[0]
            if not (cursor.isascii() and hmac.compare_digest(cursor, self._sign(name, offset))):
                raise MCPError(types.INVALID_PARAMS, "Invalid cursor. List from the start.")
            start = int(offset)
        end = start + size
        return list(items[start:end]), self._sign(name, str(end)) if end < len(items) else None

    def _sign(self, name: str, offset: str) -> str:
        signature = hmac.digest(self._secret, f"{name} {offset}".encode(), "sha256")
        return f"{offset}.{signature[:16].hex()}"


class Session:
    def __init__(self, tasks: TaskGroup) -> None:
        self.pager = Pager()
        self.uris: set[str] = set()
        self.peer: ServerSession | None = None
        self.events: deque[tuple[str, str, types.JSONRPCMessage | None]] = deque(
            maxlen=_EVENTS_KEPT
        )
        self._tasks = tasks
        self._unsent: dict[str, None] = {}
        self._sending = False

    def notify(self, uri: str) -> None:
        """Queue an update without waiting. A slow client holds at most one for each of its URIs."""
        if uri in self.uris:
            self._unsent[uri] = None
            if not self._sending:
                self._sending = True
                self._tasks.start_soon(self._send)

    def unsubscribe(self, uri: str) -> None:
        self.uris.discard(uri)
        self._unsent.pop(uri, None)

    def close(self) -> None:
        self.uris.clear()
        self._unsent.clear()
        self.events.clear()

    async def _send(self) -> None:
        while self._unsent and self.peer is not None:
            del self._unsent[uri := next(iter(self._unsent))]
            await self.peer.send_resource_updated(uri)
        self._sending = False


SESSION: ContextVar[Session] = ContextVar("runweave.mcp.session")


class SessionEvents(EventStore):
    """Lets a session resume its own streams, and no other's."""

    def __init__(self) -> None:
        self._ids = count(1)

    async def store_event(self, stream_id: str, message: types.JSONRPCMessage | None) -> str:
        event_id = str(next(self._ids))
        SESSION.get().events.append((event_id, stream_id, message))
        return event_id

    async def replay_events_after(
        self, last_event_id: str, send_callback: EventCallback
    ) -> str | None:
        events = SESSION.get().events
        stream = next((stream for id, stream, _ in events if id == last_event_id), None)
        if stream is None:
            return None
        sent = int(last_event_id)
        while missed := [e for e in events if e[1] == stream and int(e[0]) > sent]:
            for id, _, message in missed:  # more may be stored while these are sent
                sent = int(id)
                if message is not None:
                    await send_callback(EventMessage(message, id))
        return stream

"""One connection to a server.

One task opens the connection and closes it, so any other task may use or end it, in any order.
A connection that has ended stays ended; the client makes a new one.
"""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from copy import copy
from typing import Any

import anyio

import mcp
from mcp import types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from runweave.core import DeadlineExceeded, RunweaveError

from .._protocol.errors import McpTransportError, translate, unknown_revision
from .notices import NoticeQueue


class Connection:
    sdk: mcp.Client

    def __init__(
        self,
        peer: str,
        transport: Callable[["Connection"], AbstractAsyncContextManager[Any]],
        timeout: float,
        options: dict[str, Any],
    ) -> None:
        self.peer = peer
        self.failure: RunweaveError | None = None
        """Why it ended. Never `safe` to retry, since calls in flight raise it too."""
        self.notices_ended = self._retired = False
        self._operations = 0
        self.queues: set[NoticeQueue] = set()
        self._ready, self._ended = asyncio.Event(), asyncio.Event()
        self._opening = anyio.CancelScope(deadline=anyio.current_time() + timeout)
        self.task = asyncio.create_task(self._run(transport(self), options), name=f"mcp: {peer}")

    @property
    def stateless(self) -> bool:
        return self.sdk.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def ready(self) -> None:
        """Wait for the handshake. A failure is safe to retry, since no request was sent."""
        await self._ready.wait()
        if self.failure is not None:
            error = copy(self.failure)
            error.retry = "safe"
            raise error

    def end(self, error: RunweaveError) -> None:
        """Start closing. `task` is done when no process or connection is left."""
        if self.failure is None:
            self.failure = copy(error)
            self.failure.retry = "unknown"
            self.end_notices(error)
            self._ended.set()
            if not self._ready.is_set():
                self._opening.cancel()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._operations += 1
        try:
            yield
        finally:
            self._operations -= 1
            if self._retired:
                self.retire()

    def retire(self) -> None:
        """End once the operations in flight have, so that no write is put in doubt."""
        self._retired = True
        if not self._operations:
            self.end(McpTransportError(f"{self.peer} stopped sending notices. Call again."))

    def end_notices(self, error: RunweaveError) -> None:
        """End the subscriptions, whose notices can no longer arrive."""
        self.notices_ended = True
        for queue in self.queues:
            queue.end(error)

    async def _run(self, transport: Any, options: dict[str, Any]) -> None:
        try:
            with self._opening:
                async with mcp.Client(
                    transport, message_handler=self._on_notification, **options
                ) as self.sdk:
                    self._opening.deadline = math.inf
                    self._ready.set()
                    await self._ended.wait()
        except Exception as error:
            self.end(self._explain(error))
        finally:
            self.end(DeadlineExceeded(f"{self.peer} did not answer in time. Check that it works."))
            self._ready.set()

    def _explain(self, error: BaseException) -> RunweaveError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, RuntimeError) and "protocol version" in str(error):
            return unknown_revision(self.peer, str(error))
        return translate(error, self.peer)

    async def _on_notification(self, message: types.ServerNotification | Exception) -> None:
        for queue in self.queues:
            queue.offer(message)

"""The store's connections.

The driver's own pool spends a task, a proxy and two timers on each use, which is more than a short
query costs. The store leaves no state on a connection, so it needs none of them.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import asyncpg

T = TypeVar("T")

_IDLE = 150.0
"""A connection is closed once it has gone unused for between this many seconds and twice that."""


class Pool:
    """Up to `size` connections, made when they are needed. The last one used is used first."""

    def __init__(self, connect: Callable[[], Awaitable[asyncpg.Connection]], size: int) -> None:
        self._connect, self._size = connect, size
        self._places = asyncio.Semaphore(size)
        self._free: list[asyncpg.Connection] = []
        self._busy: set[asyncpg.Connection] = set()
        self._unused = 0  # how many of the first in `_free` have been there since the last trim
        self._is_closed = False
        self._trim()

    async def run(self, work: Callable[[asyncpg.Connection], Awaitable[T]]) -> T:
        """Do work on a connection, which is dropped if the work fails or is cancelled."""
        async with self._places:
            self._require_open()
            self._busy.add(db := self._take() or await self._connect())
            try:
                self._require_open()
                result = await work(db)
            except BaseException:
                db.terminate()  # which rolls back without waiting for the server
                raise
            finally:
                self._busy.discard(db)
            self._free.append(db)
            return result

    def _require_open(self) -> None:
        if self._is_closed:
            raise asyncpg.InterfaceError("The pool is closed.")

    def _take(self) -> asyncpg.Connection | None:
        while self._free:
            db = self._free.pop()
            self._unused = min(self._unused, len(self._free))
            if not db.is_closed():
                return db
            db.terminate()
        return None

    def _trim(self) -> None:
        for _ in range(self._unused):
            self._free.pop(0).terminate()
        self._unused = len(self._free)
        self._timer = asyncio.get_running_loop().call_later(_IDLE, self._trim)

    async def close(self) -> None:
        """Wait for the work under way, and close the connections in order."""
        if self._is_closed:
            return
        held = 0
        try:
            while held < self._size:
                await self._places.acquire()
                held += 1
            for db in list(self._free):
                await db.close()
        finally:
            self.terminate()
            for _ in range(held):
                self._places.release()

    def terminate(self) -> None:
        """Drop every connection now."""
        self._is_closed = True
        self._timer.cancel()
        for db in (*self._free, *self._busy):
            db.terminate()

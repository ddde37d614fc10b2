"""The base of the SQL stores, which commits concurrent writes in one transaction.

Invariants:

- Each event loop that enters a store has its own connections and its own queue of writes, so no
  loop ever waits for another.
- A store's first stream tells whether it is encrypted. Until a session has seen that it is not,
  each read without a key looks, and each write looks within its own transaction.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import anyio

from .._values.errors import InvalidInput, StorageError
from .._values.ids import new_id
from .._values.json import JsonObject
from .checksums import entry_at
from .group import Database, Write
from .header_reads import HEADERS, HeaderReads, header_of, page_of, tails_of
from .later import Done, Take
from .locked import KEY_RING, has_key, missing_key
from .protocol import Append, Header, Lease
from .read_only import INSIDE, refuse_write
from .write_queue import WriteQueue

_NO_LIMIT = 2**63 - 1


class _Session:
    database: Database
    writes: WriteQueue

    def __init__(self, opening: asyncio.Task[Database]) -> None:
        self.opening = opening
        self.users = 0
        self.is_plain = False
        self.header_reads = HeaderReads(lambda sql, *args: opening.result().fetch(sql, *args))

    async def opened(self) -> None:
        database = await asyncio.shield(self.opening)
        if not hasattr(self, "database"):
            self.database, self.writes = database, WriteQueue(database)

    async def check_key(self) -> None:
        """Raise `EncryptionKeyError` if the store is encrypted and the caller has no key."""
        if not (self.is_plain or has_key.get()):
            first = await self.database.fetch(
                "SELECT name FROM runweave_streams ORDER BY id LIMIT 1"
            )
            if first and first[0][0] == KEY_RING:
                raise missing_key()
            self.is_plain = bool(first)

    async def close(self) -> None:
        await asyncio.wait([self.opening])
        if self.opening.cancelled() or self.opening.exception():
            return
        database = self.opening.result()
        database.closing = True
        try:
            if hasattr(self, "writes"):
                await self.writes.emptied()
        finally:
            await database.close()
            await self.header_reads.close()


class GroupStore(ABC):
    """A `Store` on a SQL database, in which concurrent writes share a transaction.

    It works inside `async with`, which may be nested, repeated and used on several event loops at
    once. A loop's connections close when its last block ends, after the writes under way.
    """

    _checks_key = True

    def __init__(self) -> None:
        self._sessions: dict[asyncio.AbstractEventLoop, _Session] = {}

    @abstractmethod
    async def _connect(self) -> Database: ...

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        if (session := self._sessions.get(loop)) is None:
            session = self._sessions[loop] = _Session(loop.create_task(self._connect()))
        session.users += 1
        try:
            await session.opened()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        loop = asyncio.get_running_loop()
        session = self._sessions[loop]
        session.users -= 1
        if session.users == 0:
            del self._sessions[loop]
            closing = loop.create_task(session.close())
            with anyio.CancelScope(shield=True):
                try:
                    await asyncio.shield(closing)
                except asyncio.CancelledError:  # the loop may end next, and leave it half done
                    await asyncio.wait([closing])
                    raise

    def _session(self) -> _Session:
        session = self._sessions.get(asyncio.get_running_loop())
        if session is None or not hasattr(session, "database"):
            state = "is not open on this event loop" if self._sessions else "is closed"
            raise StorageError(f"{self!r} {state}. Use it inside `async with store:`.")
        return session

    async def _fetch(self, sql: str, *args: object) -> Sequence[Any]:
        session = self._session()
        await session.check_key()
        return await session.database.fetch(sql, *args)

    def _write_with_key(self, write: Write) -> asyncio.Future[None]:
        refuse_write(self)
        session = self._session()
        if not (session.is_plain or has_key.get()):
            write.key_ring = KEY_RING
        return session.writes.submit(write)

    async def append(self, appends: Sequence[Append], *, lease: Lease | None = None) -> None:
        """As `Store.append`."""
        appends, session = tuple(appends), self._session()
        if len({append.stream for append in appends}) < len(appends):
            raise InvalidInput("One append names a stream twice. Join the two parts.")
        await self._write_with_key(Write("append", lease, appends))
        if appends and not has_key.get():
            session.is_plain = True

    def _append_later(self, take: Take, lease: Lease, done: Done) -> bool:
        session = self._sessions.get(asyncio.get_running_loop())
        is_own = getattr(self.append, "__func__", None) is _OWN_APPEND  # a subclass has its say
        if not (is_own and session and session.is_plain) or INSIDE.get():
            return False
        session.writes.add(Write("append", lease, (), take, done))
        return True

    async def delete(
        self, streams: Sequence[str], *, upto: int | None = None, lease: Lease | None = None
    ) -> None:
        """As `Store.delete`."""
        await self._write_with_key(Write("delete", lease, streams=tuple(streams), upto=upto))

    async def acquire(self, name: str, seconds: float) -> Lease:
        """As `Store.acquire`."""
        lease = Lease(name, new_id())
        await self._write_with_key(Write("acquire", lease, seconds=seconds))
        return lease

    async def renew(self, lease: Lease, seconds: float) -> None:
        """As `Store.renew`."""
        await self._session().writes.submit(Write("renew", lease, seconds=seconds))

    async def release(self, lease: Lease) -> None:
        """As `Store.release`."""
        await self._session().writes.submit(Write("release", lease))

    async def leased_until(self, name: str) -> float | None:
        """As `Store.leased_until`."""
        return await self._session().database.leased_until(name)

    async def read(self, stream: str, start: int = 0, limit: int | None = None) -> list[JsonObject]:
        """As `Store.read`."""
        rows = await self._fetch(
            "SELECT seq, entry FROM runweave_entries"
            " WHERE stream = (SELECT id FROM runweave_streams WHERE name = ?) AND seq >= ?"
            " ORDER BY seq LIMIT ?",
            stream,
            start,
            _NO_LIMIT if limit is None else limit,
        )
        return [entry_at(stream, offset, text) for offset, text in rows]

    async def header(self, stream: str) -> Header | None:
        """As `Store.header`."""
        session = self._session()
        await session.check_key()
        rows = await session.header_reads.header(stream)
        return header_of(rows[0]) if rows else None

    async def headers(
        self,
        *,
        kind: str | None = None,
        status: str | None = None,
        root: str | None = None,
        updated_after: float | None = None,
        updated_before: float | None = None,
        before: int | None = None,
        limit: int | None = None,
    ) -> list[Header]:
        """As `Store.headers`."""
        # `|| ''` hides a column's index, so that the most selective one is used.
        tests: dict[str, object] = {
            "root = ?": root,
            "status = ?" if root is None else "status || '' = ?": status,
            "kind = ?" if root is status is None else "kind || '' = ?": kind,
            "updated > ?": updated_after,
            "updated < ?": updated_before,
            "id < ?": before,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        rows = await self._fetch(
            f"{HEADERS}{' AND '.join(given) or 'true'} ORDER BY id DESC LIMIT ?",
            *given.values(),
            _NO_LIMIT if limit is None else limit,
        )
        return page_of(rows, before)

    async def statuses(self, low: str, high: str, limit: int) -> list[tuple[str, str, int]]:
        """As `Indexed.statuses`."""
        rows = await self._fetch(
            "SELECT name, status, length FROM runweave_streams WHERE status >= ? AND status < ?"
            " ORDER BY status, id LIMIT ?",
            low,
            high,
            limit,
        )
        return [(name, status, length) for name, status, length in rows]

    async def _read_ahead(self, streams: Sequence[str], root: str | None) -> list[Header] | None:
        kind = type(self)
        if (kind.read, kind.header, kind.headers) != _OWN_READS:  # a subclass has its own say
            return None
        session = self._session()
        await session.check_key()
        return tails_of(await session.header_reads.with_tails(streams, root))


_OWN_READS = GroupStore.read, GroupStore.header, GroupStore.headers
_OWN_APPEND = GroupStore.append

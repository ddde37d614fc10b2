"""The base of the SQL stores, which commits concurrent writes in one transaction.

Invariants:

- Each event loop that enters a store has its own connections and its own queue of writes, so no
  loop ever waits for another.
- A queue has one transaction in flight, in a task of its own, which no caller's cancellation
  reaches. The writes that arrive meanwhile form the next group.
- A group is decided in memory, from rows that must not change before it is stored. A refused write
  has changed nothing, so it needs no savepoint and cannot fail the others.
- A store's first stream tells whether it is encrypted. Until a session has seen that it is not,
  each read without a key looks, and each write looks within its own transaction.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, Self

import anyio

from .._values.errors import (
    Conflict,
    EncryptionKeyError,
    InvalidInput,
    RunweaveError,
    StorageError,
)
from .._values.ids import new_id
from .._values.json import JsonObject
from .checksums import entry_at
from .header_reads import HEADERS, HeaderReads, header_of, page_of, tails_of
from .later import Done, Take
from .locked import KEY_RING, has_key, missing_key
from .protocol import Append, Header, Lease

_LARGEST_GROUP = 128
_NO_LIMIT = 2**63 - 1


@dataclass(slots=True)
class _Stream:
    name: str
    id: int | None
    status: str | None
    start: int
    length: int
    kind: str | None = None
    root: str | None = None
    created: float = 0.0
    updated: float | None = None  # None, here and in `summary`, keeps what is stored
    summary: str | None = None
    rows: list[str] = field(default_factory=list)  # the last entries, which are not stored yet
    status_changed: bool = False
    trimmed: bool = False


@dataclass(slots=True)
class _Write:
    decide: "Callable[[Group, _Write], None]"
    streams: Sequence[str]
    lease: Lease | None
    appends: Sequence[Append] = ()
    is_acquire: bool = False
    is_release: bool = False
    take: Take | None = None  # gives its appends, as its group is formed
    done: Done | None = None  # until it has been called
    refusal: RunweaveError | None = None

    def end(self, error: BaseException | None) -> None:
        done, self.done = self.done, None
        if done is not None:
            done(error)


def _settle(future: asyncio.Future[None], error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(None)
    elif isinstance(error, Exception):
        future.set_exception(error)
    else:
        future.cancel()


class Group:
    """The writes that share one transaction.

    A database reads the rows of `stream_names` and `lease_names`, calls `decide`, and stores
    `dropped`, `changed` and `leased`, in that order. It must lock those rows, or check them again.
    """

    dropped: list[int]
    """The ids of the streams to delete."""
    changed: dict[str, _Stream]
    """The streams to update, or to create in this order where `id` is None."""
    leased: dict[str, tuple[str, float] | None]
    """Each changed lease's token and end, or None if it was released."""

    def __init__(self, writes: Sequence[_Write]) -> None:
        self._writes = writes
        self.stream_names = list({name for write in writes for name in write.streams})
        self.lease_names = list({write.lease.name for write in writes if write.lease})

    def decide(self, now: float, streams: Iterable[Any], leases: Iterable[Any]) -> None:
        """Accept or refuse each write in order, forgetting any earlier decision.

        The rows are `(name, id, status, start, length)` and `(name, token, until)`.
        """
        self._now = now
        self._streams = {row[0]: _Stream(*row) for row in streams}
        self._leases = {name: (token, until) for name, token, until in leases}
        self.dropped, self.changed, self.leased = [], {}, {}
        for write in self._writes:
            try:
                write.refusal = None
                write.decide(self, write)
            except (Conflict, EncryptionKeyError) as refusal:
                write.refusal = refusal

    def expected(self) -> tuple[dict[str, Append], dict[str, str]] | None:
        """Give what its writes take for granted, so that it can be decided without reading.

        That is the first append to each stream, and the token of each lease that is held already.
        Gives None if a write depends on more than that, as a deletion or a copy does.
        """
        firsts: dict[str, Append] = {}
        leases: dict[str, str | None] = {}
        for write in self._writes:
            if len(write.streams) > len(write.appends) or any(a.copy_of for a in write.appends):
                return None
            for append in write.appends:
                firsts.setdefault(append.stream, append)
            if write.lease is not None:
                leases.setdefault(write.lease.name, None if write.is_acquire else write.lease.token)
        return firsts, {name: token for name, token in leases.items() if token is not None}

    @property
    def has_refusals(self) -> bool:
        """Whether the last decision refused any write."""
        return any(write.refusal for write in self._writes)

    def _unless_encrypted(self, write: _Write, decide: "Callable[[Group, _Write], None]") -> None:
        if KEY_RING in self._streams:
            raise missing_key()
        decide(self, write)

    def _append(self, write: _Write) -> None:
        self._require_lease(write.lease)
        for append in write.appends:
            found = self._streams.get(append.stream)
            if (length := found.length if found else 0) != append.expected:
                raise append.conflict(length)
        for append in write.appends:
            stream = self._streams.get(append.stream) or self._create(append)
            stream.rows += append.rows
            stream.length += len(append.rows)
            stream.summary = append.summary or stream.summary
            stream.updated = append.copy_of.updated if append.copy_of else self._now
            if append.status not in (None, stream.status):
                stream.status, stream.status_changed = append.status, True
            self.changed[stream.name] = stream

    def _create(self, append: Append) -> _Stream:
        name, model = append.stream, append.copy_of
        start, created = (model.start, model.created) if model else (0, self._now)
        stream = _Stream(name, None, None, start, start, append.kind, append.root, created)
        stream.summary = "{}"
        self._streams[name] = stream
        return stream

    def _delete(self, names: Sequence[str], upto: int | None, lease: Lease | None) -> None:
        self._require_lease(lease)
        for name in names:
            if (stream := self._streams.get(name)) is None:
                continue
            if upto is None:
                del self._streams[name]
                self.changed.pop(name, None)
                if stream.id is not None:
                    self.dropped.append(stream.id)
            elif upto > stream.start:
                stream.start, stream.trimmed = min(upto, stream.length), True
                del stream.rows[: max(0, stream.start - stream.length + len(stream.rows))]
                self.changed[name] = stream

    def _acquire(self, lease: Lease, seconds: float) -> None:
        if (held := self._leases.get(lease.name)) and held[1] > self._now:
            raise Lease.taken(lease.name, held[1])
        self._leases[lease.name] = self.leased[lease.name] = lease.token, self._now + seconds

    def _renew(self, lease: Lease, seconds: float) -> None:
        self._require_lease(lease)
        self._leases[lease.name] = self.leased[lease.name] = lease.token, self._now + seconds

    def _release(self, lease: Lease) -> None:
        if self._holds(lease):
            del self._leases[lease.name]
            self.leased[lease.name] = None

    def _holds(self, lease: Lease) -> bool:
        return (held := self._leases.get(lease.name)) is not None and held[0] == lease.token

    def _require_lease(self, lease: Lease | None) -> None:
        if lease is not None and not self._holds(lease):
            raise lease.lost()


class Database(Protocol):
    """One event loop's connections to the `runweave_` tables. It raises no driver's error."""

    closing: bool
    """Set when the store begins to close, after which nothing should wait for a lock or server."""

    async def commit(self, group: Group) -> None:
        """Decide and store a group in one transaction.

        Raises `InvalidInput` if a value cannot be stored, and each write is then tried alone.
        """

    async def fetch(self, sql: str, *args: object) -> Sequence[Any]:
        """Give the rows of a query whose parameters are marked with `?`."""

    async def leased_until(self, name: str) -> float | None:
        """As `Store.leased_until`."""

    async def close(self) -> None:
        """Close the connections, raising nothing."""


def _size_of_group(waiting: int) -> int:
    """Halve a long queue, so that the writers of one half work while the other is being stored."""
    return waiting if 2 * waiting <= _LARGEST_GROUP else min(waiting - waiting // 2, _LARGEST_GROUP)


class _Session:
    database: Database

    def __init__(self, opening: asyncio.Task[Database]) -> None:
        self.opening = opening
        self.users = 0
        self.is_plain = False
        self.header_reads = HeaderReads(lambda sql, *args: opening.result().fetch(sql, *args))
        self._queue: list[_Write] = []
        self._unreleased: list[_Write] = []
        self._draining: asyncio.Task[None] | None = None

    async def check_key(self) -> None:
        """Raise `EncryptionKeyError` if the store is encrypted and the caller has no key."""
        if not (self.is_plain or has_key.get()):
            first = await self.database.fetch(
                "SELECT name FROM runweave_streams ORDER BY id LIMIT 1"
            )
            if first and first[0][0] == KEY_RING:
                raise missing_key()
            self.is_plain = bool(first)

    def submit(self, write: _Write) -> asyncio.Future[None]:
        future = asyncio.get_running_loop().create_future()
        write.done = partial(_settle, future)
        self.enqueue(write)
        return future

    def enqueue(self, write: _Write) -> None:
        self._queue.append(write)
        self._draining = self._draining or asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        writes: list[_Write] = []
        try:
            while self._queue:
                if writes := self._next_group():
                    await self._commit(writes)
        except BaseException as error:
            left, self._queue = writes + self._queue, []
            for write in left:
                write.end(error)
            raise
        finally:
            self._draining = None

    def _next_group(self) -> list[_Write]:
        writes, self._unreleased = self._unreleased, []
        size = _size_of_group(len(self._queue))
        queued, self._queue = self._queue[:size], self._queue[size:]
        for write in queued:
            if write.take is not None:
                if (appends := write.take()) is None:
                    write.end(None)
                    continue
                write.appends, write.streams = appends, [append.stream for append in appends]
            writes.append(write)
        return writes

    async def _commit(self, writes: list[_Write]) -> None:
        try:
            await self.database.commit(Group(writes))
        except Exception as error:
            if not isinstance(error, StorageError) and len(writes) > 1:
                for write in writes:
                    await self._commit([write])
                return
            for write in writes:
                if write.is_release and isinstance(error, StorageError):
                    # Retry it with the next group, or the run cannot resume until it expires.
                    self._unreleased.append(write)
                failure = copy(error)
                failure.__cause__ = error.__cause__
                write.end(failure)
            return
        for write in writes:
            write.end(write.refusal)

    async def close(self) -> None:
        await asyncio.wait([self.opening])
        if self.opening.cancelled() or self.opening.exception():
            return
        database = self.opening.result()
        database.closing = True
        try:
            if self._draining:
                await asyncio.wait([self._draining])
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
            session.database = await asyncio.shield(session.opening)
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

    def _write_with_key(self, write: _Write) -> asyncio.Future[None]:
        session, decide = self._session(), write.decide
        if not (session.is_plain or has_key.get()):
            write.decide = partial(Group._unless_encrypted, decide=decide)
            write.streams = [*write.streams, KEY_RING]
        return session.submit(write)

    async def append(self, appends: Sequence[Append], *, lease: Lease | None = None) -> None:
        """As `Store.append`."""
        appends, session = tuple(appends), self._session()
        names = {append.stream for append in appends}
        if len(names) < len(appends):
            raise InvalidInput("One append names a stream twice. Join the two parts.")
        await self._write_with_key(_Write(Group._append, tuple(names), lease, appends))
        if appends and not has_key.get():
            session.is_plain = True

    def _append_later(self, take: Take, lease: Lease, done: Done) -> bool:
        session = self._sessions.get(asyncio.get_running_loop())
        is_own = getattr(self.append, "__func__", None) is _OWN_APPEND  # a subclass has its say
        if not (is_own and session and session.is_plain):
            return False
        session.enqueue(_Write(Group._append, (), lease, take=take, done=done))
        return True

    async def delete(
        self, streams: Sequence[str], *, upto: int | None = None, lease: Lease | None = None
    ) -> None:
        """As `Store.delete`."""
        names = tuple(streams)
        await self._write_with_key(_Write(lambda g, _: g._delete(names, upto, lease), names, lease))

    async def acquire(self, name: str, seconds: float) -> Lease:
        """As `Store.acquire`."""
        lease = Lease(name, new_id())
        write = _Write(lambda group, _: group._acquire(lease, seconds), (), lease, is_acquire=True)
        await self._write_with_key(write)
        return lease

    async def renew(self, lease: Lease, seconds: float) -> None:
        """As `Store.renew`."""
        await self._session().submit(
            _Write(lambda group, _: group._renew(lease, seconds), (), lease)
        )

    async def release(self, lease: Lease) -> None:
        """As `Store.release`."""
        write = _Write(lambda group, _: group._release(lease), (), lease, is_release=True)
        await self._session().submit(write)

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

"""The store, its connection pool, and retries when the server is unreachable."""

import asyncio
import itertools
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import asyncpg

from runweave.core import Clock, CorruptData, InvalidInput, RunweaveError, StorageError
from runweave.core.extend import new_id
from runweave.core.store import Database, Group, GroupStore

from ._connect import Connector, ConnectTimeout
from ._locks import FIRST_MIGRATED, NOW, channel_of
from ._pool import Pool
from ._schema import migrate
from ._transaction import Transaction
from ._url import without_secrets

T = TypeVar("T")

_FAILURES = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.ProtocolError,
    OSError,
    ValueError,
)
# By SQLSTATE: a lost connection, a rollback, too many connections, a shutdown or start, an idle
# transaction that the server ended, and a primary that has become a standby.
_TRANSIENT = ("08", "40", "53300", "57P", "25P03", "25006")
_ADVICE = {
    "0A000": "refused a start-up parameter. Remove `options` from the URL, or connect directly.",
    "28": "refused the login. Check the user, the password and `sslmode`.",
    "3D": "names a database that does not exist. Create it first.",
    "3F": "has no schema to create its tables in. Create the one that `search_path` names.",
    "42501": "refused for lack of privileges. Let the user create and use the runweave_ tables.",
    "53100": "cannot grow, because the server's disk is full. Make room and run again.",
}
# PgBouncer gives all its errors one SQLSTATE, so only their words tell them apart.
_POOLER_ERROR = "08P01"
_POOLER_STATES = {
    "authentication failed": "28000",
    "no such user": "28000",
    "no such database": "3D000",
    "unsupported startup parameter": "0A000",
    "SSL required": "28000",
}
_GOODBYE = 2.0


class PostgresStore(GroupStore):
    """A durable `Store` in a PostgreSQL database, shared by any number of machines.

    Use it inside `async with`, which creates the tables. `timeout` bounds each read and each
    commit, in seconds, and within it a lost connection or a restarting server is ridden out; only
    the first opening fails at once. `connections` is the pool's size. Leases follow the database's
    clock, unless a test gives `clock`. The URL's password is never shown. It may name a pooler such
    as PgBouncer, in session or transaction mode.
    """

    def __init__(
        self, url: str, *, timeout: float = 30.0, connections: int = 4, clock: Clock | None = None
    ) -> None:
        if not (timeout > 0 and connections > 0):
            raise InvalidInput("A store's timeout and number of connections must be above zero.")
        super().__init__()
        self._shown = without_secrets(url)
        self._url: Callable[[], str] = lambda: url  # hidden from what prints attributes
        self._timeout = timeout
        self._connections = connections
        self.clock = clock
        self._reached = False

    def __repr__(self) -> str:
        return f"PostgresStore({self._shown!r})"

    async def _connect(self) -> Database:
        name = f"The store {self._shown}"
        connector = Connector(self._url(), name)
        reads = commits = Pool(connector.connect, max(self._connections - 1, 1))
        if self._connections > 1:  # one is for commits, which come one at a time
            commits = Pool(connector.connect_for_commits, 1)
        server = _Server(reads, commits, connector, name, self._timeout, self.clock)
        try:
            await server.open(retry=self._reached)
        except BaseException:
            reads.terminate()
            commits.terminate()
            raise
        self._reached = True
        return server

    async def watch(self, changed: Callable[[str | None], None]) -> None:
        """As `Notifying.watch`, on a connection of its own. Behind a pooler it returns at once."""
        lost, name = asyncio.Event(), f"The store {self._shown}"
        try:
            connector = Connector(self._url(), name)
            async with asyncio.timeout(self._timeout):
                db = await connector.connect()
            try:
                if connector.pooled:  # the notices would go to other clients
                    return
                db.add_termination_listener(lambda _: lost.set())
                async with asyncio.timeout(self._timeout):
                    channel = channel_of(await db.fetchval(FIRST_MIGRATED))
                    await db.add_listener(channel, lambda *notice: changed(notice[-1] or None))
                changed(None)
                await lost.wait()
            finally:
                db.terminate()
        except _FAILURES as error:
            raise _translate(error, name) from None
        raise StorageError(f"{name} closed the connection on which it sends notices.")


class _Server:
    def __init__(
        self,
        reads: Pool,
        commits: Pool,
        connector: Connector,
        name: str,
        timeout: float,
        clock: Clock | None,
    ) -> None:
        self.closing = False
        self._for_reads, self._for_commits = reads, commits
        self._connector = connector
        self._name = name
        self._timeout = timeout
        self._clock = clock
        self._writer = new_id()
        self._commits = 0
        self._channel = ""

    async def open(self, *, retry: bool) -> None:
        await self._run(
            self._for_reads, lambda db: migrate(db, self._connector.begin, self._name), retry=retry
        )
        self._channel = channel_of((await self.fetch(FIRST_MIGRATED))[0][0])

    async def commit(self, group: Group) -> None:
        self._commits += 1
        transaction = Transaction(group, self._writer, self._commits, self._clock, self._channel)
        try:
            await self._run(self._for_commits, lambda db: transaction.run(db, self._connector))
        except RunweaveError as error:
            if not transaction.in_doubt:
                raise
            raise StorageError(
                f"{self._name} was lost during a commit, which is either wholly stored or not at "
                "all. Run again once it is back: the run goes on from what is there."
            ) from error

    async def fetch(self, sql: str, *args: object) -> Sequence[Any]:
        return await self._run(
            self._for_reads, lambda db: self._connector.fetch(db, _numbered(sql), *args)
        )

    async def leased_until(self, name: str) -> float | None:
        rows = await self.fetch(
            f"SELECT until FROM runweave_leases WHERE name = ? AND until > coalesce(?, {NOW})",
            name,
            self._clock.time() if self._clock else None,
        )
        return rows[0][0] if rows else None

    async def close(self) -> None:
        try:
            with suppress(RunweaveError, *_FAILURES):
                async with asyncio.timeout(_GOODBYE):
                    if self._commits:  # the rows of killed writers go too, once they are old
                        await self.fetch(
                            "DELETE FROM runweave_writers"
                            " WHERE id = ? OR seen < now() - interval '30 days'",
                            self._writer,
                        )
                    await self._for_commits.close()
                    await self._for_reads.close()
        finally:
            self._for_commits.terminate()
            self._for_reads.terminate()

    async def _run(
        self,
        pool: Pool,
        work: Callable[[asyncpg.Connection], Awaitable[T]],
        *,
        retry: bool = True,
    ) -> T:
        """Do work that is safe to repeat, retrying on a new connection if one fails."""
        deadline, pause = time.monotonic() + self._timeout, 0.0
        while True:
            try:
                # Half, so that a connection that has gone silent leaves time for another.
                async with asyncio.timeout(min(self._timeout / 2, deadline - time.monotonic())):
                    return await pool.run(work)
            except RunweaveError:
                raise
            except _FAILURES as error:
                if isinstance(error, PermissionError) and error.errno is None:
                    raise  # the refusal of a replay's guard, which says nothing of the server
                failure = _translate(error, self._name)
                late = time.monotonic() + pause >= deadline
                if late or self.closing or not (retry and _is_transient(error)):
                    break
            await asyncio.sleep(pause)
            pause = min(pause * 2 + 0.02, 0.5)
        raise failure  # with no cause, since the driver's errors quote rows and parts of the URL


@lru_cache(maxsize=128)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _state(error: Exception) -> str:
    state: str = getattr(error, "sqlstate", None) or ""
    if state == _POOLER_ERROR:
        return next((_POOLER_STATES[text] for text in _POOLER_STATES if text in str(error)), state)
    return state


def _is_transient(error: Exception) -> bool:
    if state := _state(error):
        return state.startswith(_TRANSIENT)
    return not isinstance(error, ValueError)


def _translate(error: Exception, store: str) -> RunweaveError:
    state, kind = _state(error), type(error).__name__
    if state.startswith(("22", "54")) or isinstance(error, UnicodeError):
        return InvalidInput(
            f"{store} takes names of valid Unicode, without U+0000 and of at most 2,000 bytes, "
            "and at most 1 GB in one commit."
        )
    if state.startswith(("23", "XX")):
        return CorruptData(f"{store} is damaged ({kind}). Restore it from a backup.")
    for prefix, advice in _ADVICE.items():
        if state.startswith(prefix):
            return StorageError(f"{store} {advice}")
    if isinstance(error, TimeoutError):
        limit = "connect_timeout" if isinstance(error, ConnectTimeout) else "timeout"
        return StorageError(
            f"{store} did not answer within `{limit}`. Check the server, the network and who "
            "holds its locks, and run again."
        )
    if _is_transient(error):
        return StorageError(
            f"{store} cannot be reached ({kind}). Check the URL and that the server is up, and "
            "run again."
        )
    return StorageError(f"{store} failed ({kind}). Check the URL's options and the server's log.")

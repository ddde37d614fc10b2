"""The store, and the transactions that run on its writer's thread."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from runweave.core import (
    SYSTEM_CLOCK,
    Clock,
    Database,
    Group,
    GroupStore,
    InvalidInput,
    StorageError,
    StoreError,
)

from ._connection import Connection, code, damaged
from ._owners import Owners
from ._schema import migrate, pending

T = TypeVar("T")

_WAL_LIMIT = 8 * 2**20
_WAL_CHECK_EVERY = 32
_NAMES_PER_QUERY = 500
_END_LEASES = "UPDATE runweave_leases SET until = 0, owner = NULL WHERE owner = ?"
_creating = threading.Lock()


class SqliteStore(GroupStore):
    """A durable `Store` in one file, shared by any number of processes on one machine.

    Use it inside `async with`, which creates the file (for its owner only) and its folders. A
    write returns once it is on the disk. `timeout` bounds, in seconds, the wait for a file that
    another connection has locked. A lease ends at once when its process dies or its store closes.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, timeout: float = 10.0, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise InvalidInput("SqliteStore needs a file's path. For memory, use MemoryStore.")
        if not timeout >= 0:
            raise InvalidInput("A store's timeout must be zero or more seconds.")
        super().__init__()
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        """Where the file really is, whatever becomes of the working directory."""
        self._timeout = timeout
        self._clock = clock

    def __repr__(self) -> str:
        return f"SqliteStore({str(self.path)!r})"

    async def _connect(self) -> Database:
        database = _File(self.path, self._timeout, self._clock)
        await database.open()
        return database


class _File:
    """One connection that writes and one that reads, so that no read waits for a lock."""

    def __init__(self, path: Path, timeout: float, clock: Clock) -> None:
        self.closing = False
        self._path = path
        self._timeout = timeout
        self._clock = clock
        self._owners = Owners(path)
        self._joined = False
        self._commits = 0

    async def open(self) -> None:
        _create(self._path)
        async with AsyncExitStack() as stack:
            self._writer = await Connection.open(self._path)
            stack.push_async_callback(self._writer.close)
            await self._writer.run(lambda db: self._patiently(self._prepare, db))
            self._reader = await Connection.open(self._path)
            stack.pop_all()

    async def commit(self, group: Group) -> None:
        await self._writer.run(lambda db: self._commit(db, group))

    async def fetch(self, sql: str, *args: object) -> Sequence[Any]:
        def query(db: sqlite3.Cursor) -> list[Any]:
            return db.execute(sql, args).fetchall()

        return await self._reader.run(lambda db: self._patiently(query, db))

    async def leased_until(self, name: str) -> float | None:
        rows = await self.fetch("SELECT until, owner FROM runweave_leases WHERE name = ?", name)
        for until, owner in rows:
            if until > self._clock.time() and not self._owners.is_dead(owner):
                return float(until)
        return None

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            stack.callback(self._owners.leave)
            stack.push_async_callback(self._writer.close)
            await self._reader.close()
            if me := self._owners.me:
                with suppress(StoreError):  # the file stays, unlocked, and tells the same
                    await self._writer.run(lambda db: self._bury(db, me))

    def _patiently(self, work: Callable[[sqlite3.Cursor], T], db: sqlite3.Cursor) -> T:
        """Try until the file is not locked, leaving no transaction open."""
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return work(db)
            except BaseException as error:
                db.connection.rollback()
                locked = code(error) == sqlite3.SQLITE_BUSY
                if not locked or self.closing or time.monotonic() >= deadline:
                    raise
            time.sleep(0.001)  # SQLite gives up at once where waiting could deadlock

    def _prepare(self, db: sqlite3.Cursor) -> None:
        outdated = pending(db, self._path)
        # SQLite reads a cut last page as zeros. With a log, it is one that a checkpoint will mend.
        [(page,)] = db.execute("PRAGMA page_size")
        if _size(self._path) % page and not _size(f"{self._path}-wal"):
            raise damaged(self._path)
        db.execute("PRAGMA journal_mode = WAL").fetchall()
        db.execute("PRAGMA synchronous = FULL")
        db.execute(f"PRAGMA journal_size_limit = {_WAL_LIMIT}").fetchall()
        if outdated:
            db.execute("BEGIN IMMEDIATE")
            migrate(db, self._path)
            db.execute("COMMIT")

    def _commit(self, db: sqlite3.Cursor, group: Group) -> None:
        for owner in self._patiently(lambda db: self._transact(db, group), db):
            self._owners.forget(owner)
        self._commits += 1
        if self._commits % _WAL_CHECK_EVERY == 0 and _size(f"{self._path}-wal") > _WAL_LIMIT:
            # SQLite rewinds the log only in a pause, which busy processes never leave it.
            with suppress(sqlite3.Error):
                db.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()

    def _transact(self, db: sqlite3.Cursor, group: Group) -> list[str]:
        """Commit a group, and give the dead owners whose leases ended with it."""
        db.execute("BEGIN IMMEDIATE")
        dead = []
        if group.lease_names and not self._joined:
            self._joined = True
            self._owners.join()
            dead = self._owners.dead()
            db.executemany(_END_LEASES, [(owner,) for owner in dead])
        streams = _select(db, "id, status, start, length FROM runweave_streams", group.stream_names)
        leases = _select(db, "token, until, owner FROM runweave_leases", group.lease_names)
        is_dead = self._owners.is_dead
        leases = [(name, token, 0 if is_dead(who) else until) for name, token, until, who in leases]
        group.decide(self._clock.time(), streams, leases)
        _store_streams(db, group)
        for name, held in group.leased.items():
            if held:
                row = name, *held, self._owners.me
                db.execute("REPLACE INTO runweave_leases VALUES (?, ?, ?, ?)", row)
            else:
                db.execute("DELETE FROM runweave_leases WHERE name = ?", (name,))
        db.execute("COMMIT")
        return dead

    def _bury(self, db: sqlite3.Cursor, owner: str) -> None:
        if db.execute("SELECT 1 FROM runweave_leases WHERE owner = ?", (owner,)).fetchall():
            db.execute(_END_LEASES, (owner,))
        self._owners.forget(owner)


def _create(path: Path) -> None:
    """Make the file for its owner alone; SQLite gives its log the same mode."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Closing any descriptor of a file drops all of this process's SQLite locks on it. So an
        # existing file is never opened here, and no other thread gets to a new one first.
        with _creating, suppress(FileExistsError):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise StorageError(
            f"The store {path} cannot be created: {error.strerror}. Choose a folder that you may "
            "write to."
        ) from error
    # Where connecting fails, aiosqlite does not wait for its thread, which may outlive the loop.
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise StorageError(f"The store {path} is not a file that you may write to. Check the path.")


def _size(path: Path | str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0


def _select(db: sqlite3.Cursor, what: str, names: Sequence[str]) -> list[Any]:
    rows: list[Any] = []
    for first in range(0, len(names), _NAMES_PER_QUERY):
        some = names[first : first + _NAMES_PER_QUERY]
        rows += db.execute(f"SELECT name, {what} WHERE name IN (?{',?' * (len(some) - 1)})", some)
    return rows


def _store_streams(db: sqlite3.Cursor, group: Group) -> None:
    for dropped in group.dropped:
        db.execute("DELETE FROM runweave_entries WHERE stream = ?", (dropped,))
        db.execute("DELETE FROM runweave_streams WHERE id = ?", (dropped,))
    entries: list[tuple[int | None, int, str]] = []
    updates = []
    for s in group.changed.values():
        id, changing = s.id, (s.summary, s.start, s.length, s.updated)
        if id is None:
            id = db.execute(
                "INSERT INTO runweave_streams"
                " (summary, start, length, updated, name, kind, root, status, created)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*changing, s.name, s.kind, s.root, s.status, s.created),
            ).lastrowid
        else:
            updates.append((*changing, id))
            if s.status_changed:  # naming the column rewrites its index, changed or not
                db.execute("UPDATE runweave_streams SET status = ? WHERE id = ?", (s.status, id))
        if s.trimmed:
            db.execute("DELETE FROM runweave_entries WHERE stream = ? AND seq < ?", (id, s.start))
        entries += [(id, seq, row) for seq, row in enumerate(s.rows, s.length - len(s.rows))]
    db.executemany(
        "UPDATE runweave_streams SET summary = coalesce(?, summary), start = ?, length = ?,"
        " updated = coalesce(?, updated) WHERE id = ?",
        updates,
    )
    db.executemany("INSERT INTO runweave_entries VALUES (?, ?, ?)", entries)

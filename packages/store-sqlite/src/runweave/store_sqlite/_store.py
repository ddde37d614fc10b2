"""The store, and the connections that each event loop has to its file."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from runweave.core import SYSTEM_CLOCK, Clock, InvalidInput, StorageError
from runweave.core.store import Database, Group, GroupStore

from ._commit import SET_UP, Committer
from ._connection import Connection, damaged, may_pass
from ._owners import Owners
from ._schema import migrate, pending

T = TypeVar("T")

_WAL_LIMIT = 8 * 2**20
_WAL_CHECK_EVERY = 32
# A commit that lengthens the log waits half as long again for the disk as one that writes over it,
# and the log is new whenever a store is opened. So it is reused after a quarter of the usual size.
_WAL_PAGES = 250
_PAUSE = 0.001  # between tries, since SQLite gives up at once where waiting could deadlock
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
        self.clock = clock

    def __repr__(self) -> str:
        return f"SqliteStore({str(self.path)!r})"

    async def scrub(self) -> None:
        """Rebuild the file and empty its log, so that no byte of what was deleted is left.

        Other writers wait meanwhile. Raises `StorageError` if another connection is in the way for
        longer than `timeout`.
        """
        database = self._session().database
        assert isinstance(database, _File)
        await database.scrub()

    async def _connect(self) -> Database:
        database = _File(self.path, self._timeout, self.clock)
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
            await self._retry_if_locked(self._prepare)
            await self._retry_if_locked(lambda: self._writer.execute_script(SET_UP))
            self._committer = Committer(self._owners, self._clock)
            self._reader = await Connection.open(self._path)
            stack.pop_all()

    async def commit(self, group: Group) -> None:
        await self._writer.run(partial(self._commit, group))

    def _commit_later(
        self, form: Callable[[], Group | None], done: Callable[[BaseException | None], None]
    ) -> None:
        """Commit the group that `form` gives once the caller waits, and then call `done`."""
        asyncio.get_running_loop().call_soon(self._hand_over, form, done)

    def _hand_over(
        self, form: Callable[[], Group | None], done: Callable[[BaseException | None], None]
    ) -> None:
        try:
            if (group := form()) is not None:
                self._writer.start(partial(self._commit, group), lambda _, error: done(error))
                return
        except BaseException as error:
            done(error)
            if not isinstance(error, Exception):
                raise
        else:
            done(None)

    def _commit(self, group: Group, db: sqlite3.Connection) -> None:
        """Store a group, on the writer's thread."""
        if not self._joined and group.lease_names:
            self._joined = True
            self._owners.join()
            for owner in self._owners.dead():
                self._end_leases(owner, db)
        deadline = time.monotonic() + self._timeout
        while True:
            last = time.monotonic() >= deadline
            try:
                self._committer.commit(db, group)
                break
            except sqlite3.Error as error:
                if last or not may_pass(error, closing=self.closing):
                    raise
            time.sleep(_PAUSE)
        self._commits += 1
        if self._commits % _WAL_CHECK_EVERY == 0 and _size(f"{self._path}-wal") > _WAL_LIMIT:
            # SQLite rewinds the log only in a pause, which busy processes never leave it.
            with suppress(sqlite3.Error):
                db.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()

    async def fetch(self, sql: str, *args: object) -> Sequence[Any]:
        return await self._retry_if_locked(lambda: self._reader.execute(sql, *args))

    async def leased_until(self, name: str) -> float | None:
        rows = await self.fetch("SELECT until, owner FROM runweave_leases WHERE name = ?", name)
        for until, owner in rows:
            if until > self._clock.time() and not self._owners.is_dead(owner):
                return float(until)
        return None

    async def scrub(self) -> None:
        db = await Connection.open(self._path)  # the writer would build the new file in memory
        try:
            await self._retry_if_locked(lambda: db.execute("VACUUM"))
            deadline = time.monotonic() + self._timeout
            while (await db.execute("PRAGMA wal_checkpoint(TRUNCATE)"))[0][0]:
                if time.monotonic() >= deadline:
                    raise StorageError(
                        f"The store {self._path} still has deleted data in its files, because "
                        "another connection is in a transaction. End that one, and do this again."
                    )
                await asyncio.sleep(0.001)
        finally:
            await db.close()

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            stack.callback(self._owners.leave)
            stack.push_async_callback(self._writer.close)
            await self._reader.close()
            if me := self._owners.me:
                await self._writer.run(partial(self._end_leases, me))

    async def _retry_if_locked(self, work: Callable[[], Awaitable[T]]) -> T:
        deadline = time.monotonic() + self._timeout
        while True:
            last = time.monotonic() >= deadline  # asked first: a blocked loop must not use it up
            try:
                return await work()
            except StorageError as error:
                if last or not may_pass(error.__cause__, closing=self.closing):
                    raise
            await asyncio.sleep(_PAUSE)

    async def _prepare(self) -> None:
        db = self._writer
        migrations = await pending(db, self._path)
        # SQLite reads a cut last page as zeros. With a log, it is one that a checkpoint will mend.
        [(page,)] = await db.execute("PRAGMA page_size")
        if _size(self._path) % page and not _size(f"{self._path}-wal"):
            raise damaged(self._path)
        await db.execute_script(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            f"PRAGMA journal_size_limit = {_WAL_LIMIT}; PRAGMA wal_autocheckpoint = {_WAL_PAGES}"
        )
        for name in migrations:
            await migrate(db, self._path, name)

    def _end_leases(self, owner: str, db: sqlite3.Connection) -> None:
        """End the leases of an owner that has died or is closing, and remove its lock file."""
        with suppress(sqlite3.Error):  # the file stays, unlocked, which ends them too
            if db.execute("SELECT 1 FROM runweave_leases WHERE owner = ?", [owner]).fetchall():
                ending = "UPDATE runweave_leases SET until = 0, owner = NULL WHERE owner = ?"
                db.execute(ending, [owner])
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
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise StorageError(f"The store {path} is not a file that you may write to. Check the path.")


def _size(path: Path | str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0

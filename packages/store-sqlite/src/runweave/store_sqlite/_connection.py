"""A connection that turns SQLite's errors into runweave's, and keeps stored data out of logs."""

import sqlite3
from collections.abc import Awaitable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import aiosqlite

from runweave.core import CorruptData, InvalidInput, RunweaveError, StorageError

T = TypeVar("T")

STALE = "runweave: stale read"

# SQLite's own waits grow to 100 ms, which starves a writer among busy ones. So each try is short.
_ONE_TRY = 0.02

_UNWRITABLE = (
    "cannot be opened for writing. Check that it is a file, and that you may write to it and to "
    "its folder."
)
_FAULTS = {
    sqlite3.SQLITE_BUSY: (
        "is locked by another connection, for longer than `timeout` allows. End that one's "
        "transaction and run again."
    ),
    sqlite3.SQLITE_FULL: "cannot grow, because the disk is full. Make room and run again.",
    sqlite3.SQLITE_IOERR: (
        "could not be read or written: the disk may be full or failing. Make room, or mend it, "
        "and run again."
    ),
    sqlite3.SQLITE_READONLY: _UNWRITABLE,
    sqlite3.SQLITE_CANTOPEN: _UNWRITABLE,
    sqlite3.SQLITE_PERM: _UNWRITABLE,
}


def damaged(path: Path) -> CorruptData:
    return CorruptData(
        f"The store {path} is damaged or cut short, and was left as it is. Restore it from a "
        "backup, or use another file."
    )


def _code(error: BaseException | None) -> int:
    """Give an error's primary SQLite result code, or 0 if it did not come from SQLite itself."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_stale(error: StorageError) -> bool:
    """Say whether another connection changed a row after a commit had read it."""
    return str(error.__cause__) == STALE


def is_locked(error: StorageError) -> bool:
    return _code(error.__cause__) == sqlite3.SQLITE_BUSY


def _translate(error: Exception, path: Path) -> RunweaveError:
    store, reason = (
        f"The store {path}",
        sqlite3.SQLITE_BUSY if str(error) == STALE else _code(error),
    )
    if reason == sqlite3.SQLITE_TOOBIG or isinstance(error, UnicodeEncodeError | OverflowError):
        return InvalidInput(f"{store} takes only valid Unicode, and at most 1 GB in one entry.")
    if reason == sqlite3.SQLITE_NOTADB:
        return CorruptData(f"{store} is not a SQLite file, and was left as it is. Check the path.")
    if reason in _FAULTS:
        return StorageError(f"{store} {_FAULTS[reason]}")
    if reason in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CONSTRAINT, 0):
        return damaged(path)
    return StorageError(f"{store} failed: {error}. Check it with `PRAGMA integrity_check`.")


class _Unlogged(list[Any]):
    """Parameters that print as nothing, since aiosqlite logs the ones it is given."""

    def __repr__(self) -> str:
        return "[...]"


class Connection:
    """A SQLite connection on a thread of its own. Each statement commits by itself."""

    def __init__(self, db: aiosqlite.Connection, path: Path) -> None:
        self._db = db
        self._path = path

    @classmethod
    async def open(cls, path: Path) -> Self:
        try:
            return cls(await aiosqlite.connect(path, isolation_level=None, timeout=_ONE_TRY), path)
        except sqlite3.Error as error:
            raise _translate(error, path) from error

    async def execute(self, sql: str, *args: object) -> list[Any]:
        return list(await self._call(self._db.execute_fetchall(sql, _Unlogged(args))))

    async def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        await self._call(self._db.executemany(sql, _Unlogged(rows)))

    async def execute_script(self, sql: str) -> None:
        await self._call(self._db.executescript(sql))

    async def _call(self, call: Awaitable[T]) -> T:
        try:
            return await call
        except (sqlite3.Error, UnicodeError, OverflowError) as error:
            # Python's own errors, which have no code, quote the data.
            raise _translate(error, self._path) from (error if _code(error) else None)
        except ValueError:
            raise StorageError(f"The store {self._path} was closed while in use.") from None

    async def close(self) -> None:
        await self._db.close()

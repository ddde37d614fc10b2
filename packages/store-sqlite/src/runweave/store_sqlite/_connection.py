"""A connection that runs a whole function in one hop to its thread, and translates its errors."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import aiosqlite

from runweave.core import CorruptData, InvalidInput, RunweaveError, StorageError

T = TypeVar("T")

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


def code(error: BaseException) -> int:
    """Give an error's primary SQLite result code, or 0 if it did not come from SQLite itself."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def damaged(path: Path) -> CorruptData:
    return CorruptData(
        f"The store {path} is damaged or cut short, and was left as it is. Restore it from a "
        "backup, or use another file."
    )


def _translate(error: Exception, path: Path) -> RunweaveError:
    store, reason = f"The store {path}", code(error)
    if reason == sqlite3.SQLITE_TOOBIG or isinstance(error, UnicodeEncodeError | OverflowError):
        return InvalidInput(f"{store} takes only valid Unicode, and at most 1 GB in one entry.")
    if reason == sqlite3.SQLITE_NOTADB:
        return CorruptData(f"{store} is not a SQLite file, and was left as it is. Check the path.")
    if reason in _FAULTS:
        return StorageError(f"{store} {_FAULTS[reason]}")
    if reason in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CONSTRAINT, 0):
        return damaged(path)
    return StorageError(f"{store} failed: {error}. Check it with `PRAGMA integrity_check`.")


class _Job(Generic[T]):
    """Its repr shows nothing of the work, since aiosqlite logs what it is given."""

    result: T

    def __init__(self, work: Callable[[sqlite3.Cursor], T]) -> None:
        self.work = work


class _RunsJobs(sqlite3.Connection):
    """aiosqlite has no call that runs a function, but it hands any parameters to `execute`."""

    def execute(self, sql: str, job: Any = (), /) -> sqlite3.Cursor:
        cursor = self.cursor()
        job.result = job.work(cursor)
        return cursor


class Connection:
    """A SQLite connection on a thread of its own."""

    def __init__(self, db: aiosqlite.Connection, path: Path) -> None:
        self._db = db
        self._path = path

    @classmethod
    async def open(cls, path: Path) -> Self:
        try:
            db = await aiosqlite.connect(
                path, factory=_RunsJobs, isolation_level=None, timeout=_ONE_TRY
            )
        except sqlite3.Error as error:
            raise _translate(error, path) from error
        return cls(db, path)

    async def run(self, work: Callable[[sqlite3.Cursor], T]) -> T:
        job: Any = _Job(work)
        try:
            await self._db.execute_fetchall("", job)
        except RunweaveError:
            raise
        except (sqlite3.Error, UnicodeError, OverflowError) as error:
            # The errors of Python's own, which have no code, quote the data.
            raise _translate(error, self._path) from (error if code(error) else None)
        except ValueError:
            raise StorageError(f"The store {self._path} was closed while in use.") from None
        result: T = job.result
        return result

    async def close(self) -> None:
        await self._db.close()

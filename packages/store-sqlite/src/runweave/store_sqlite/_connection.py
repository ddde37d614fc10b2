"""A connection on a thread of its own, which turns SQLite's errors into runweave's."""

import asyncio
import sqlite3
import threading
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self, TypeVar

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


def may_pass(error: BaseException | None, *, closing: bool) -> bool:
    """Say whether SQLite's error comes from a row that has just changed, or a lock to wait for."""
    return str(error) == STALE or (_code(error) == sqlite3.SQLITE_BUSY and not closing)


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


_Then = Callable[[Any, BaseException | None], None]
_Job = tuple[Callable[[], Any], Path, asyncio.AbstractEventLoop, _Then]


class Connection:
    """Runs whole functions on its thread, in order. Each statement commits by itself.

    The thread is not an executor's, since those take no work once the interpreter begins to exit,
    and a lease may still need renewing then.
    """

    _db: sqlite3.Connection

    def __init__(self, path: Path) -> None:
        self._path = path
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._stop = weakref.finalize(self, self._jobs.put, None)
        self._stop.atexit = False  # an application's own exit handler may use the store
        self._is_open = True
        threading.Thread(
            target=_serve, args=[self._jobs], name="runweave-sqlite", daemon=True
        ).start()

    @classmethod
    async def open(cls, path: Path) -> Self:
        self = cls(path)
        try:
            self._db = await self._call(
                lambda: sqlite3.connect(path, isolation_level=None, timeout=_ONE_TRY)
            )
        except BaseException:
            self._stop()
            raise
        return self

    def run(self, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        """Call `work` on the thread. Cancelling the wait does not stop it."""
        return self._call(lambda: work(self._db))

    def start(self, work: Callable[[sqlite3.Connection], object], then: _Then) -> None:
        """Call `work` on the thread, and `then` on this event loop with its result and error."""
        self._start(partial(work, self._db), then)

    def execute(self, sql: str, *args: object) -> asyncio.Future[list[Any]]:
        return self._call(lambda: self._db.execute(sql, args).fetchall())

    async def execute_script(self, sql: str) -> None:
        await self._call(lambda: self._db.executescript(sql).close())

    def _call(self, work: Callable[[], T]) -> asyncio.Future[T]:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._start(work, partial(_settle, done))
        return done

    def _start(self, work: Callable[[], object], then: _Then) -> None:
        if not self._is_open:
            raise StorageError(f"The store {self._path} was closed while in use.")
        self._jobs.put((work, self._path, asyncio.get_running_loop(), then))

    async def close(self) -> None:
        closed = self._call(self._db.close)
        self._is_open = False
        self._stop()
        await closed


def _serve(jobs: SimpleQueue[_Job | None]) -> None:
    while job := jobs.get():
        _do(*job)
        del job  # or it would keep its result, and its connection, until the next one


def _do(work: Callable[[], Any], path: Path, loop: asyncio.AbstractEventLoop, then: _Then) -> None:
    result = None
    failure: BaseException | None = None
    try:
        result = work()
    except (sqlite3.Error, UnicodeError, OverflowError) as error:
        failure = _translate(error, path)
        failure.__cause__ = error if _code(error) else None  # Python's own errors quote the data
    except BaseException as error:
        failure = error
    try:
        loop.call_soon_threadsafe(then, result, failure)
    except RuntimeError:  # the loop has closed, so nothing awaits this
        return


def _settle(done: asyncio.Future[Any], result: object, failure: BaseException | None) -> None:
    if done.cancelled():
        return
    if failure is None:
        done.set_result(result)
    else:
        done.set_exception(failure)

"""One event loop's writes to a SQL store, which wait here to be committed in groups.

One transaction is in flight at a time, outside its callers' tasks, so no cancellation of theirs
reaches it. The writes that arrive meanwhile form the next group.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from .._values.errors import StorageError
from .group import Database, Group, Write
from .later import Done, copy_of, in_task

_LARGEST_GROUP = 128

_Form = Callable[[], Group | None]


class WriteQueue:
    """A database with a thread of its own may have `_commit_later(form, done)`, to need no task."""

    def __init__(self, database: Database) -> None:
        # Of its class, since a wrapper that passes on what it does not know has its own `commit`.
        commit_later = getattr(type(database), "_commit_later", _commit_in_task)
        self._commit_later: Callable[[_Form, Done], None] = partial(commit_later, database)
        self._waiting: list[Write] = []
        self._in_flight: list[Write] = []
        self._unreleased: list[Write] = []
        self._alone = 0  # how many of the first that wait must each be tried by itself
        self._is_busy = False
        self._emptied: asyncio.Future[None] | None = None

    def submit(self, write: Write) -> asyncio.Future[None]:
        """Add a write, and give a future for its end. Cancelling that does not stop it."""
        future = asyncio.get_running_loop().create_future()
        write.done = partial(_settle, future)
        self.add(write)
        return future

    def add(self, write: Write) -> None:
        self._waiting.append(write)
        if not self._is_busy:
            self._commit_later(self._form_group, self._end_group)
            self._is_busy = True

    async def emptied(self) -> None:
        """Return once every write has ended."""
        while self._is_busy:
            self._emptied = asyncio.get_running_loop().create_future()
            await self._emptied

    def _form_group(self) -> Group | None:
        size = 1 if self._alone else _size_of_group(len(self._waiting))
        writes = self._in_flight = self._unreleased + self._waiting[:size]
        self._unreleased, self._waiting = [], self._waiting[size:]
        if self._alone:
            self._alone -= 1
        for write in writes.copy():
            if write.take is not None:
                appends, write.take = write.take(), None
                if appends is None:
                    writes.remove(write)
                    _end(write, None)
                else:
                    write.appends = appends
        return Group(writes) if writes else None

    def _end_group(self, error: BaseException | None) -> None:
        writes, self._in_flight = self._in_flight, []
        if isinstance(error, StorageError):
            # Retry these with the next group, or their runs cannot resume until the leases expire.
            self._unreleased += [write for write in writes if write.method == "release"]
        elif isinstance(error, Exception):
            if len(writes) > 1:  # one of them may be at fault
                self._alone += len(writes)
                self._waiting, writes = writes + self._waiting, []
        elif error is not None:  # the event loop is ending
            writes, self._waiting, self._alone = writes + self._waiting, [], 0
        if self._waiting:  # first, so that the next group is stored while these writers go on
            self._commit_later(self._form_group, self._end_group)
        else:
            self._is_busy = False
            if self._emptied is not None:
                _settle(self._emptied, None)
        for write in writes:
            _end(write, write.refusal if error is None else copy_of(error))


def _size_of_group(waiting: int) -> int:
    """Halve a long queue, so that the writers of one half work while the other is being stored."""
    return waiting if 2 * waiting <= _LARGEST_GROUP else min(waiting - waiting // 2, _LARGEST_GROUP)


def _commit_in_task(database: Database, form: _Form, done: Done) -> None:
    async def commit() -> None:
        if (group := form()) is not None:
            await database.commit(group)

    in_task(commit, done)


def _end(write: Write, error: BaseException | None) -> None:
    done, write.done = write.done, None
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

"""Reads headers from a SQL store's table. Those asked for at the same time share one query.

A query begins only after all of its callers have asked, so each sees every write that had ended
before it asked. None waits for an earlier query.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from .._values.errors import CorruptData, StorageError
from .._values.json import load_entry
from .later import copy_of, start_later
from .protocol import Header
from .read_ahead import TAIL, HeaderWithTail

_COLUMNS = "name, kind, root, status, summary, start, length, created, updated, id"
HEADERS = f"SELECT {_COLUMNS} FROM runweave_streams WHERE "
_TYPES = (str, str | None, str | None, str | None, str, int, int, float, float, int)
_LAST_TIME = 6e10  # as far as a datetime reaches
_SIZES = (1, 4, 16, 64, 256)  # few, since the database prepares a statement for each
_MOST_WITH_TAILS = 64


class _Form(NamedTuple):
    """What the reads that share a query have in common."""

    tails: int
    """How many streams each wants with their last entries. With none, each wants one header."""
    by_root: bool


class _Read(NamedTuple):
    streams: Sequence[str]
    root: str | None
    rows: asyncio.Future[list[Any]]


_ONE_HEADER = _Form(0, False)


class HeaderReads:
    """One event loop's queries for headers by name or by root."""

    def __init__(self, fetch: Callable[..., Awaitable[Sequence[Any]]]) -> None:
        self._fetch = fetch
        self._next: dict[_Form, list[_Read]] = {}
        self._queries: dict[asyncio.Task[None], tuple[_Form, list[_Read]]] = {}

    def header(self, stream: str) -> asyncio.Future[list[Any]]:
        """Give a stream's row, if it has one."""
        return self._ask(_ONE_HEADER, (stream,), None)

    def with_tails(self, streams: Sequence[str], root: str | None) -> asyncio.Future[list[Any]]:
        """Give the rows for `read_ahead`, which `tails_of` reads."""
        return self._ask(_Form(len(streams), root is not None), streams, root)

    def _ask(
        self, form: _Form, streams: Sequence[str], root: str | None
    ) -> asyncio.Future[list[Any]]:
        loop, reads = asyncio.get_running_loop(), self._next.get(form)
        if reads is None or len(reads) == (_MOST_WITH_TAILS if form.tails else _SIZES[-1]):
            reads = self._next[form] = []
            query = start_later(self._answer(form, reads))
            self._queries[query] = form, reads
            query.add_done_callback(self._end)
        reads.append(_Read(streams, root, rows := loop.create_future()))
        return rows

    async def _answer(self, form: _Form, reads: list[_Read]) -> None:
        if self._next.get(form) is reads:
            del self._next[form]
        size = next(size for size in _SIZES if size >= len(reads))
        padded = reads + reads[:1] * (size - len(reads))
        names = [name for read in padded for name in read.streams]
        roots = [read.root for read in padded] if form.by_root else names if form.tails else ()
        try:
            rows = await self._fetch(_query(form, size), *names, *roots)
        except Exception as error:
            if len(reads) > 1 and not isinstance(error, StorageError):  # one name may be at fault
                for read in reads:
                    await self._answer(form, [read])
            else:
                _fail(reads, error)
            return
        found: dict[str, list[Any]] = {}
        for row in rows:
            found.setdefault(row[2 if form.by_root else 0], []).append(row)
        for read in reads:
            if not read.rows.done():
                keys = read.streams if read.root is None else (read.root,)
                read.rows.set_result([row for key in keys for row in found.get(key, ())])

    def _end(self, query: asyncio.Task[None]) -> None:
        form, reads = self._queries.pop(query)
        if self._next.get(form) is reads:  # it was cancelled before it began
            del self._next[form]
        if query.cancelled():
            _fail(reads, StorageError("The store was closed while in use."))

    async def close(self) -> None:
        """End the queries that are left once the database has closed."""
        if queries := list(self._queries):
            for query in queries:
                query.cancel()
            await asyncio.wait(queries)


def _fail(reads: list[_Read], error: Exception) -> None:
    for read in reads:
        if not read.rows.done():
            read.rows.set_exception(copy_of(error))


def header_of(row: Any) -> Header:
    """Read a row of `HEADERS`, raising `CorruptData` if it is damaged."""
    name, kind, root, status, summary, *rest = row
    typed = all(map(isinstance, row, _TYPES))  # SQLite's columns take any type
    if typed and all(abs(time) < _LAST_TIME for time in rest[2:4]):
        with suppress(CorruptData):
            return Header(name, kind, root, status, load_entry(summary), *rest)
    raise CorruptData(
        f"The stream {name!r} cannot be read: its header is damaged. "
        "Restore the store from a backup.",
        metadata={"store.stream": str(name), "store.position": rest[-1]},
    )


def page_of(rows: Iterable[Any], before: int | None) -> list[Header]:
    """Read rows that were asked for newest first.

    A damaged index can give them in another order, and whoever asks page by page would never end.
    """
    page = [header_of(row) for row in rows]
    for header in page:
        if before is not None and header.position >= before:
            raise CorruptData(
                "The store's list of streams is damaged: it is out of order. "
                "Restore the store from a backup."
            )
        before = header.position
    return page


@lru_cache(maxsize=64)
def _query(form: _Form, size: int) -> str:
    """Give the SQL for `size` reads. It takes their names, and with tails, those again or roots."""
    names = f"name IN (?{', ?' * (size * max(form.tails, 1) - 1)})"
    if not form.tails:
        return HEADERS + names
    roots = f"root IN (?{', ?' * (size - 1)})"
    return (
        f"SELECT {_COLUMNS}, seq, entry FROM runweave_streams LEFT JOIN runweave_entries"
        f" ON stream = CASE WHEN {names} THEN id END"
        f" AND seq >= length - {TAIL} AND seq < length"  # with both bounds, the index is used
        f" WHERE {roots if form.by_root else names}"
    )


def tails_of(rows: Iterable[Any]) -> list[Header]:
    """Read the rows of `HeaderReads.with_tails`, and give the headers newest first."""
    found: dict[str, HeaderWithTail] = {}
    for *columns, offset, text in rows:
        if (header := found.get(columns[0])) is None:
            fields: list[Any] = [*columns[:4], header_of(columns).summary, *columns[5:]]
            header = found[columns[0]] = HeaderWithTail(*fields)
        if type(offset) is int:
            header.tail[offset] = text
    return sorted(found.values(), key=lambda header: -header.position)

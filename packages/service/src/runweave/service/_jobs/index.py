"""The status in a job's header, which is written so that sorting it finds the jobs that are due.

    queued PROGRAM KEY            wants a worker
    running PROGRAM KEY WORKER    claimed, for as long as that worker's lease lives
    sleeping PROGRAM TIME         is to be looked at from then, in milliseconds
    unpaid PROGRAM TERMS TIME     the same, and as soon as its account no longer has those terms
    submitted                     is left to the Temporal workflow that its submitter starts
    waiting, waiting_elsewhere, completed, failed, cancelled

A status is all that the index reads, so it works on an encrypted store. KEY and TERMS are digests,
which such a store encrypts. So only the store knows in which order they come.
"""

import math
from collections.abc import Container
from dataclasses import dataclass
from urllib.parse import quote, unquote

from runweave.core import Store, digest

KIND = "job"
SUBMITTED = "submitted"
WAITING_ELSEWHERE = "waiting_elsewhere"
"""A reply would go to another execution, as under a store-wide key."""
NO_KEY = "-"
ALL = 2**31 - 1

_LAST_MILLISECOND = 10**15 - 1


def stream_of(id: str) -> str:
    return f"{KIND}:{id}"


def key_digest(key: str | None) -> str:
    return NO_KEY if key is None else digest(key)[:32]


def status_of(state: str, program: str, *rest: str) -> str:
    return " ".join((state, quote(program, safe=""), *rest))


def time_text(time: float) -> str:
    return f"{math.floor(min(max(0, time * 1000), _LAST_MILLISECOND)):015d}"


def prefix_of(state: str, program: str | None = None) -> str:
    return f"{state} " if program is None else status_of(state, program, "")


def end_of(prefix: str) -> str:
    """Give the first text after all that begin with a prefix, which ends in a space."""
    return prefix[:-1] + "!"


@dataclass(frozen=True, slots=True)
class Row:
    """A job as the index has it."""

    id: str
    status: str
    length: int

    @property
    def program(self) -> str:
        return unquote(self.status.split(" ")[1])

    @property
    def key(self) -> str:
        return self.status.split(" ")[2]

    @property
    def worker(self) -> str:
        return self.status.split(" ")[3]

    @property
    def time(self) -> float:
        return int(self.status.split(" ")[-1]) / 1000


class Index:
    """One look at the index. A store without `statuses` has all its jobs listed, once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._listed: list[Row] | None = None

    def only(self, row: Row) -> "Index":
        """Give an index of just this row, which reads nothing."""
        index = Index(self._store)
        index._listed = [row]
        return index

    async def rows(self, state: str, program: str | None = None, limit: int = ALL) -> list[Row]:
        """List the jobs that are queued, running, sleeping or unpaid."""
        prefix = prefix_of(state, program)
        return await self.between(prefix, end_of(prefix), limit)

    async def firsts(self, state: str, programs: Container[str]) -> list[Row]:
        """Give the first job in a state of each program, without a query for each that has none."""
        found, low = [], prefix_of(state)
        # Statuses are not compared here, since an encrypted store has them in another order.
        while rows := await self.between(low, end_of(prefix_of(state)), 1):
            found += [row for row in rows if row.program in programs]
            low = end_of(prefix_of(state, rows[0].program))
        return found

    async def due(self, program: str, now: float, limit: int) -> list[Row]:
        """List the sleeping jobs whose times have come, earliest first."""
        last = status_of("sleeping", program, time_text(now))
        return await self.between(prefix_of("sleeping", program), f"{last} ", limit)

    async def with_status(self, status: str, limit: int = ALL) -> list[Row]:
        """List the jobs whose status is one word."""
        return await self.between(status, f"{status} ", limit)

    async def between(self, low: str, high: str, limit: int) -> list[Row]:
        """As `Indexed.statuses`, for jobs."""
        statuses = getattr(self._store, "statuses", None)
        if statuses is not None and self._listed is None:
            return _rows(await statuses(low, high, limit))
        if self._listed is None:
            headers = await self._store.headers(kind=KIND)
            headers = sorted(headers, key=lambda header: (header.status or "", header.position))
            self._listed = _rows([(h.stream, h.status or "", h.length) for h in headers])
        return [row for row in self._listed if low <= row.status < high][:limit]


def _rows(found: list[tuple[str, str, int]]) -> list[Row]:
    mark = stream_of("")
    jobs = (row for row in found if row[0].startswith(mark))
    return [Row(name.removeprefix(mark), status, length) for name, status, length in jobs]

"""Queues the resting jobs that have become due, and finds those whose workers have died.

Whoever stores an answer, a signal or a cancel request only makes a control stream `unread`. One
write then marks it read and queues the job, so a crash at any point loses no wake-up.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from runweave.core import Conflict, CorruptData
from runweave.core.extend import Control
from runweave.core.store import Append, Header

from .._jobs.index import SUBMITTED, WAITING_ELSEWHERE, Index, Row, end_of, prefix_of, status_of
from .._jobs.job import Job
from .._jobs.workers import is_alive
from .runner import Runner

T = TypeVar("T")

_BATCH = 128
_ACCOUNTS_A_SWEEP = 16


class Waker:
    """Looks for due jobs of a worker's programs. It reads none that sleeps on."""

    def __init__(self, runner: Runner, timer_delay: float) -> None:
        self._runner, self._settings, self._store = runner, runner.settings, runner.settings.store
        self._timer_delay = timer_delay
        self._next_timer = -math.inf
        self._unpaid_from = prefix_of("unpaid")
        self._ignored: set[tuple[str, int]] = set()  # streams at a length: foreign or damaged

    def expect(self, timer: float) -> None:
        """Note a timer that this worker has stored, which may come before the next sweep."""
        self._next_timer = min(self._next_timer, timer)

    async def wake_messaged(self, start: Callable[[Job], Awaitable[bool]]) -> list[tuple[str, str]]:
        """Queue the jobs with unread messages. Give the program and id of each cancelled one.

        `start` may take a job instead, whose message then stays unread until it is claimed.
        """
        cancelled = []

        async def wake(header: Header) -> None:
            id = header.root or ""
            job = await Job.find(self._store, id, is_likely=True)
            if job is not None and job.is_open and job.program not in self._settings.programs:
                self._ignored.add((header.stream, header.length))
                return
            if id in self._runner.busy:  # a notice was quicker
                return
            is_waiting = job is not None and job.is_open and job.is_resting
            if job is not None and is_waiting and await start(job):
                return
            read = await Control.mark_read(self._store, id, header.length)
            if job is not None and is_waiting:
                job = await self._queue(job, read)
            else:  # an attempt that has yet to end finds the message by itself
                await self._store.append([read])
            if job is not None and job.is_queued and job.is_cancelled:
                cancelled.append((job.program, id))

        unread = [h for h in await Control.unread(self._store) if h.root not in self._runner.busy]
        await self._each(wake, (((h.stream, h.length), h) for h in reversed(unread)))
        return cancelled

    async def wake_sleeping(self, index: Index, *, is_sweep: bool) -> None:
        """Queue the jobs whose times have come."""
        now = self._settings.clock.time() - self._timer_delay
        if not is_sweep and now < self._next_timer:
            return
        self._next_timer = math.inf
        for first in await index.firsts("sleeping", self._settings.programs):
            rows = [first]
            if first.time <= now:
                rows = await index.due(first.program, now, _BATCH + len(self._ignored))
                await self._wake_due(rows, now)
            self.expect(rows[0].time if rows else math.inf)  # a past time means: look again

    async def wake_unpaid(self, index: Index) -> None:
        """Queue the jobs whose accounts have other limits or a new period, a few accounts a time.

        The jobs that one account refused lie together, earliest first. If that one is not due,
        none of them is.
        """
        now, first = self._settings.clock.time() - self._timer_delay, prefix_of("unpaid")
        for _ in range(_ACCOUNTS_A_SWEEP):
            if not (rows := await index.between(self._unpaid_from, end_of(first), 1)):
                self._unpaid_from = first
                return
            row = rows[0]
            if row.program not in self._settings.programs:
                self._unpaid_from = end_of(prefix_of("unpaid", row.program))
                continue
            group = status_of("unpaid", row.program, row.key, "")
            if await self._wake_due(rows, now) or (row.id, row.length) in self._ignored:
                rows = await index.between(group, end_of(group), _BATCH + len(self._ignored))
                if await self._wake_due(rows, now):
                    continue  # there may be more
            self._unpaid_from = end_of(group)

    async def _wake_due(self, rows: list[Row], now: float) -> int:
        return await self._each_row(rows, lambda job: job.is_resting and job.needs_worker(now))

    async def wake_others(self, index: Index, *, adopt: bool) -> None:
        """Queue the jobs that another execution's reply is for.

        With `adopt`, do the same for those that were left to a Temporal workflow.
        """
        now = self._settings.clock.time()
        await self._wake_due(await index.with_status(WAITING_ELSEWHERE), now)
        if adopt:
            rows = await index.with_status(SUBMITTED)
            await self._each_row(rows, lambda job: job.index_status == SUBMITTED)

    async def orphans(self, index: Index) -> list[Row]:
        """List the claimed jobs that nobody is running."""
        runner, found = self._runner, []
        alive = {runner.id: False}
        for row in await index.rows("running"):
            if row.id not in runner.busy and row.program in self._settings.programs:
                if row.worker not in alive:
                    alive[row.worker] = await is_alive(self._store, row.worker)
                if not alive[row.worker]:
                    found.append(row)
        return found

    async def _queue(self, job: Job, *along: Append) -> Job:
        return await job.add({"t": "queued", "time": self._settings.clock.time()}, along=along)

    async def _each_row(self, rows: list[Row], is_due: Callable[[Job], bool]) -> int:
        """Queue the jobs that are due, and say how many were."""
        due: list[Job] = []

        async def wake(row: Row) -> None:
            job = await Job.find(self._store, row.id, is_likely=True)
            if job is None or job.length != row.length:
                return
            if job.program not in self._settings.programs:
                self._ignored.add((row.id, row.length))
            elif is_due(job):
                due.append(job)
                await self._queue(job)

        await self._each(wake, (((row.id, row.length), row) for row in rows))
        return len(due)

    async def _each(
        self, work: Callable[[T], Awaitable[None]], items: Iterable[tuple[tuple[str, int], T]]
    ) -> None:
        """Work on many jobs in shared commits. One that is damaged does not hold up the rest."""

        async def guarded(mark: tuple[str, int], item: T) -> None:
            try:
                with suppress(Conflict):  # another worker was first, or there is more to read
                    await work(item)
            except CorruptData as error:
                self._ignored.add(mark)
                self._settings.log.error("%s cannot be woken: %s", mark[0], error)

        wanted = [(mark, item) for mark, item in items if mark not in self._ignored]
        for first in range(0, len(wanted), _BATCH):
            batch = (guarded(*pair) for pair in wanted[first : first + _BATCH])
            for result in await asyncio.gather(*batch, return_exceptions=True):
                if isinstance(result, BaseException):
                    raise result

    def forget_ignored(self) -> None:
        """Look again at what was ignored, since it may have been mended or submitted to us."""
        self._ignored.clear()

"""The loop that looks at the store, and hands the jobs that are due to the engine."""

import asyncio
import math
import time
from contextlib import suppress
from functools import partial

from runweave.core import SYSTEM_CLOCK, CorruptData

from .._jobs.index import Index, Row, stream_of
from .._jobs.job import Job
from .engine import Wake
from .picking import Picker
from .runner import Runner
from .waking import Waker

_SWEEP = 0.5
"""Seconds between looks for dead workers and for other workers' timers."""
_OFFER = 2.0
"""Seconds after which a job that an engine elsewhere has not started is offered again."""
_FORGET = 30.0
_MOST_NOTICES = 4
"""With more messages than this to follow one by one, a look takes them together."""
_REST = 9
"""A worker that has to list all jobs pauses this many times as long as that took."""


class Dispatcher:
    """Polls for one worker. With `is_embedded` no engine keeps timers and schedules for it."""

    def __init__(self, runner: Runner, *, is_embedded: bool) -> None:
        self._runner, self._settings = runner, runner.settings
        self._is_embedded = is_embedded
        # Another engine's timers and schedules come first, unless it cannot see our clock.
        self._keeps_time = is_embedded or runner.settings.clock is not SYSTEM_CLOCK
        self._waker = Waker(runner, 0.0 if self._keeps_time else _OFFER)
        self._picker = Picker(runner.settings)
        self._offered: dict[str, tuple[Row, float]] = {}
        self._resting: dict[Row, float] = {}  # left alone until then, unless they change
        self._orphans: list[Row] = []
        self._new: list[Job] = []
        self._schedules = {schedule.name: -math.inf for schedule in runner.settings.schedules}
        self._swept = self._forgot = -math.inf
        self._changed = asyncio.Event()
        self._messaged = asyncio.Queue[str]()

    def look_soon(self, new: Job | None = None) -> None:
        """Look at the store without waiting for the next poll. A job may be `new` this moment."""
        if new is not None:
            self._new.append(new)
        self._changed.set()

    def notice(self, stream: str | None) -> None:
        """Take a store's word that a stream, or some stream, needs a worker."""
        kind, _, id = (stream or "").partition(":")
        if kind == "control" and self._has_room() and self._messaged.qsize() < _MOST_NOTICES:
            self._messaged.put_nowait(id)
        else:
            self.look_soon()

    async def follow_notices(self, wake: Wake) -> None:
        """Until cancelled, start each job that a notice names, with no look at the others."""
        while True:
            if (id := await self._messaged.get()) not in self._runner.busy:
                with suppress(Exception):  # the look meets it too, and reports it
                    job = await Job.find_to_resume(self._settings.store, id)
                    if job and self._waits_for_us(job) and await self._start_at_once(wake, job):
                        continue
                self.look_soon()

    def _waits_for_us(self, job: Job) -> bool:
        return job.program in self._settings.programs and job.is_open and job.is_resting

    def claimed(self, id: str) -> None:
        self._offered.pop(id, None)

    def ended(self, id: str, job: Job | None) -> None:
        if (offer := self._offered.pop(id, None)) is not None and (job is None or job.is_queued):
            # Refused by damage, a failing store or a limit: asking again at once would spin.
            pause = _OFFER if job is None else self._settings.poll
            self._resting[offer[0]] = time.monotonic() + pause
        if job is not None and job.timer is not None:
            self._waker.expect(job.timer)
        self.look_soon()

    async def run(self, wake: Wake) -> None:
        """Poll until cancelled."""
        is_failing = False
        while True:
            is_prompted = self._changed.is_set()
            self._changed.clear()
            began = time.thread_time()
            try:
                await self._look(wake, is_prompted)
                is_failing = False
            except Exception as error:  # if this task ended, no run would wake again
                if not is_failing:
                    self._settings.log.warning("No run can be woken for now: %s", error)
                is_failing = True
                await asyncio.sleep(_SWEEP)
            pause = self._settings.poll
            if not hasattr(self._settings.store, "statuses"):  # each look lists all its jobs
                pause = max(pause, min((time.thread_time() - began) * _REST, _FORGET))
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._changed.wait()

    async def _look(self, wake: Wake, is_prompted: bool) -> None:
        store, waker, now = self._settings.store, self._waker, time.monotonic()
        new, self._new = self._new, []
        for job in new:
            await self._start_at_once(wake, job)
        if now - self._forgot >= _FORGET:
            self._forgot = now
            waker.forget_ignored()
        for program, id in await waker.wake_messaged(partial(self._start_at_once, wake)):
            await wake(program, id)  # ending a cancelled run takes no place
        # A sweep is put off for a while, sooner than hold up the run that a look was asked for.
        is_sweep, index = now - self._swept >= _SWEEP * (1 + is_prompted), Index(store)
        await waker.wake_sleeping(index, is_sweep=is_sweep)
        if is_sweep:
            self._swept = now
            await waker.wake_unpaid(index)
            await waker.wake_others(index, adopt=self._is_embedded)
            self._orphans = await waker.orphans(index)
        if self._keeps_time:
            await self._fire_schedules()
        if not self._is_embedded:
            await self._review_offers()
        await self._offer(wake)

    def _taken(self) -> set[str]:
        return self._runner.busy | self._offered.keys()

    def _has_room(self) -> bool:
        """Say whether a job could start here now, and pass none that is queued."""
        is_idle = self._is_embedded and not self._picker.has_backlog
        return is_idle and len(self._taken()) < self._settings.concurrency

    async def _start_at_once(self, wake: Wake, job: Job) -> bool:
        """Start a job that is new or has been sent a message, unless it must queue."""
        settings, row = self._settings, Row(job.id, job.index_status, job.length)
        if (
            not self._has_room()
            or settings._limits_of(job.program)
            or job.id in self._taken()
            or row in self._resting
            or not job.is_due(settings.clock.time())
        ):
            return False
        self._offered[job.id], self._runner.loaded[job.id] = (row, time.monotonic()), job
        await wake(job.program, job.id)
        return True

    async def _fire_schedules(self) -> None:
        settings = self._settings
        for schedule in settings.schedules:
            if self._schedules[schedule.name] <= (now := settings.clock.time()):
                try:
                    due = await schedule.fire(settings.store, now)
                except CorruptData as error:
                    settings.log.error("The schedule %r cannot fire: %s", schedule.name, error)
                    due = now + _FORGET
                self._schedules[schedule.name] = math.inf if due is None else due

    async def _review_offers(self) -> None:
        """Forget the offers that another worker has taken up, or that none has for long."""
        for row, made in list(self._offered.values()):
            if row.id not in self._runner.busy:
                header = await self._settings.store.header(stream_of(row.id))
                if not header or header.length != row.length or time.monotonic() - made > _OFFER:
                    self._offered.pop(row.id, None)

    async def _offer(self, wake: Wake) -> None:
        now = time.monotonic()
        self._resting = {row: until for row, until in self._resting.items() if until > now}
        taken = self._taken()
        places = self._settings.concurrency - len(taken)

        def is_free(row: Row) -> bool:
            return row.id not in taken and row not in self._resting

        orphans = list(filter(is_free, self._orphans))
        rows, self._orphans = orphans[: max(places, 0)], orphans[max(places, 0) :]
        offered = [row for row, _ in self._offered.values() if row.status.startswith("queued")]
        index = Index(self._settings.store)
        rows += await self._picker.pick(index, places - len(rows), offered, is_free)
        if rows:  # a notice may have started others meanwhile
            taken = self._taken()
            rows = list(filter(is_free, rows))[: max(self._settings.concurrency - len(taken), 0)]
        self._offered |= {row.id: (row, now) for row in rows}
        offers = (wake(row.program, row.id) for row in rows)
        for result in await asyncio.gather(*offers, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

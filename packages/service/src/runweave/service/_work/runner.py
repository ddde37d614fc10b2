"""Takes one job from due to resting: claims it, attempts it and stores the ending.

A claim names the worker, and lives as long as that worker's lease. It only keeps workers from
doing the same work twice: what makes a takeover safe is the lease on the execution itself.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace

import anyio

from runweave.core import Conflict, JsonObject, StoreError
from runweave.core.extend import GRACE, Control, EarlyLeasing, new_id
from runweave.effect import Inbox

from .._jobs.ending import Ending
from .._jobs.index import key_digest
from .._jobs.job import Job
from .._jobs.workers import is_alive
from .._rules.limit import claims, trim
from .attempt import Attempt
from .settings import Settings

_PROBATION = 2.0
_HOOK_TIMEOUT = 30.0
_LONGEST_REMINDER = 300.0


class Runner:
    """The half of a worker that runs jobs, whichever engine hands them to it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.id = new_id()
        self.is_stopping = False
        self.busy: set[str] = set()
        """The jobs that `advance` is working on."""
        self.loaded: dict[str, Job] = {}
        """Jobs that were read just now, which the next `advance` need not read again."""
        self.on_claim: Callable[[str], None] = lambda id: None
        self.on_end: Callable[[str, Job | None], None] = lambda id, job: None
        self._attempts: set[Attempt] = set()
        self._claiming = asyncio.Lock()
        self._probation = asyncio.Lock()
        self._suspect_ended = asyncio.Event()
        self._suspect_ended.set()

    async def advance(self, program: str, id: str) -> Job | None:
        """Run a program's job if it is due and there is room, and give it as it then is.

        Gives None if it is being run already, here or by another worker that is alive.
        """
        if id in self.busy:
            return None
        self.busy.add(id)
        job = None
        try:
            while True:
                loaded = self.loaded.pop(id, None) or await Job.load(self.settings.store, id)
                if loaded.program != program or self.is_stopping:
                    return (job := loaded)
                with suppress(Conflict):
                    return (job := await self._advance(loaded))
        finally:
            self.busy.discard(id)
            self.on_end(id, job)

    async def _advance(self, job: Job) -> Job | None:
        now = self.settings.clock.time()
        if job.worker not in (None, self.id) and await is_alive(job.store, job.worker or ""):
            return None
        if job.is_due(now):
            async with self._alone() if job.crashes >= 2 else nullcontext():
                if self.is_stopping:
                    return job
                leasing = self.settings._leasing()
                try:
                    job = await self._claim(job, leasing)
                    return await self._attempt(job, leasing) if job.worker == self.id else job
                finally:
                    await leasing.give_back(job.store)
        if job.retry is not None:
            return job if job.is_resting else await self._rest(job, job.retry)
        assert job.ending is not None
        if job.is_resting and not job.needs_worker(now):
            return job
        return await self._store(job, await self._tell(job, job.ending))

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """Start suspects one at a time, so that a run that kills workers gets no other parked."""
        ended = asyncio.Event()
        async with self._probation:
            if not self.is_stopping:
                with anyio.move_on_after(_PROBATION):
                    await self._suspect_ended.wait()
            self._suspect_ended = ended
        try:
            yield
        finally:
            ended.set()

    async def _claim(self, job: Job, leasing: EarlyLeasing) -> Job:
        """Give the job as ours, or as queued if one of its limits has no room."""
        settings, store = self.settings, job.store
        started = {"t": "started", "worker": self.id, "time": settings.clock.time()}
        limits = settings._limits_of(job.program)
        if not limits or job.worker is not None or job.is_cancelled:  # a takeover has its place
            if not settings.programs[job.program].keeps_policies:
                return await job.add(started)
            return await _claim_with_lease(job, started, leasing)
        async with self._claiming:
            now = settings.clock.time()
            rooms = [await limit.room(store, now, 1) for limit in limits]
            if not all(room.allows(key_digest(job.submission.key)) for room in rooms):
                return job if job.is_queued else await job.add({"t": "queued", "time": now})
            places, restarted = await claims(store, rooms, now)
            job = await job.add(started, along=tuple(places))
        with suppress(StoreError):
            await trim(store, restarted)
        return job

    async def _attempt(self, job: Job, leasing: EarlyLeasing) -> Job:
        self.on_claim(job.id)
        self._attempts.add(attempt := Attempt(self.settings, job, leasing))
        if self.is_stopping:
            attempt.interrupt()
        try:
            result = await attempt.make()
            job = attempt.job
            await leasing.give_back(job.store)  # if it ended before its run opened
            if isinstance(result, Ending):
                await self.settings.programs[job.program].ended(job, result)
                result = await self._tell(job, result)
        except asyncio.CancelledError:
            # Its engine has dropped it, so it is no worker's until it is woken or submitted again.
            with anyio.move_on_after(GRACE, shield=True), suppress(StoreError):
                await attempt.job.add({"t": "released", "queued": self.is_stopping})
            raise
        finally:
            self._attempts.discard(attempt)
            attempt.close()
        try:
            job = await self._store(job, result)
        except Conflict:  # it was submitted again, or taken over
            while (job := await Job.load(job.store, job.id)).worker == self.id:
                await Control.queue(job.store, job.id)
                with suppress(Conflict):
                    return await job.add({"t": "released", "queued": True})
        self.settings.log.info("%s: %s", job.id, job.status if job.is_resting else "handed on")
        return job

    async def _store(self, job: Job, result: Ending | JsonObject) -> Job:
        """Store how an attempt ended."""
        entry = result.to_json() if isinstance(result, Ending) else result
        if entry["t"] not in ("waiting", "retrying"):
            return await job.add(entry)
        if entry["t"] == "retrying":  # the run has failed, yet must take signals and a cancel
            await Control.queue(job.store, job.id)
        return await self._rest(job, entry)

    async def _rest(self, job: Job, entry: JsonObject) -> Job:
        """Have a job wait or back off, and queue it again if a message came since it was loaded."""
        try:
            unchanged = await Control.mark_read(job.store, job.id, len(job.control.entries))
            return await job.add(entry, along=(unchanged,))
        except Conflict:
            return await job.add(entry, {"t": "queued", "time": self.settings.clock.time()})

    async def _tell(self, job: Job, ending: Ending) -> Ending:
        """Call the hook for each inbox item that it has not heard of, and note which it took."""
        settings, hook = self.settings, self.settings.on_inbox
        if hook is None:
            return replace(ending, remind_at=None)
        before, told, failed = job.ending.told if job.ending else (), [], False
        is_fresh = ending.error is None and ending is not job.ending
        for item in ending.inbox if is_fresh else await Inbox(job.store).items(job.id):
            try:
                if item.id not in before:
                    async with asyncio.timeout(_HOOK_TIMEOUT):
                        await hook(item)
                told.append(item.id)
            except Exception:
                settings.log.exception("%s: the inbox hook failed, and is called again", job.id)
                failed = True
        remind_at = None
        if failed:
            now = settings.clock.time()
            pause = min(now - item.created.timestamp(), _LONGEST_REMINDER)
            remind_at = now + max(pause, settings.retries.pause)
        return replace(ending, told=tuple(told), remind_at=remind_at)

    def stop(self) -> None:
        """Claim nothing more, and hand on the runs under way as their calls end."""
        self.is_stopping = True
        if self.settings.stops_between_calls:
            for attempt in self._attempts:
                attempt.hand_on()

    def interrupt(self) -> None:
        """Hand on the runs under way now."""
        for attempt in self._attempts:
            attempt.interrupt()


async def _claim_with_lease(job: Job, started: JsonObject, leasing: EarlyLeasing) -> Job:
    """Store a claim, take the run's lease and check any snapshot of the run, in one commit."""
    leasing.ask(job.store, job.id)
    if (snapshot := job.snapshot) is None or not (checks := snapshot.checks()):
        return await job.add(started)
    await asyncio.sleep(0)  # so that the lease is taken before the checks are made
    job = await job.add(started, along=checks)
    leasing.pass_on(job.id, snapshot.headers)
    return job

"""`Handle`: follows one run, from any process."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Generic, TypeVar

from runweave.core import Clock, Outcome, Store
from runweave.effect.extend import repeating_run

from ._jobs.job import Job
from ._jobs.listing import JobInfo, get_job
from ._jobs.requests import cancel_job, repeated, retry_job
from ._rules.program import Program

T_co = TypeVar("T_co", covariant=True)

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class Link:
    """What a service shares with its handles."""

    def __init__(self, store: Store, clock: Clock, programs: dict[str, Program]) -> None:
        self.store, self.clock, self.programs = store, clock, programs
        self.look_soon: Callable[[Job | None], None] | None = None
        """Set while this process works."""
        self._waiters: dict[str, set[asyncio.Queue[Job | None]]] = {}

    def changed(self, new: Job | None = None) -> None:
        """Tell this process's worker, if it has one, that there is something new in the store."""
        if self.look_soon is not None:
            self.look_soon(new)

    def ended(self, id: str, job: Job | None) -> None:
        for endings in self._waiters.get(id, ()):
            endings.put_nowait(job)

    @contextmanager
    def listening(self, id: str) -> Iterator[asyncio.Queue[Job | None]]:
        """Give a job each time that this process's worker has finished with it."""
        self._waiters.setdefault(id, set()).add(endings := asyncio.Queue[Job | None]())
        try:
            yield endings
        finally:
            self._waiters[id].discard(endings)
            if not self._waiters[id]:
                del self._waiters[id]


class Handle(Generic[T_co]):
    """A run that was started on a service. Dropping it, or ceasing to wait, stops nothing."""

    def __init__(self, id: str, link: Link) -> None:
        self.id = id
        """The execution id."""
        self._link = link

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"

    async def result(self, *, wait_for_people: bool = False) -> Outcome[T_co]:
        """Wait until the run completes or needs a person, through its sleeps and retries.

        Raises what the run raised; what is no `RunweaveError` arrives as one that names its type.
        """

        def is_enough(job: Job) -> bool:
            return not job.is_open or bool(not wait_for_people and job.ending and job.ending.inbox)

        return await self._wait(is_enough)

    async def idle(self) -> Outcome[T_co]:
        """Wait until the run has ended or waits for anything: a person, a signal or a time."""
        return await self._wait(lambda job: True)

    async def info(self) -> JobInfo:
        """Say where the run stands, without waiting."""
        return await get_job(self._link.store, self.id)

    async def cancel(self) -> None:
        """Cancel the run, whether it is queued, working or waiting. One that has ended stays."""
        await cancel_job(self._link.store, self.id)
        self._link.changed()

    async def retry(self) -> None:
        """Have the run resumed with its stored input, whatever its state.

        A durable program may call it only inside a tool, or each of its resumes would.
        """
        if (caller := repeating_run("retry", self.id)) is not None:
            raise repeated("`retry`", caller, self.id)
        await self._retry()

    async def _retry(self) -> None:
        await retry_job(self._link.store, self.id, clock=self._link.clock)
        self._link.changed()

    async def _wait(self, is_enough: Callable[[Job], bool]) -> Outcome[Any]:
        link = self._link
        pause = _SHORTEST_PAUSE if link.look_soon is None else _LONGEST_PAUSE
        with link.listening(self.id) as endings:
            job = await Job.load(link.store, self.id)
            if job.is_open and job.worker is None:
                link.changed()  # the caller may just have answered it, or moved a test's clock
            while not (job.is_idle(link.clock.time()) and is_enough(job)):
                left = None
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        left = await endings.get()
                if left is not None and not left.is_open and left.length > job.length:
                    job = left
                else:
                    job = await Job.load(link.store, self.id)
                pause = min(pause * 1.5, _LONGEST_PAUSE)
        outcome, program = job.outcome(), link.programs.get(job.program)
        if program is None or job.ending is None or outcome.status != "completed":
            return outcome
        return replace(outcome, _output=program.decode(job.ending))

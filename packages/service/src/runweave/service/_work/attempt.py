"""One attempt at a claimed job: the program's ordinary `run`, and what to record of it.

Every attempt is a resume, so the usual recovery rules apply to each interrupted effect.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio

from runweave.core import (
    Cancelled,
    Failure,
    InboxItem,
    JsonObject,
    LeaseLost,
    NotFound,
    Outcome,
    Run,
    RunOptions,
    RunweaveError,
    StorageError,
    Waiting,
    execute,
    get_execution,
)
from runweave.core.extend import GRACE, EarlyLeasing, EarlyStart, Handover
from runweave.effect import Approver, ask, withdraw

from .._jobs.ending import Ending, error_json
from .._jobs.index import stream_of
from .._jobs.job import Job
from .._jobs.submission import Submission
from . import blocks
from .settings import Settings

_TRANSIENT = (StorageError, LeaseLost)
_LOST = "this worker lost its lease, as after a freeze, and has stopped working on the run."
_FRESH_CLAIM = 0.5
_STALE_TIMER = 60.0


class Attempt:
    """Runs a job that this worker has claimed."""

    def __init__(self, settings: Settings, job: Job, leasing: EarlyLeasing) -> None:
        self._settings, self._job, self._leasing = settings, job, leasing
        self._program = settings.programs[job.program]
        self._claimed = time.time()
        self._handover = Handover(self._is_still_ours, self._waits_on)
        self._scope = anyio.CancelScope()
        self._parked: str | None = None
        self._is_in_program = False

    @property
    def job(self) -> Job:
        """The job, with any change that the attempt has made to it."""
        return self._job

    def hand_on(self) -> None:
        """Stop the run in place of its next call."""
        self._handover.at_next_call()
        if not self._handover.has_begun:
            self.interrupt()

    def interrupt(self) -> None:
        """Stop the run now."""
        self._handover.now()
        now = asyncio.get_running_loop().time()  # a timer calls this, and anyio's needs a task
        self._scope.deadline = now + GRACE * self._handover.has_begun

    def close(self) -> None:
        """Let go of the handover, which refers back here and would keep the run in a cycle."""
        del self._handover

    async def make(self) -> Ending | JsonObject:
        """Give the job's ending, or else the entry that has it tried again."""
        job, began = self._job, self._settings.clock.time()
        try:
            with self._scope:
                ending = await self._run()
            if self._scope.cancelled_caught:
                return {"t": "released", "queued": True}
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # The program's own exit or cancellation would otherwise end one worker after another.
            if (task := asyncio.current_task()) is not None and task.cancelling():
                raise
            if self._handover.is_done:
                return {"t": "released", "queued": True}
            return self._after_failure(error)
        if ending.wakes_at is not None and ending.wakes_at < began - 1:
            # The run did not get as far as that deadline, and would be woken without a pause.
            ending = replace(ending, wakes_at=began + _STALE_TIMER)
        needs = tuple(item.id for item in ending.inbox if item.id not in job.replied)
        return replace(ending, needs=needs, heard=len(job.control.entries), parked=self._parked)

    def _after_failure(self, raised: BaseException) -> Ending | JsonObject:
        job, settings = self._job, self._settings
        errors = blocks.leaves(raised)
        transient = next((error for error in errors if isinstance(error, _TRANSIENT)), None)
        is_safe = blocks.is_safe(raised)
        error = transient or (errors[0] if is_safe else raised)
        if not isinstance(error, RunweaveError):
            settings.log.error("%s: the program raised", job.id, exc_info=raised)
            name = self._program.entry.name
            said = Failure.of(error)  # its text is for operators, and this message is for callers
            return Ending.of_error(RunweaveError(f"{name!r} raised {said}. See the worker's log."))
        if not (transient or (is_safe and job.failures < settings.retries.failures)):
            settings.log.warning("%s: %s", job.id, error)
            return Ending.of_error(error)
        pause = settings.retries._pause_after(job.failures) * random.uniform(1, 1.25)
        if isinstance(error, LeaseLost):
            settings.log.warning("%s: %s", job.id, _LOST)
        else:
            settings.log.warning("%s: to be retried in %.1f s: %s", job.id, pause, error)
        at = settings.clock.time() + pause
        return {"t": "retrying", "at": at, "failures": job.failures + 1, "error": error_json(error)}

    async def _run(self) -> Ending:
        try:
            await self._apply_cancel()
            if (parked := await self._stay_parked()) is not None:
                return parked
        except Cancelled:
            if self._program.is_guarded:
                await self._screen_cancelled()
            raise
        if self._program.is_guarded:
            await self._screen()
        job, handover = self._job, self._handover
        try:
            outcome = await self._run_program()
        except Exception as error:
            if handover.is_done:
                raise
            if handover.blocked_by is None or not blocks.waits_on(job.id, error):
                # If the same request has been run before, it is the code that has changed.
                if job.attempts == 1 or not blocks.is_conflict(error):
                    raise
                why = _NO_LONGER_FITS.format(str(error).rstrip("."))
                if (parked := await self._park(f"parked-{job.length}", why)) is None:
                    raise
                return parked
        if handover.blocked_by is None:
            return self._program.ending_of(outcome)
        self._settings.log.warning("%s: waits: %s", job.id, handover.blocked_by)
        return await blocks.ending_of(job, handover.blocked_by, self._settings)

    async def _screen(self) -> None:
        """Apply the guards to a text that was submitted without them, and keep only the result."""
        try:
            screened = await self._program.screen(self._job.submission)
        except Exception as error:
            if self._program.is_refusal(error):
                await self._keep_only(None)
            raise
        await self._keep_only(screened)

    async def _screen_cancelled(self) -> None:
        """As `_screen`. A guard that fails, is slow or may kill workers holds up no cancel."""
        job, screened = self._job, None
        if not self._program.awaits_guard(job.submission):
            screened = job.submission
        elif job.crashes == 1 and job.parked is None:
            with anyio.move_on_after(GRACE), suppress(Exception):
                screened = await self._program.screen(job.submission)
        await self._keep_only(screened)

    async def _keep_only(self, screened: Submission | None) -> None:
        """Put what the guards made of the job's text in its place, or with None, delete it."""
        if screened is not (stored := self._job.submission):
            await self._leasing.give_back(self._job.store)  # nothing renewed it meanwhile
            screened = screened or replace(stored, input=None, is_screened=True)
            self._job = await self._job.with_input(screened)
        await self._job.drop_earlier()

    async def _run_program(self) -> Outcome[Any]:
        self._is_in_program, self._handover.blocked_by = True, None
        try:
            return await self._program.run(self._job.submission, self._options())
        finally:
            self._is_in_program = False

    def _waits_on(self, error: BaseException) -> Waiting | None:
        if self._is_in_program:
            return blocks.waits_on(self._job.id, error)
        return error if isinstance(error, Waiting) else None  # so a replay does not expect it

    def _options(self) -> RunOptions:
        job, settings, asked = self._job, self._settings, self._job.submission
        options = self._basic_options()
        approver = [] if asked.approved_by is None else [Approver(_approve, by=asked.approved_by)]
        # A program's own code may look for its execution, which a first attempt has yet to store.
        early = [EarlyStart()] if job.ending is not None or self._program.is_agent else []
        options["policies"] = [*approver, *early, *options["policies"], *settings.policies]
        options["journal"] = settings.journal
        if asked.timeout is not None and job.began is not None:
            options["timeout"] = job.began + asked.timeout - settings.clock.time()
        return options

    def _basic_options(self) -> RunOptions:
        job, settings = self._job, self._settings
        stored: Any = job.submission.options
        options = RunOptions(store=job.store, id=job.id, budget=job.submission.budget)
        options["clock"], options["policies"] = settings.clock, [self._leasing, self._handover]
        options.update(stored)
        return options

    async def _execute(self, work: Callable[[Run], Awaitable[None]]) -> Outcome[None]:
        """Act inside the job's execution, without starting its program."""
        name = self._program.entry.name
        with suppress(NotFound):
            name = (await get_execution(self._job.store, self._job.id)).name
        return await execute(work, name, **self._basic_options())

    async def _apply_cancel(self) -> None:
        """Record a cancel request, and raise if it is for this job.

        One that was meant for an earlier submission is used up here, or it would stop this one.
        """
        job = self._job
        if job.control.cancelled_since(0) and await job.control.stops_next_run(job.store):
            with suppress(Cancelled):
                await self._execute(_stop)
        if job.is_cancelled:
            raise Cancelled(f"{job.id!r} was cancelled on request.")

    async def _stay_parked(self) -> Ending | None:
        """Park a run that keeps killing workers, or take up the answer to an earlier parking."""
        job, deaths = self._job, self._job.crashes - 1
        if deaths >= self._settings.retries.crashes:
            return await self._park(f"parked-{job.length - job.crashes}", _KILLS_WORKERS)
        if job.parked is None:
            return None
        asked = (i.prompt for i in job.ending.inbox if i.subject == _PARKED) if job.ending else ()
        return await self._park(job.parked, next(iter(asked), None))

    async def _park(self, name: str, prompt: str | None) -> Ending | None:
        """Ask a person whether to try the run again. Give None if it may go on."""
        job, may_go_on = self._job, False

        async def consult(run: Run) -> None:
            nonlocal may_go_on
            # In the run itself, this would be taken for a rewording of the program's own question.
            async with run.child("runweave.parked", quiet=True) as own:
                if prompt is None:  # submitting it again was the answer
                    await withdraw(own, name)
                elif not (await ask(own, name, prompt, kind="approval", subject=_PARKED)).approved:
                    raise Cancelled(f"{job.id!r} was parked, and a person chose not to retry it.")
            may_go_on = True
            raise Waiting([])  # which leaves the execution unfinished

        outcome = await self._execute(consult)
        if may_go_on:
            return None
        self._settings.log.error("%s: parked in the inbox. %s", job.id, prompt)
        self._parked = name
        return Ending.of_outcome(outcome)

    async def _is_still_ours(self) -> bool:
        """Look again after a freeze or a long wait, in which another worker may have ended it."""
        if abs(time.time() - self._claimed) < _FRESH_CLAIM:
            return True
        header = await self._job.store.header(stream_of(self._job.id))
        return header is not None and header.status == self._job.index_status


_PARKED = "parked"
_KILLS_WORKERS = (
    "Several workers in a row died while they ran this, so it may be what kills them. Try it again?"
)
_NO_LONGER_FITS = "The program no longer fits this run: {}. Once that is mended, try it again?"


async def _stop(run: Run) -> None:
    await run.execution.refresh()
    run.cancel()


async def _approve(item: InboxItem) -> str | None:
    return "yes" if item.kind == "approval" else None

"""The activity: the program's ordinary `run`, with heartbeats.

Temporal retries it only when the worker or the store failed. A retry resumes the run, so the
usual recovery rules apply to each interrupted effect.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from runweave.core import (
    Cancelled,
    Conflict,
    InboxItem,
    Journal,
    LeaseLost,
    Leasing,
    NotFound,
    Run,
    RunOptions,
    RunweaveError,
    StorageError,
    Store,
    StoreError,
    execute,
    get_execution,
)
from runweave.core.extend import Entrypoint, error_kind, seal
from runweave.core.store import Append
from runweave.effect import Approver

from ._job import Job, cancel
from ._workflow import ACTIVITY

log = logging.getLogger("runweave.temporal")

_TRANSIENT = (StorageError, LeaseLost)


@dataclass(frozen=True, slots=True)
class Attempts:
    """Runs the jobs of one program."""

    program: Entrypoint
    task_queue: str
    store: Store
    leasing: Leasing
    policies: tuple[object, ...]
    journal: Journal | None

    @activity.defn(name=ACTIVITY)
    async def attempt(self, step: dict[str, Any]) -> dict[str, Any]:
        work, pause = asyncio.create_task(self._work(step)), self.leasing.seconds / 4
        try:
            while not work.done():
                if not (await asyncio.wait([work], timeout=pause))[0]:
                    activity.heartbeat()
        except asyncio.CancelledError:
            while not work.done() and await _only_missed_heartbeat():
                await asyncio.wait([work], timeout=pause)
            raise
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
        return work.result()

    async def _work(self, step: dict[str, Any]) -> dict[str, Any]:
        id = step["id"]
        try:
            status, kind = await self._advance(id, step["woken"], stop=step["cancel"])
        except Exception as error:
            permanent = isinstance(error, StoreError) and not isinstance(error, _TRANSIENT)
            log.warning("%s: %s: %s", id, "given up" if permanent else "to be retried", error)
            message = "It is not in the worker's store." if isinstance(error, NotFound) else ""
            raise ApplicationError(
                message or "See the worker's log.",
                type=error_kind(error),
                non_retryable=permanent,
                category=ApplicationErrorCategory.BENIGN,  # or the SDK would log it again
            ) from None
        log.info("%s: %s", id, status)
        return {"v": 1, "status": status, "kind": kind}

    async def _advance(self, id: str, woken: float, *, stop: bool) -> tuple[str, str | None]:
        """Run a job until it is no longer due, and give its status and its error's kind."""
        while (job := await Job.load(self.store, id)).submission.task_queue == self.task_queue:
            if stop:
                await cancel(self.store, id)
                stop = False
            elif job.is_due:
                ending = await self._try(job, woken)
                with suppress(Conflict):
                    await self.store.append([await seal(self.store, ending)])
            else:
                return job.status, job.error_kind
        return "moved to another task queue", Conflict.kind

    async def _try(self, job: Job, woken: float) -> Append:
        try:
            await self._apply_cancel(job)
            options = self._options(job, woken)
            return job.ending(await self.program.run(job.submission.input, **options))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # The program's own exit or cancellation would otherwise be retried on every worker.
            if _is_transient(error):
                raise
            if isinstance(error, RunweaveError):
                log.warning("%s: %s", job.id, error)
                return job.ending(error)
            log.exception("%s: the program raised", job.id)
            message = f"{self.program.name!r} raised {type(error).__name__}. See the worker's log."
            return job.ending(RunweaveError(message))

    def _options(self, job: Job, woken: float) -> RunOptions:
        asked, policies = job.submission, [self.leasing, *self.policies]
        if asked.approved_by is not None:
            policies.insert(0, Approver(_approve, by=asked.approved_by))
        began = asked.time if job.status == "submitted" else woken
        return RunOptions(
            store=self.store,
            id=job.id,
            budget=asked.budget,
            timeout=None if asked.timeout is None else began + asked.timeout - time.time(),
            policies=policies,
            journal=self.journal,
        )

    async def _apply_cancel(self, job: Job) -> None:
        """Record a cancel request without starting the program, and raise if it is for this job.

        One that was meant for an earlier submission is used up here, or it would stop this one.
        """
        if job.control.cancelled_since(0) and await job.control.stops_next_run(self.store):
            name = self.program.name
            with suppress(NotFound):
                name = (await get_execution(self.store, job.id)).name
            with suppress(Cancelled):
                options = RunOptions(store=self.store, id=job.id, budget=job.submission.budget)
                options["policies"] = [self.leasing]
                await execute(_stop, name, **options)
        if job.is_cancelled:
            raise Cancelled(f"{job.id!r} was cancelled on request.")


async def _stop(run: Run) -> None:
    await run.execution.refresh()
    run.cancel()


async def _approve(item: InboxItem) -> str | None:
    return "yes" if item.kind == "approval" else None


async def _only_missed_heartbeat() -> bool:
    """Tell whether Temporal gave this attempt up for a missed heartbeat, and still wants the run.

    Such a run goes on, since interrupting it could leave an effect in doubt for nothing. Its lease
    makes the retry wait, and if the lease has expired, the store rejects this attempt's writes.
    """
    why, info = activity.cancellation_details(), activity.info()
    if why is None or not (why.not_found or why.timed_out) or activity.is_worker_shutdown():
        return False
    handle = activity.client().get_workflow_handle(info.workflow_id or "")
    try:
        described = await handle.describe(rpc_timeout=info.heartbeat_timeout)
    except RPCError as error:
        return error.status != RPCStatusCode.NOT_FOUND
    return (described.run_id, described.close_time) == (info.workflow_run_id, None)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, asyncio.CancelledError):
        return (task := asyncio.current_task()) is not None and task.cancelling() > 0
    if isinstance(error, ExceptionGroup):
        return error.subgroup(_TRANSIENT) is not None
    return isinstance(error, _TRANSIENT)

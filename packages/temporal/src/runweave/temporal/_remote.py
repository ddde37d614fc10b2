"""`Remote`: submits runs to workers and reads their outcomes."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypedDict, Unpack

import anyio
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from runweave.core import (
    Budget,
    DeadlineExceeded,
    NotFound,
    Outcome,
    RunweaveError,
    Store,
    StoreError,
)
from runweave.core.extend import new_id
from runweave.service.engine import (
    Job,
    Runnable,
    Submission,
    cancel_job,
    kept_budget,
    require_name,
    submit,
)
from runweave.service.extend import GuardedProgram, refuse_if_guarded

from ._engine import start_or_wake
from ._workflow import workflow_id

_GRACE = 5.0
_LONGEST_PAUSE = 0.5


class DispatchError(RunweaveError):
    """Temporal cannot be reached, or no longer follows the run. Submitting again resumes it."""

    kind = "dispatch"
    retry = "safe"


class SubmitOptions(TypedDict, total=False):
    """The keyword arguments of `Remote.run`, `submit` and `prepare`."""

    id: str | None
    """The execution id, by default a fresh one. Submitting it again resumes."""
    budget: Budget | None
    """By default a resume keeps the budget that it had. `Budget()` lifts that."""
    timeout: float | None
    """Seconds from the submission, queueing and retries included, and anew from each waking."""
    approved_by: str | None
    """Approve all that asks for approval, under this name. Questions still wait."""
    account: str | None
    """The account to spend from, which must exist. A resume keeps it."""
    labels: Mapping[str, str] | None
    """Labels by which to find the run. A resume keeps them."""


class Remote:
    """The program that the workers of a task queue serve. `store` must be theirs, and open.

    Inputs, results and errors travel through the store, as JSON. An agent with an `on_input`, or a
    workflow that begins with one, must be given as `program`, so that it sees each text here.
    """

    def __init__(
        self, client: Client, store: Store, *, task_queue: str, program: Runnable | None = None
    ) -> None:
        self.task_queue = require_name(task_queue, "A task queue's name")
        """The task queue that it submits to."""
        self._client = client
        self._store = store
        self._program = (
            None if program is None else GuardedProgram(program, task_queue, typed=False)
        )

    async def run(self, input: Any = None, /, **options: Unpack[SubmitOptions]) -> Outcome[Any]:
        """Submit, and give the outcome. Cancelling this call cancels the run.

        The timeout holds even if no worker is there.
        """
        id, timeout = await self.prepare(input, **options), options.get("timeout")
        try:
            await self._start(id)
            with anyio.move_on_after(None if timeout is None else timeout + _GRACE):
                return await self.outcome(id)
        except asyncio.CancelledError:
            with anyio.move_on_after(_GRACE, shield=True), suppress(StoreError):
                await self.cancel(id)
            raise
        raise DeadlineExceeded(
            f"The deadline passed with no word of {id!r}. Check that a worker serves the task "
            f"queue {self.task_queue!r}."
        )

    async def submit(self, input: Any = None, /, **options: Unpack[SubmitOptions]) -> str:
        """Hand a run to the workers, and give its id. It goes on whatever becomes of the caller."""
        await self._start(id := await self.prepare(input, **options))
        return id

    async def prepare(self, input: Any = None, /, **options: Unpack[SubmitOptions]) -> str:
        """Store a submission for a Temporal workflow's `run_prepared`, and give its id."""
        submission = Submission.of(self.task_queue, input, time.time(), options)
        if self._program is None:
            await refuse_if_guarded(self._store, self.task_queue)
        else:
            submission = await self._program.screen(submission)
        await submit(self._store, id := options.get("id") or new_id(), submission, queued=False)
        return id

    async def outcome(self, id: str) -> Outcome[Any]:
        """Wait until the run completes, or waits for a reply, signal or time yet to come.

        Raises what the run raised; what is no `RunweaveError` arrives as one that names its type.
        """
        if (job := await Job.load(self._store, id)).is_idle(time.time()):
            return job.outcome()
        closed, pause = asyncio.create_task(self._closing(job)), 0.02
        try:
            while True:
                done, _ = await asyncio.wait([closed], timeout=pause)
                if (job := await Job.load(self._store, id)).is_idle(time.time()):
                    return job.outcome()
                if done:
                    raise closed.result()
                pause = min(pause * 1.5, _LONGEST_PAUSE)
        finally:
            closed.cancel()

    async def budget(self, id: str) -> Budget:
        """Return the budget that a submission with none would keep, even if the run is queued."""
        return await kept_budget(self._store, id)

    async def cancel(self, id: str) -> None:
        """Cancel a run that is queued, working or waiting. One that has ended is left alone."""
        await cancel_job(self._store, id)

    async def _start(self, id: str) -> None:
        try:
            await start_or_wake(self._client, self.task_queue, id)
        except RPCError as error:
            raise DispatchError(
                f"Temporal did not take {id!r}: {error.message.rstrip('.')}. Check its address "
                "and namespace, and submit again."
            ) from error

    async def _closing(self, job: Job) -> RunweaveError:
        """Wait for the workflow to close, and give the error for a job that is then still due."""
        id = job.id
        try:
            if job.status == "waiting" or job.is_queued:  # no worker may be there to wake it
                await start_or_wake(self._client, self.task_queue, id)
            await self._client.get_workflow_handle(workflow_id(self.task_queue, id)).result()
        except WorkflowFailureError as error:
            if getattr(error.cause.__cause__, "type", None) == NotFound.kind:
                return DispatchError(
                    f"A worker of the task queue {self.task_queue!r} did not find {id!r} in its "
                    "store. Give each the store that it was submitted to, and submit again."
                )
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                return DispatchError(
                    f"Temporal cannot be asked about {id!r}: {error.message.rstrip('.')}. The run "
                    "goes on once it is back."
                )
        return DispatchError(
            f"Temporal has no open workflow for {id!r} on the task queue {self.task_queue!r}. "
            "Submit it again to go on."
        )

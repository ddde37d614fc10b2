"""`Remote`: submits runs to workers and reads their outcomes."""

import asyncio
import math
import time
from contextlib import suppress
from typing import Any, TypedDict, Unpack

import anyio
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from runweave.core import (
    Budget,
    DeadlineExceeded,
    InvalidInput,
    NotFound,
    Outcome,
    RunweaveError,
    Store,
    StoreError,
    get_execution,
)
from runweave.core.extend import copy_json, new_id

from ._job import Job, Submission, cancel, submit
from ._waking import wake
from ._workflow import SIGNAL, WORKFLOW, workflow_id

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


class Remote:
    """The program that the workers of a task queue serve. `store` must be theirs, and open.

    Inputs, results and errors travel through the store, as JSON.
    """

    def __init__(self, client: Client, store: Store, *, task_queue: str) -> None:
        self.task_queue = require_queue(task_queue)
        """The task queue that it submits to."""
        self._client = client
        self._store = store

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
        _check(options)
        id = options.get("id") or new_id()
        submission = Submission(
            self.task_queue,
            copy_json(input, "The input"),
            options.get("budget"),
            options.get("timeout"),
            options.get("approved_by"),
            time.time(),
        )
        await submit(self._store, id, submission)
        return id

    async def outcome(self, id: str) -> Outcome[Any]:
        """Wait until the run completes, or waits for a person who has not replied yet.

        Raises what the run raised; what is no `RunweaveError` arrives as one that names its type.
        """
        if not (job := await Job.load(self._store, id)).is_due:
            return job.outcome()
        closed, pause = asyncio.create_task(self._closing(job)), 0.02
        try:
            while True:
                done, _ = await asyncio.wait([closed], timeout=pause)
                if not (job := await Job.load(self._store, id)).is_due:
                    return job.outcome()
                if done:
                    raise closed.result()
                pause = min(pause * 1.5, _LONGEST_PAUSE)
        finally:
            closed.cancel()

    async def budget(self, id: str) -> Budget:
        """Return the budget that a submission with none would keep, even if the run is queued."""
        with suppress(NotFound):
            if (pending := await (await Job.load(self._store, id)).pending_budget()) is not None:
                return pending
        with suppress(NotFound):
            return (await get_execution(self._store, id)).budget
        return Budget()

    async def cancel(self, id: str) -> None:
        """Cancel a run that is queued, working or waiting. One that has ended is left alone."""
        await cancel(self._store, id)

    async def _start(self, id: str) -> None:
        try:
            await self._client.start_workflow(
                WORKFLOW,
                id,
                id=workflow_id(self.task_queue, id),
                task_queue=self.task_queue,
                start_signal=SIGNAL,
            )
        except RPCError as error:
            raise DispatchError(
                f"Temporal did not take {id!r}: {error.message.rstrip('.')}. Check its address "
                "and namespace, and submit again."
            ) from error

    async def _closing(self, job: Job) -> RunweaveError:
        """Wait for the workflow to close, and give the error for a job that is then still due."""
        id = job.id
        try:
            if job.status == "waiting":  # a local run may have taken the reply before any worker
                await wake(self._client, self.task_queue, id)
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


def _check(options: SubmitOptions) -> None:
    """Refuse here what would otherwise fail on a worker, out of the caller's sight."""
    if unknown := options.keys() - SubmitOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
    id, timeout, by = options.get("id"), options.get("timeout"), options.get("approved_by")
    if not (id is None or (_is_name(id) and len(id) <= 256)):
        raise InvalidInput("An execution id must be printable text of 1 to 256 characters.")
    if not (timeout is None or (isinstance(timeout, int | float) and 0 <= timeout < math.inf)):
        raise InvalidInput("`timeout` is a number of seconds, zero or more.")
    if not isinstance(options.get("budget"), Budget | None):
        raise InvalidInput("`budget` is a `Budget`, such as `Budget(tokens=20_000)`.")
    if not (by is None or _is_name(by)):
        raise InvalidInput("`approved_by` is the name of who approves, as text.")


def _is_name(text: object) -> bool:
    return isinstance(text, str) and text.isprintable() and bool(text.strip())


def require_queue(queue: str) -> str:
    if not (_is_name(queue) and len(queue) <= 200):
        raise InvalidInput("A task queue's name must be printable text of 1 to 200 characters.")
    return queue

"""The submitting side."""

import asyncio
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
    copy_json,
    new_id,
)

from ._job import Job, Submission, cancel, submit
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
    timeout: float | None
    """Seconds from the submission, queueing and retries included, and anew from each waking."""
    approved_by: str | None
    """Approve all that asks for approval, under this name. Questions still wait."""


class Remote:
    """The program that the workers of a task queue serve. `store` must be theirs, and open.

    Inputs, results and errors travel through the store, as JSON.
    """

    def __init__(self, client: Client, store: Store, queue: str) -> None:
        self.queue = require_queue(queue)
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
            f"queue {self.queue!r}."
        )

    async def submit(self, input: Any = None, /, **options: Unpack[SubmitOptions]) -> str:
        """Hand a run to the workers, and give its id. It goes on whatever becomes of the caller."""
        await self._start(id := await self.prepare(input, **options))
        return id

    async def prepare(self, input: Any = None, /, **options: Unpack[SubmitOptions]) -> str:
        """Store a submission for a Temporal workflow to `call`, and give its id."""
        if unknown := options.keys() - SubmitOptions.__optional_keys__:
            raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
        id = new_id() if (given := options.get("id")) is None else given
        if not isinstance(id, str) or not id.strip() or not id.isprintable() or len(id) > 256:
            raise InvalidInput("An execution id must be printable text of 1 to 256 characters.")
        submission = Submission(
            copy_json(input, "The input"),
            options.get("budget") or Budget(),
            copy_json(options.get("timeout"), "The timeout"),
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
        closed, pause = asyncio.create_task(self._closing(id)), 0.02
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

    async def cancel(self, id: str) -> None:
        """Cancel a run that is queued, working or waiting. One that has ended is left alone."""
        await cancel(self._store, id)

    async def _start(self, id: str) -> None:
        try:
            await self._client.start_workflow(
                WORKFLOW,
                id,
                id=workflow_id(self.queue, id),
                task_queue=self.queue,
                start_signal=SIGNAL,
            )
        except RPCError as error:
            raise DispatchError(
                f"Temporal did not take {id!r}: {error.message.rstrip('.')}. Check its address "
                "and namespace, and submit again."
            ) from error

    async def _closing(self, id: str) -> RunweaveError:
        """Wait for the workflow to close, and give the error for a job that is then still due."""
        try:
            await self._client.get_workflow_handle(workflow_id(self.queue, id)).result()
        except WorkflowFailureError as error:
            if getattr(error.cause.__cause__, "type", None) == NotFound.kind:
                return DispatchError(
                    f"A worker of the task queue {self.queue!r} did not find {id!r} in its store. "
                    "Give all of them the store that it was submitted to, and submit again."
                )
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                return DispatchError(
                    f"Temporal cannot be asked about {id!r}: {error.message.rstrip('.')}. The run "
                    "goes on once it is back."
                )
        return DispatchError(
            f"Temporal has no open workflow for {id!r} on the task queue {self.queue!r}. Submit it "
            "again to go on."
        )


def require_queue(queue: str) -> str:
    if not (isinstance(queue, str) and queue.isprintable() and 0 < len(queue.strip()) <= 200):
        raise InvalidInput("A task queue's name must be printable text of 1 to 200 characters.")
    return queue

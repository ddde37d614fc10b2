"""The Temporal workflow, and the call to it from an application's own.

Its history holds the execution id, times, statuses and error kinds, and nothing else. Histories
outlive a release, so a change to the order of its commands needs `workflow.patched`.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

WORKFLOW = "runweave.run"
ACTIVITY = "runweave.attempt"
SIGNAL = "wake"
SCHEDULE_WORKFLOW = "runweave.schedule"
SCHEDULE_ACTIVITY = "runweave.fire"

_SHORTEST_TIMER = 0.01
_LONGEST_ATTEMPT = timedelta(days=3650)  # heartbeats detect a dead worker, and runs have deadlines
_RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=30))


def workflow_id(task_queue: str, id: str) -> str:
    return f"{task_queue}/{id}"


@workflow.defn(name=WORKFLOW)
class RunWorkflow:
    """Attempts a job until it ends, and sleeps while it waits."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=SIGNAL)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, id: str) -> None:
        try:
            ending = await self._follow(id)
        except (asyncio.CancelledError, ActivityError) as error:
            if is_cancelled_exception(error):
                await _attempt(id, cancel=True)
            raise
        if ending["status"] != "completed":
            message = f"The run {id!r} ended as {ending['status']}. Its store has the error."
            raise ApplicationError(message, type=ending["kind"], non_retryable=True)

    async def _follow(self, id: str) -> dict[str, Any]:
        while True:
            self._woken = False
            ending = await _attempt(id)
            if ending["status"] == "waiting":
                await self._rest(ending.get("wakes_in"))
            elif not self._woken:
                return ending
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(id)

    async def _rest(self, seconds: float | None) -> None:
        if seconds is not None:
            seconds = min(max(seconds, _SHORTEST_TIMER), _LONGEST_ATTEMPT.total_seconds())
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._woken, timeout=seconds)


@workflow.defn(name=SCHEDULE_WORKFLOW)
class ScheduleWorkflow:
    """What a Temporal schedule starts: it has a worker store the runs that are due."""

    @workflow.run
    async def run(self, name: str) -> None:
        await workflow.execute_activity(
            SCHEDULE_ACTIVITY,
            {"v": 1, "name": name, "time": workflow.time()},
            start_to_close_timeout=_LONGEST_ATTEMPT,
            retry_policy=_RETRIES,
        )


async def _attempt(id: str, *, cancel: bool = False) -> dict[str, Any]:
    ending: dict[str, Any] = await workflow.execute_activity(
        ACTIVITY,
        {"v": 1, "id": id, "cancel": cancel},
        start_to_close_timeout=_LONGEST_ATTEMPT,
        retry_policy=_RETRIES,
    )
    return ending


async def run_prepared(id: str, *, task_queue: str) -> None:
    """From a Temporal workflow, run what `Remote.prepare` stored as `id`, as a child workflow.

    It returns once the run has completed, however long that waits for people, and the result is
    then at `Remote.outcome`. A failure raises `ChildWorkflowError`, whose cause has the error's
    kind as its `type`. Cancelling the call, or closing the calling workflow, cancels the run.
    An id whose workflow is still open raises `WorkflowAlreadyStartedError`.
    """
    await workflow.execute_child_workflow(
        WORKFLOW,
        id,
        id=workflow_id(task_queue, id),
        task_queue=task_queue,
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
    )

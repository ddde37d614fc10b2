"""`Temporal`: the engine by which a service's jobs are woken on many machines."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio import worker as sdk
from temporalio.client import Client
from temporalio.workflow import ActivityHandle

from runweave.core.extend import GRACE
from runweave.service.engine import Runner, Wake, require_name

from ._activities import Attempts
from ._schedules import Schedules
from ._workflow import SIGNAL, WORKFLOW, RunWorkflow, ScheduleWorkflow, workflow_id

_PATIENCE = timedelta(seconds=10)
_WORKFLOW_TASK = timedelta(seconds=2)  # one that a stopping worker drops is lost for this long


class Temporal:
    """A `Service`'s `engine`. Temporal then chooses the worker, and keeps the timers and schedules.

    Each program has a task queue of its own, named `prefix` and then the program's name.
    """

    def __init__(self, client: Client, *, prefix: str = "") -> None:
        self._client, self._prefix = client, prefix and require_name(prefix, "`prefix`")

    @asynccontextmanager
    async def serve(self, runner: Runner) -> AsyncIterator[Wake]:
        """As `Engine.serve`."""
        settings = runner.settings
        lease, places = timedelta(seconds=settings.lease), asyncio.Semaphore(settings.concurrency)
        schedules = Schedules(self._client, self._prefix, settings)
        async with AsyncExitStack() as stack:
            await schedules.begin()
            workers = [
                sdk.Worker(
                    self._client,
                    task_queue=self._prefix + program,
                    workflows=[RunWorkflow, ScheduleWorkflow],
                    activities=[Attempts(runner, program, places).attempt, schedules.fire],
                    workflow_runner=sdk.UnsandboxedWorkflowRunner(),  # no program runs there
                    interceptors=[_Heartbeats(lease)],
                    max_concurrent_activities=settings.concurrency,
                    max_heartbeat_throttle_interval=lease / 4,
                    # The runner interrupts its runs itself, once their grace is over.
                    graceful_shutdown_timeout=timedelta(seconds=settings.grace + 2 * GRACE),
                    max_cached_workflows=0,  # a history is a few events, and any worker may go on
                )
                for program in settings.programs
            ]
            for worker in workers:
                await stack.enter_async_context(worker)
            try:
                yield self._wake
            finally:
                await asyncio.gather(*(worker.shutdown() for worker in workers))

    async def _wake(self, program: str, id: str) -> None:
        await start_or_wake(self._client, self._prefix + program, id, _PATIENCE)


async def start_or_wake(
    client: Client, task_queue: str, id: str, patience: timedelta | None = None
) -> None:
    await client.start_workflow(
        WORKFLOW,
        id,
        id=workflow_id(task_queue, id),
        task_queue=task_queue,
        start_signal=SIGNAL,
        task_timeout=_WORKFLOW_TASK,
        rpc_timeout=patience,
    )


class _Heartbeats(sdk.Interceptor):
    """Makes the heartbeat timeout the worker's lease, which the workflow has no way to know."""

    def __init__(self, lease: timedelta) -> None:
        class Outbound(sdk.WorkflowOutboundInterceptor):
            def start_activity(self, input: sdk.StartActivityInput) -> ActivityHandle[Any]:
                input.heartbeat_timeout = lease
                return super().start_activity(input)

        class Inbound(sdk.WorkflowInboundInterceptor):
            def init(self, outbound: sdk.WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

        self._inbound = Inbound

    def workflow_interceptor_class(
        self, input: sdk.WorkflowInterceptorClassInput
    ) -> type[sdk.WorkflowInboundInterceptor]:
        return self._inbound

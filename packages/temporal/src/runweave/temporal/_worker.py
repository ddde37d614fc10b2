"""The worker: Temporal's own with our workflow and activity, and a task that polls for answers."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Any, Protocol, Self, Unpack

from temporalio import worker as sdk
from temporalio.client import Client
from temporalio.workflow import ActivityHandle

from runweave.core import InvalidInput, Journal, Leasing, Outcome, Run, RunOptions, Store
from runweave.core.extend import Entrypoint

from ._attempt import Attempts
from ._remote import require_queue
from ._waking import wake_answered
from ._workflow import RunWorkflow

Function = Callable[[Run, Any], Awaitable[Any]]


class Runnable(Protocol):
    """An agent, a workflow, or anything else with their `name` and `run`."""

    @property
    def name(self) -> str: ...

    async def run(self, input: Any, /, **options: Unpack[RunOptions]) -> Outcome[Any]: ...


class Worker:
    """Serves one program from a Temporal task queue, for as long as its `async with` block runs.

    `program` is an agent, a workflow or an `async def main(run, input)`, whose grant is what it
    `needs`. It gets its input as JSON. `task_queue` is by default its name, and every worker
    and `Remote` of a queue must use the same store. `policies` and `journal` go to each run.

    At most `concurrency` runs work at once; one that waits takes no place. A worker that is silent
    for `lease` seconds loses its runs to another. On leaving the block, runs get `grace` seconds
    to end, and the rest are interrupted and handed on. Every `poll` seconds it looks in the store
    for replies and cancel requests.
    """

    def __init__(
        self,
        client: Client,
        store: Store,
        program: Runnable | Function,
        *,
        task_queue: str | None = None,
        concurrency: int = 100,
        lease: float = 30.0,
        grace: float = 20.0,
        poll: float = 0.5,
        policies: Iterable[object] = (),
        journal: Journal | None = None,
    ) -> None:
        if not (concurrency >= 1 and 1 <= lease <= 86_400 and 0 <= grace <= 86_400):
            raise InvalidInput(
                "A worker needs a concurrency of at least 1, a lease of 1 to 86,400 seconds and a "
                "grace of 0 to 86,400 seconds."
            )
        policies = tuple(policies)
        if any(isinstance(policy, Leasing) for policy in policies):
            raise InvalidInput("A worker sets `Leasing` itself. Give it `lease` and `poll`.")
        runnable = hasattr(program, "run") and hasattr(program, "name")
        if not (runnable or inspect.iscoroutinefunction(program)):
            raise InvalidInput(
                "A worker serves an agent, a workflow or `async def main(run, input)`."
            )
        entry = Entrypoint(program)
        self.task_queue = require_queue(entry.name if task_queue is None else task_queue)
        """The task queue that it serves."""
        self._client, self._concurrency, self._grace = client, concurrency, grace
        leasing = Leasing(lease, wait=True, poll=poll)
        self._attempts = Attempts(entry, self.task_queue, store, leasing, policies, journal)

    async def __aenter__(self) -> Self:
        store, leasing = self._attempts.store, self._attempts.leasing
        lease = timedelta(seconds=leasing.seconds)
        worker = sdk.Worker(
            self._client,
            task_queue=self.task_queue,
            workflows=[RunWorkflow],
            activities=[self._attempts.attempt],
            workflow_runner=sdk.UnsandboxedWorkflowRunner(),  # no code of the program's runs there
            interceptors=[_Heartbeats(lease)],
            max_concurrent_activities=self._concurrency,
            max_heartbeat_throttle_interval=lease / 4,
            graceful_shutdown_timeout=timedelta(seconds=self._grace),
            max_cached_workflows=0,  # a history is a few events, and no run is tied to a worker
        )
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(worker)
            watch = wake_answered(self._client, store, self.task_queue, leasing.poll)
            stack.push_async_callback(_end, asyncio.create_task(watch))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._stack.__aexit__(*exc_info)


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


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

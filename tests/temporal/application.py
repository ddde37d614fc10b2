"""An application's own Temporal workflow, which runs in the SDK's sandbox."""

from temporalio import workflow
from temporalio.exceptions import ApplicationError, ChildWorkflowError

with workflow.unsafe.imports_passed_through():
    from runweave.temporal import run_prepared


@workflow.defn
class Onboarding:
    @workflow.run
    async def run(self, queue: str, id: str) -> str:
        try:
            await run_prepared(id, task_queue=queue)
        except ChildWorkflowError as error:
            if isinstance(error.cause, ApplicationError):
                return error.cause.type
            raise
        return "completed"

"""How a workflow fails.

WorkflowError
├── StepFailed      a step, a branch or a condition's predicate raised; see `__cause__`
└── RaceFailed      every branch of a race failed

Cancellation, deadline, budget, store and journal errors pass through as themselves.
"""

from runweave.core import (
    BudgetExceeded,
    Cancelled,
    DeadlineExceeded,
    ObservabilityError,
    RunweaveError,
    StoreError,
    Waiting,
)
from runweave.core.extend import Fact

NOT_WRAPPED = (Waiting, Cancelled, DeadlineExceeded, BudgetExceeded, StoreError, ObservabilityError)


class WorkflowError(RunweaveError):
    """A node of a workflow failed. `step` is its id."""

    kind = "workflow"
    step = Fact[str]("workflow.step")


class StepFailed(WorkflowError):
    """A step raised. `branch` is its id within a parallel node or a race."""

    kind = "step_failed"
    branch = Fact[str | None]("workflow.branch")

    def __init__(self, step: str, branch: str | None, error: Exception) -> None:
        what = f"The branch {branch!r} of {step!r}" if branch else f"The step {step!r}"
        super().__init__(
            f"{what} failed. {explain(error)}",
            metadata={"workflow.step": step, "workflow.branch": branch},
        )


class RaceFailed(WorkflowError):
    """No branch of a race succeeded. `reasons` maps each branch id to a safe explanation."""

    kind = "race_failed"
    reasons = Fact[dict[str, str]]("workflow.reasons")

    def __init__(self, step: str, reasons: dict[str, str]) -> None:
        super().__init__(
            f"No branch of the race {step!r} succeeded. {' '.join(reasons.values())} "
            "Start over under another id.",
            metadata={"workflow.step": step, "workflow.reasons": reasons},
        )


def explain(error: Exception) -> str:
    """Say what went wrong without the text of a foreign exception, which may hold secrets."""
    return str(error) if isinstance(error, RunweaveError) else f"It raised {type(error).__name__}."

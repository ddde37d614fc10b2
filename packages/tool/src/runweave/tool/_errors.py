"""Errors that fail one call without ending the run. An agent shows them to its model."""

from runweave.core import (
    BudgetExceeded,
    Cancelled,
    CapabilityDenied,
    DeadlineExceeded,
    InvalidInput,
    ObservabilityError,
    RunweaveError,
    StoreError,
    Waiting,
)
from runweave.effect import ReconciliationError

RUN_ENDING = (
    CapabilityDenied,
    Cancelled,
    DeadlineExceeded,
    BudgetExceeded,
    ObservabilityError,
    StoreError,
    ReconciliationError,
    Waiting,
)
"""Errors that end the run. They never become a call's result, wherever they are raised."""


class ToolError(RunweaveError):
    """A call failed, and its message is for the model to read, so it must hold no secret.

    Raise it with `retry="safe"` to say that nothing was done, as when a connection was refused.
    """

    kind = "execution"


class ToolNotFound(ToolError, KeyError):
    """No tool has that name."""

    kind = "not_found"
    retry = "safe"


class InvalidArguments(ToolError, InvalidInput):
    """The arguments break the tool's schema or size limit, and it did not run."""

    kind = "invalid_input"
    retry = "safe"
    feedback: str | None = None
    """The message for whoever wrote the arguments. Unlike the error's own, it may quote them."""


class InvalidOutput(ToolError):
    """The tool ran, but its output breaks its schema or size limit, and was discarded."""

    kind = "invalid_output"
    retry = "unsafe_after_side_effect"

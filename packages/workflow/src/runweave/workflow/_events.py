"""What a workflow gives its caller: events while it runs, and an outcome."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from runweave.core import Outcome

from ._values import plain

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, kw_only=True)
class WorkflowOutcome(Outcome[T_co]):
    """How a workflow ended. `output` has the type of its last step."""

    outputs: Mapping[str, Any] = field(repr=False)
    """Each finished node's output as JSON, by id."""


@dataclass(frozen=True, slots=True)
class StepStarted:
    """A node, or one of its branches, is about to run. A finished one is not announced again."""

    step: str
    branch: str | None = None


@dataclass(frozen=True, slots=True)
class StepCompleted:
    """A node, or one of its branches, has stored its output, which is JSON."""

    step: str
    branch: str | None
    output: Any = field(repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "output", plain(self.output))


@dataclass(frozen=True, slots=True)
class WorkflowEnded(Generic[T_co]):
    """The last event of a stream: the workflow has completed, or waits."""

    outcome: WorkflowOutcome[T_co]

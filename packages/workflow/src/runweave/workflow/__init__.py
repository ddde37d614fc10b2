"""Durable sequences, conditions, parallel nodes and races."""

from ._bodies import AgentReply
from ._builders import choose, parallel, race, step
from ._errors import RaceFailed, StepFailed, WorkflowError
from ._events import StepCompleted, StepStarted, WorkflowEnded, WorkflowOutcome
from ._node import Node
from ._step import Step
from ._workflow import Workflow

__all__ = [
    "AgentReply",
    "Node",
    "RaceFailed",
    "Step",
    "StepCompleted",
    "StepFailed",
    "StepStarted",
    "Workflow",
    "WorkflowEnded",
    "WorkflowError",
    "WorkflowOutcome",
    "choose",
    "parallel",
    "race",
    "step",
]

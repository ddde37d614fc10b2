"""Durable sequences, conditions, parallel nodes and races."""

from ._bodies import AgentReply
from ._errors import RaceFailed, StepFailed, WorkflowError
from ._events import StepCompleted, StepStarted, WorkflowEnded, WorkflowOutcome
from ._groups import parallel, race
from ._node import Node
from ._step import Step, choose, step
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

"""Datasets, scorers and quality gates."""

from ._cli.main import main
from ._datasets.adding import add_cases
from ._datasets.dataset import Dataset
from ._datasets.errors import InvalidDataset
from ._gating.check import Check
from ._gating.comparison import Comparison, compare
from ._gating.gates import Gates
from ._gating.verdict import Verdict
from ._inputs.calls import Call
from ._inputs.case import ABSENT, Case
from ._inputs.trajectory import Approval, Trajectory
from ._pytest import assert_passes, each_case
from ._recording.cases import case_from_run
from ._recording.redaction import Pseudonyms
from ._reports.plan import Plan, Shard
from ._reports.report import Report, merge
from ._reports.repository import FileRepository, Repository
from ._reports.summary import Summary
from ._reports.trial import Trial
from ._running.command import Command
from ._running.runner import evaluate
from ._running.stand_ins import RealWriteWarning
from ._running.target import Result
from ._scoring.actions import called, called_before, never_called, same_calls, within
from ._scoring.judge import Rubric, model_judge
from ._scoring.rules import Rule, rules
from ._scoring.scorers import Score, Scorer, exact_match, token_overlap

__all__ = [
    "ABSENT",
    "Approval",
    "Call",
    "Case",
    "Check",
    "Command",
    "Comparison",
    "Dataset",
    "FileRepository",
    "Gates",
    "InvalidDataset",
    "Plan",
    "Pseudonyms",
    "RealWriteWarning",
    "Report",
    "Repository",
    "Result",
    "Rubric",
    "Rule",
    "Score",
    "Scorer",
    "Shard",
    "Summary",
    "Trajectory",
    "Trial",
    "Verdict",
    "add_cases",
    "assert_passes",
    "called",
    "called_before",
    "case_from_run",
    "compare",
    "each_case",
    "evaluate",
    "exact_match",
    "main",
    "merge",
    "model_judge",
    "never_called",
    "rules",
    "same_calls",
    "token_overlap",
    "within",
]

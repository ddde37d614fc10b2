"""Datasets, scorers and quality gates."""

from ._cli.main import main
from ._gating.comparison import Comparison, compare
from ._gating.gates import Gates
from ._gating.verdict import Check, Verdict
from ._inputs.dataset import ABSENT, Case, Dataset, InvalidDataset
from ._reports.plan import Plan, Shard
from ._reports.report import Report, merge
from ._reports.repository import FileRepository, Repository
from ._reports.summary import Summary
from ._reports.trial import Trial
from ._running.command import Command
from ._running.runner import evaluate
from ._running.target import Result
from ._scoring.judge import Rubric, model_judge
from ._scoring.rules import Rule, rules
from ._scoring.scorers import Score, Scorer, exact_match, token_overlap

__all__ = [
    "ABSENT",
    "Case",
    "Check",
    "Command",
    "Comparison",
    "Dataset",
    "FileRepository",
    "Gates",
    "InvalidDataset",
    "Plan",
    "Report",
    "Repository",
    "Result",
    "Rubric",
    "Rule",
    "Score",
    "Scorer",
    "Shard",
    "Summary",
    "Trial",
    "Verdict",
    "compare",
    "evaluate",
    "exact_match",
    "main",
    "merge",
    "model_judge",
    "rules",
    "token_overlap",
]

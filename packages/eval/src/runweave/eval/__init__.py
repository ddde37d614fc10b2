"""Datasets, scorers and quality gates."""

from ._command import Command
from ._comparison import Comparison, compare
from ._dataset import ABSENT, Case, Dataset, InvalidDataset
from ._gates import Gates
from ._judge import Rubric, model_judge
from ._main import main
from ._plan import Plan, Shard
from ._report import Report, merge
from ._repository import FileRepository, Repository
from ._rules import Rule, rules
from ._runner import evaluate
from ._scorers import Score, Scorer, exact_match, token_overlap
from ._summary import Summary
from ._target import Result
from ._trial import Trial
from ._verdict import Check, Verdict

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

"""The record of one case run once. It holds no input, output or exception text."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from runweave.core import JsonObject

from .._inputs.validation import dollars
from .plan import Plan

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Status = Literal["passed", "failed", "target_error", "scorer_error"]


@dataclass(frozen=True, slots=True)
class Mark:
    """One scorer's result for one trial: a `value`, or else the kind of its `error`."""

    scorer: str
    value: float | None = None
    passed: bool = False
    rationale: str | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Trial:
    """One case run once. After a target error it has its kind in `error`, and nothing more."""

    case_id: str
    sample_index: int
    run_id: str | None = None
    error: str | None = None
    scores: tuple[Mark, ...] = ()
    latency_ms: float | None = None
    tokens: int | None = None
    cost_usd: Decimal | None = None

    @property
    def status(self) -> Status:
        """`passed`, `failed`, `target_error` or `scorer_error`; an error outranks a low score."""
        if self.error is not None:
            return "target_error"
        status: Status = "passed"
        for mark in self.scores:
            if mark.error is not None:
                return "scorer_error"
            if not mark.passed:
                status = "failed"
        return status

    def to_json(self) -> JsonObject:
        """Return the trial as a report has it."""
        return {
            "case_id": self.case_id,
            "sample_index": self.sample_index,
            "status": self.status,
            "run_id": self.run_id,
            "error": self.error,
            "scores": [{key: getattr(m, key) for key in Mark.__match_args__} for m in self.scores],
            "latency_ms": self.latency_ms,
            "tokens": self.tokens,
            "cost_usd": None if self.cost_usd is None else f"{self.cost_usd:f}",
        }


@cache
def adapter(kind: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def read_trial(data: object, plan: Plan) -> Trial:
    """Read a stored trial, raising `ValueError` unless `plan` could have led to it."""
    trial: Trial = adapter(Trial).validate_python(data)
    if trial.cost_usd is not None:
        dollars(trial.cost_usd)
    if not _possible(trial, plan) or trial.to_json() != data:
        raise ValueError("impossible trial")
    return trial


def _possible(trial: Trial, plan: Plan) -> bool:
    if trial.error is not None:
        return trial == Trial(trial.case_id, trial.sample_index, trial.run_id, trial.error)
    for mark, scorer in zip(trial.scores, plan.scorers, strict=True):
        if mark.value is None:
            sound = mark.error is not None and not mark.passed
        else:
            reached = mark.value >= scorer.threshold
            sound = mark.error is None and 0 <= mark.value <= 1 and mark.passed == reached
        if not sound or mark.scorer != scorer.name:
            return False
    timed = trial.latency_ms is not None and 0 <= trial.latency_ms < 1e15
    return timed and 0 <= (trial.tokens or 0) < 2**63

"""The record of one case run once. Only its `evidence`, if asked for, holds any content."""

from dataclasses import KW_ONLY, dataclass, field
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
    """One scorer's result for one trial: a `value`, the kind of its `error`, or neither."""

    scorer: str
    value: float | None = None
    passed: bool = False
    rationale: str | None = None
    error: str | None = None
    abstained: bool = False

    def to_json(self) -> JsonObject:
        """Return the mark as a report has it."""
        data: JsonObject = {
            key: getattr(self, key) for key in Mark.__match_args__ if key != "abstained"
        }
        return data | {"abstained": True} if self.abstained else data


@dataclass(frozen=True, slots=True)
class Evidence:
    """The content of a trial that did not pass, as lines for a person to read."""

    input: str
    expected: str | None
    output: str | None
    expected_calls: tuple[str, ...] | None
    calls: tuple[str, ...]
    """Each with its arguments and how it ended."""
    differs_at: int | None
    """The index of the first call that is not as expected."""


@dataclass(frozen=True, slots=True)
class Trial:
    """One case run once. A target error has its kind in `error`, and no scores or usage."""

    case_id: str
    sample_index: int
    run_id: str | None = None
    error: str | None = None
    scores: tuple[Mark, ...] = ()
    latency_ms: float | None = None
    tokens: int | None = None
    cost_usd: Decimal | None = None
    _: KW_ONLY
    case_digest: str | None = None
    """Identifies the case without its tags and metadata. A report of format 1 has none."""
    tags: tuple[str, ...] = ()
    note: str | None = None
    """What is known of a target error, such as where its calls first differed."""
    real_writes: tuple[str, ...] = ()
    """The names of the calls that may write, and ran for real."""
    retries: int = 0
    """How many earlier attempts ended in a target error."""
    evidence: Evidence | None = field(default=None, repr=False)

    @property
    def status(self) -> Status:
        """`passed`, `failed`, `target_error` or `scorer_error`; an error outranks a low score.

        A trial on which every scorer abstained has not been judged, which is a scorer error.
        """
        if self.error is not None:
            return "target_error"
        status: Status = "scorer_error" if self.scores else "passed"
        for mark in self.scores:
            if mark.error is not None:
                return "scorer_error"
            if not mark.abstained and status != "failed":
                status = "passed" if mark.passed else "failed"
        return status

    def to_json(self) -> JsonObject:
        """Return the trial as a report has it."""
        data: JsonObject = {
            "case_id": self.case_id,
            "sample_index": self.sample_index,
            "status": self.status,
            "run_id": self.run_id,
            "error": self.error,
            "scores": [mark.to_json() for mark in self.scores],
            "latency_ms": self.latency_ms,
            "tokens": self.tokens,
            "cost_usd": None if self.cost_usd is None else f"{self.cost_usd:f}",
        }
        for name in ("case_digest", "tags", "note", "real_writes", "retries", "evidence"):
            if value := getattr(self, name):
                data[name] = _json(value)
        return data


def _json(value: object) -> object:
    if isinstance(value, Evidence):
        return {name: _json(getattr(value, name)) for name in Evidence.__match_args__}
    return list(value) if isinstance(value, tuple) else value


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
        return not trial.scores and {trial.latency_ms, trial.tokens, trial.cost_usd} == {None}
    for mark, scorer in zip(trial.scores, plan.scorers, strict=True):
        if mark.value is None:
            sound = (mark.error is None) == mark.abstained and not mark.passed
        else:
            reached = mark.value >= scorer.threshold
            sound = mark.error is None and 0 <= mark.value <= 1 and mark.passed == reached
            sound = sound and not mark.abstained
        if not sound or mark.scorer != scorer.name:
            return False
    timed = trial.latency_ms is not None and 0 <= trial.latency_ms < 1e15
    return timed and 0 <= (trial.tokens or 0) < 2**63

"""Scores an answer against its sources."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal

from pydantic import BaseModel

from runweave.context import Artifact, Produce, ProduceCall, artifact_hash
from runweave.core import InvalidInput

from ._given import as_list, awaited

Metric = Callable[[Artifact[Any], ProduceCall], float | Awaitable[float | None] | None]


class VerificationResult(BaseModel):
    """An answer's scores, linked `verifies` it. A metric that abstained has None."""

    answer_id: str
    overall: float
    threshold: float
    passed: bool
    metrics: dict[str, float | None]
    required_failed: list[str]


class VerificationFailed(BaseModel):
    """Asks for another answer. It changes with each answer that fails, and goes once one passes."""

    answer_id: str
    answer_sha256: str
    overall: float
    failed: list[str]


def _share(verdicts: list[bool]) -> float | None:
    return sum(verdicts) / len(verdicts) if verdicts else None


def _claims(answer: Artifact[Any], call: ProduceCall) -> list[Artifact[Any]]:
    linked = call.context.related(answer)
    return [one for one in linked if "verified" in one.data_type.model_fields]


def answer_present(answer: Artifact[Any], call: ProduceCall) -> float:
    text = getattr(answer.data, "text", None)
    if isinstance(text, str):
        return float(bool(text.strip()))
    return float(
        any(value not in (None, "", [], {}) for value in answer.data.model_dump().values())
    )


def provenance_grounded(answer: Artifact[Any], call: ProduceCall) -> float:
    return float(bool(call.context.related(answer, "supported_by")))


def evidence_quality(answer: Artifact[Any], call: ProduceCall) -> float | None:
    supported = (answer, *_claims(answer, call))
    evidence = {e.id: e for one in supported for e in call.context.related(one, "supported_by")}
    scores = (getattr(one.data, "score", None) for one in evidence.values())
    return _share([score >= 0.5 for score in scores if score is not None])


def claim_verification(answer: Artifact[Any], call: ProduceCall) -> float | None:
    return _share([claim.data.verified is True for claim in _claims(answer, call)])


_CORE = (answer_present, provenance_grounded, evidence_quality, claim_verification)
core_metrics: Mapping[str, Metric] = MappingProxyType({m.__name__: m for m in _CORE})
"""The default metrics, by name. Add your own with `{**core_metrics, "name": metric}`."""


class Verify(Produce[VerificationResult]):
    """Scores each trigger of `answer_type`, again whenever it or what it rests on changes.

    A metric is `metric(answer, call)`, sync or async, and gives 0 to 1, or None to abstain. An
    answer passes if the mean reaches the threshold and each of `required_metrics` is 1.
    """

    also_creates = (VerificationFailed,)
    derived = True

    def __init__(
        self,
        metrics: Mapping[str, Metric] = core_metrics,
        *,
        threshold: float | None = None,
        weights: Mapping[str, float] | None = None,
        required_metrics: Iterable[str] = (),
        on_fail: Literal["ask", "retry"] = "ask",
        answer_type: type[BaseModel] | str = "Answer",
    ) -> None:
        super().__init__()
        self._metrics, self._weights = dict(metrics), dict(weights or {})
        self._required = as_list(required_metrics)
        if unknown := {*self._required, *self._weights} - self._metrics.keys():
            raise InvalidInput(f"There is no metric {min(unknown)!r}. Use {', '.join(metrics)}.")
        if not all(0 <= weight < math.inf for weight in self._weights.values()):
            raise InvalidInput("A weight must be a number, zero or more.")
        if on_fail not in ("ask", "retry"):
            raise InvalidInput(f"`on_fail` is 'ask' or 'retry', not {on_fail!r}.")
        self._threshold = _fraction("The threshold", threshold)
        self._on_fail, self._type = on_fail, answer_type

    def _concerns(self, artifact: Artifact[Any]) -> bool:
        if not isinstance(self._type, str):
            return artifact.is_a(self._type)
        return self._type in (artifact.type_name, *(c.__name__ for c in artifact.data_type.__mro__))

    async def produce(self, call: ProduceCall) -> None:
        """Plan the result and, if the answer fails, the question or the request for another."""
        if (answer := call.trigger) is None or not self._concerns(answer):
            return
        scores: dict[str, float | None] = {}
        for name, metric in self._metrics.items():
            scores[name] = _fraction(f"The metric {name!r}", await awaited(metric(answer, call)))
        result = self._judge(answer.id, scores, call.context.resources.verification_threshold)
        made = call.changes.create(result).link("verifies", answer)
        if result.passed:
            return
        low = [name for name, s in scores.items() if s is not None and s < result.threshold]
        failure = VerificationFailed(
            answer_id=answer.id,
            answer_sha256=artifact_hash(answer),
            overall=result.overall,
            failed=list(dict.fromkeys(result.required_failed + low)),
        )
        if self._on_fail == "retry":
            call.changes.create(failure).link("because_of", made)
            return
        question = (
            f"The answer {answer.id!r} scored {result.overall:.2f} against {result.threshold:.2f} "
            f"(failed: {', '.join(failure.failed) or 'no metric gave a score'}). Accept it?"
        )
        notes = failure.model_dump() | {"answer": answer.raw}
        call.changes.ask(question, "approve", notes).link("because_of", made)

    def _judge(
        self, id: str, scores: dict[str, float | None], fallback: float | None
    ) -> VerificationResult:
        bars = (self._threshold, _fraction("verification_threshold", fallback), 0.7)
        bar = next(bar for bar in bars if bar is not None)
        given = [(self._weights.get(name, 1), s) for name, s in scores.items() if s is not None]
        total = sum(weight for weight, _ in given)
        # Rounded, so that three scores of 0.7 reach a bar of 0.7.
        overall = round(sum(weight * s for weight, s in given) / total, 9) if total else 0.0
        unmet = [name for name in self._required if scores[name] != 1]
        return VerificationResult(
            answer_id=id,
            overall=overall,
            threshold=bar,
            passed=total > 0 and overall >= round(bar, 9) and not unmet,
            metrics=scores,
            required_failed=unmet,
        )


def _fraction(what: str, value: object) -> float | None:
    if value is None:
        return None
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        raise InvalidInput(f"{what} must be a number from 0 to 1, or None, unlike {value!r}.")
    return float(value)

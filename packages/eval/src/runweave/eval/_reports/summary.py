"""The aggregates of a report, each a pure function of its trials."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal, localcontext
from typing import Generic, TypeVar

from .plan import Plan
from .statistics import mean, nearest_rank, wilson
from .trial import Mark, Trial

T_co = TypeVar("T_co", covariant=True)

_MISSING = Mark("")


@dataclass(frozen=True, slots=True)
class ScorerSummary:
    """One scorer over all trials but those on which it `abstained`. A missing score counts as 0.

    The intervals are 95% Wilson intervals over cases, so repeats do not narrow them. `noise` is
    the standard deviation of the samples' means, and None with one sample.
    """

    scored: int
    mean: float
    mean_interval: tuple[float, float]
    pass_rate: float
    pass_rate_interval: tuple[float, float]
    noise: float | None
    abstained: int = 0


@dataclass(frozen=True, slots=True)
class TagSummary:
    """The cases that have one tag, and the share of their trials that passed."""

    cases: int
    pass_rate: float
    pass_rate_interval: tuple[float, float]


@dataclass(frozen=True, slots=True)
class Measured(Generic[T_co]):
    """A figure from the `observed` trials that had it, of `expected`; None if none did."""

    value: T_co | None
    observed: int
    expected: int


@dataclass(frozen=True, slots=True)
class Latency:
    """The target's time in milliseconds, without scoring. Percentiles are by nearest rank."""

    mean: float
    p50: float
    p95: float
    max: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """A report in figures. The four counts add up to `trials`, and every rate divides by it."""

    cases: int
    trials: int
    passed: int
    failed: int
    target_errors: int
    scorer_errors: int
    pass_rate: float
    execution_rate: float
    flaky_cases: int
    scorers: dict[str, ScorerSummary]
    latency_ms: Measured[Latency]
    tokens: Measured[int]
    cost_usd: Measured[Decimal]
    tags: dict[str, TagSummary] = field(default_factory=dict)


def summarize(plan: Plan, trials: Sequence[Trial]) -> Summary:
    """Sum up whole cases, whose trials are in order of case and then sample."""
    statuses = [trial.status for trial in trials]
    counts, total, step = Counter(statuses), len(trials), plan.samples
    passes = (statuses[i : i + step].count("passed") for i in range(0, total, step))
    latencies = sorted(t.latency_ms for t in trials if t.latency_ms is not None)
    tokens = [t.tokens for t in trials if t.tokens is not None]
    costs = [t.cost_usd for t in trials if t.cost_usd is not None]
    with localcontext(prec=100):
        cost = sum(costs, Decimal())
    return Summary(
        cases=total // step,
        trials=total,
        passed=counts["passed"],
        failed=counts["failed"],
        target_errors=counts["target_error"],
        scorer_errors=counts["scorer_error"],
        pass_rate=counts["passed"] / (total or 1),
        execution_rate=(total - counts["target_error"]) / (total or 1),
        flaky_cases=sum(0 < count < step for count in passes),
        scorers={s.name: _scorer(trials, i, step) for i, s in enumerate(plan.scorers)},
        latency_ms=Measured(_latency(latencies) if latencies else None, len(latencies), total),
        tokens=Measured(sum(tokens) if tokens else None, len(tokens), total),
        cost_usd=Measured(cost if costs else None, len(costs), total),
        tags=_tags(trials, step),
    )


def _scorer(trials: Sequence[Trial], index: int, samples: int) -> ScorerSummary:
    marks = [trial.scores[index] if trial.scores else _MISSING for trial in trials]
    groups = (marks[i : i + samples] for i in range(0, len(marks), samples))
    cases = [judged for group in groups if (judged := [m for m in group if not m.abstained])]
    if not (abstained := len(marks) - sum(map(len, cases))):
        # Every case has as many trials, so the average of trials is the average of cases.
        average, rate = _mean_value(marks), mean([mark.passed for mark in marks])
    else:
        average = mean([_mean_value(case) for case in cases])
        rate = mean([mean([mark.passed for mark in case]) for case in cases])
    sample_means = [_mean_value(marks[i::samples]) for i in range(samples)]
    return ScorerSummary(
        scored=sum(mark.value is not None for mark in marks),
        mean=average,
        mean_interval=wilson(average, len(cases)),
        pass_rate=rate,
        pass_rate_interval=wilson(rate, len(cases)),
        noise=statistics.stdev(sample_means) if samples > 1 else None,
        abstained=abstained,
    )


def _mean_value(marks: Sequence[Mark]) -> float:
    return mean([mark.value or 0.0 for mark in marks if not mark.abstained])


def _tags(trials: Sequence[Trial], samples: int) -> dict[str, TagSummary]:
    passes: dict[str, list[bool]] = {}
    for trial in trials:
        for tag in set(trial.tags):
            passes.setdefault(tag, []).append(trial.status == "passed")
    rates = {tag: (len(passes[tag]) // samples, mean(passes[tag])) for tag in sorted(passes)}
    return {tag: TagSummary(n, rate, wilson(rate, n)) for tag, (n, rate) in rates.items()}


def _latency(ordered: Sequence[float]) -> Latency:
    return Latency(mean(ordered), nearest_rank(ordered, 50), nearest_rank(ordered, 95), ordered[-1])

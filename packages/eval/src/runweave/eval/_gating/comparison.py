"""A candidate's report beside a baseline's, case by case."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from runweave.core import InvalidInput

from .._reports.plan import Plan
from .._reports.report import Report
from .._reports.statistics import mean, sign_test
from .._reports.trial import Trial


@dataclass(frozen=True, slots=True)
class Comparison:
    """The ids of the cases that changed, and the exact two-sided sign test on them.

    A case changes with its share of passing trials, or else with its mean score. Only the
    scorers that both reports have count.
    """

    baseline: Report
    better: tuple[str, ...]
    worse: tuple[str, ...]
    p_value: float


def compare(candidate: Report, baseline: Report) -> Comparison:
    """Pair the cases of two reports, raising `InvalidInput` unless they measure the same thing."""
    require_comparable(candidate.plan, baseline.plan)
    shared = candidate.summary.scorers.keys() & baseline.summary.scorers.keys()
    now, before = (
        {id: _rank(trials, shared) for id, trials in report.by_case().items()}
        for report in (candidate, baseline)
    )
    if now.keys() != before.keys():
        raise InvalidInput("The baseline has other case ids. Make it again on this dataset.")
    better = tuple(id for id in now if now[id] > before[id])
    worse = tuple(id for id in now if now[id] < before[id])
    return Comparison(baseline, better, worse, sign_test(len(better), len(worse)))


def require_comparable(candidate: Plan, baseline: Plan) -> None:
    if candidate.shard or baseline.shard:
        raise InvalidInput("A shard cannot be compared. Merge the shards first.")
    for part in ("name", "version", "digest"):
        ours, theirs = getattr(candidate.dataset, part), getattr(baseline.dataset, part)
        if ours != theirs:
            raise InvalidInput(
                f"The dataset's {part} is {ours!r}, and was {theirs!r} for the baseline. "
                "Make the baseline again on this dataset."
            )
    before = {scorer.name: scorer for scorer in baseline.scorers}
    for scorer in candidate.scorers:
        if before.get(scorer.name, scorer) != scorer:
            raise InvalidInput(
                f"The scorer {scorer.name!r} had another threshold or other settings for the "
                "baseline. Make the baseline again with these."
            )


def _rank(trials: Sequence[Trial], scorers: Collection[str]) -> tuple[float, float]:
    if not scorers:
        return 0.0, 0.0
    marks = [[mark for mark in trial.scores if mark.scorer in scorers] for trial in trials]
    passes = mean([bool(row) and all(mark.passed for mark in row) for row in marks])
    score = mean([mean([mark.value or 0.0 for mark in row]) for row in marks])
    return round(passes, 12), round(score, 12)

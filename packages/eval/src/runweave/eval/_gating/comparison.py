"""A candidate's report beside a baseline's, on the cases that both have unchanged."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field

from runweave.core import InvalidInput

from .._reports.plan import Plan
from .._reports.report import Report
from .._reports.statistics import mean, sign_test
from .._reports.summary import Summary, summarize
from .._reports.trial import Trial


@dataclass(frozen=True, slots=True)
class Comparison:
    """The ids of the cases that got better or worse, and the exact two-sided sign test on them.

    A case does so with its share of passing trials, or else with its mean score. Only the scorers
    that both reports have count, and only the cases that both have unchanged.
    """

    baseline: Report
    better: tuple[str, ...]
    worse: tuple[str, ...]
    p_value: float
    _: KW_ONLY
    newly_failing: tuple[str, ...] = ()
    """Those that passed every trial of the baseline, and now do not."""
    new: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    """Those that were edited, other than in their tags and metadata."""
    removed: tuple[str, ...] = ()
    paired_by_id: bool = False
    """Whether an edit may have gone unseen, since a report of format 1 cannot show one."""
    shared: tuple[Summary, Summary] | None = field(default=None, repr=False)
    """The baseline's and the candidate's figures on the shared cases, if there are any."""


def compare(candidate: Report, baseline: Report) -> Comparison:
    """Pair the cases of two reports, raising `InvalidInput` unless they measure the same thing."""
    plan = candidate.plan
    require_comparable(plan, baseline.plan)
    now, before = candidate.by_case(), baseline.by_case()
    is_same = plan.dataset.digest == baseline.plan.dataset.digest
    digests = {
        id: (now[id][0].case_digest, before[id][0].case_digest) for id in now if id in before
    }
    changed = {id for id, (ours, theirs) in digests.items() if ours and theirs and ours != theirs}
    ids = [id for id in digests if id not in changed]

    def is_missed(trial: Trial) -> bool:
        return plan.selects(trial.tags) if trial.case_digest else not is_same

    scorers = candidate.summary.scorers.keys() & baseline.summary.scorers.keys()
    ranks = {id: (_rank(before[id], scorers), _rank(now[id], scorers)) for id in ids}
    better = tuple(id for id, (old, new) in ranks.items() if new > old)
    worse = tuple(id for id, (old, new) in ranks.items() if new < old)
    old = summarize(baseline.plan, [trial for id in ids for trial in before[id]])
    new = summarize(plan, [trial for id in ids for trial in now[id]])
    return Comparison(
        baseline,
        better,
        worse,
        sign_test(len(better), len(worse)),
        newly_failing=tuple(id for id in worse if ranks[id][0][0] == 1 > ranks[id][1][0]),
        new=tuple(id for id in now if id not in before),
        changed=tuple(sorted(changed)),
        removed=tuple(id for id in before if id not in now and is_missed(before[id][0])),
        paired_by_id=not is_same and not all(map(all, digests.values())),
        shared=(old, new) if ids else None,
    )


def require_comparable(candidate: Plan, baseline: Plan) -> None:
    if candidate.shard or baseline.shard:
        raise InvalidInput("A shard cannot be compared. Merge the shards first.")
    if (ours := candidate.dataset.name) != (theirs := baseline.dataset.name):
        raise InvalidInput(
            f"The dataset's name is {ours!r}, and was {theirs!r} for the baseline. "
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
    marks = [[m for m in t.scores if m.scorer in scorers and not m.abstained] for t in trials]
    passes = mean([bool(row) and all(mark.passed for mark in row) for row in marks])
    score = mean([mean([mark.value or 0.0 for mark in row]) for row in marks])
    return round(passes, 12), round(score, 12)

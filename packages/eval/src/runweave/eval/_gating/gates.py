"""Deciding whether a report passes. Missing evidence never counts as a pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from runweave.core import InvalidInput

from .._inputs.validation import dollars, require_count, require_positive, require_share
from .._reports.plan import Plan
from .._reports.report import Report
from .._reports.statistics import cases_needed, wilson
from .._reports.summary import Measured
from .check import Check
from .comparison import Comparison, compare, require_comparable
from .tables import figure
from .verdict import Verdict

_ROUNDING = 1e-12
_COUNTS = ("max_newly_failing", "max_removed_cases")
_SHARES = (
    "min_pass_rate",
    "min_case_pass_rate",
    "min_confidence_lower_bound",
    "max_flaky_case_rate",
)
USUAL_DROPS = {"max_mean_drop": 0.02, "max_pass_rate_drop": 0.05, "max_execution_drop": 0.0}


@dataclass(frozen=True, slots=True, kw_only=True)
class Gates:
    """The limits that a report must meet. Each is also a flag of the command.

    A figure equal to its limit passes. The limits on latency, tokens and cost stop no spending,
    and fail if any trial lacks its measurement. Beside a baseline, the limits on drops are 0.02,
    0.05 and 0 unless given, and no case may be removed. Such a limit, if given, needs a baseline.
    """

    min_pass_rate: float = 1.0
    min_case_pass_rate: float = 0.0
    min_confidence_lower_bound: float = 0.0
    max_flaky_case_rate: float = 1.0
    max_p95_latency_ms: float | None = None
    max_total_tokens: int | None = None
    max_total_cost_usd: Decimal | int | str | None = None
    max_mean_drop: float | None = None
    max_pass_rate_drop: float | None = None
    max_execution_drop: float | None = None
    max_newly_failing: int | None = None
    """The most cases that passed every trial of the baseline and now do not."""
    max_removed_cases: int | None = None
    min_tag_pass_rate: Mapping[str, float] = field(default_factory=dict, hash=False)
    """By tag, the least share of its trials that pass. A tag that no case has fails."""

    def __post_init__(self) -> None:
        for name in self.__dataclass_fields__:
            if name in _COUNTS and getattr(self, name) is not None:
                require_count(getattr(self, name), name.replace("_", "-"))
            elif name in _SHARES or name in self._given_drops():
                require_share(getattr(self, name), name.replace("_", "-"))
        if not isinstance(self.min_tag_pass_rate, Mapping):
            raise InvalidInput("min_tag_pass_rate goes by tag, as in {'refunds': 1}.")
        for tag, share in self.min_tag_pass_rate.items():
            require_share(share, f"min-tag-pass-rate ({tag})")
        if self.max_p95_latency_ms is not None:
            require_positive(self.max_p95_latency_ms, "max-p95-latency-ms")
        if self.max_total_tokens is not None:
            require_count(self.max_total_tokens, "max-total-tokens")
        if self.max_total_cost_usd is not None:
            dollars(self.max_total_cost_usd)

    def _given_drops(self) -> dict[str, float]:
        return {name: limit for name in USUAL_DROPS if (limit := getattr(self, name)) is not None}

    def check(self, report: Report, *, baseline: Report | None = None) -> Verdict:
        """Apply the gates.

        Raises `InvalidInput` if they cannot apply: to a shard, beside a baseline that measures
        something else, to a drop with no baseline, or to the flakiness of a single sample.
        """
        require_applicable(self, report.plan, baseline)
        checks = [*self._quality(report), *self._confidence(report), *self._resources(report)]
        if baseline is None:
            return Verdict(report, tuple(checks))
        comparison = compare(report, baseline)
        checks += [*self._drops(comparison), *self._cases(comparison)]
        return Verdict(report, tuple(checks), comparison)

    def _quality(self, report: Report) -> Iterator[Check]:
        summary = report.summary
        yield _limit("min-pass-rate", summary.pass_rate, self.min_pass_rate)
        if self.min_case_pass_rate > 0:
            rates = {
                id: sum(trial.status == "passed" for trial in trials) / len(trials)
                for id, trials in report.by_case().items()
            }
            worst = min(rates, key=rates.__getitem__)
            note = f"The worst case is {worst}."
            yield _limit("min-case-pass-rate", rates[worst], self.min_case_pass_rate, note)
        for tag, least in self.min_tag_pass_rate.items():
            gate, tagged = f"min-tag-pass-rate ({tag})", summary.tags.get(tag)
            missing = Check(gate, False, None, float(least), "no case has that tag")
            yield _limit(gate, tagged.pass_rate, float(least)) if tagged else missing
        if self.max_flaky_case_rate < 1:
            share = summary.flaky_cases / summary.cases
            yield _limit("max-flaky-case-rate", share, self.max_flaky_case_rate)

    def _confidence(self, report: Report) -> Iterator[Check]:
        if (bound := self.min_confidence_lower_bound) == 0:
            return
        note = ""
        if wilson(1, report.summary.cases)[0] < bound:
            needed = f"{cases_needed(bound):,} cases" if bound < 1 else "endless cases"
            note = f"Even a perfect score needs {needed} for a lower bound of {bound}."
        for name, scorer in report.summary.scorers.items():
            gate = f"min-confidence-lower-bound ({name})"
            yield _limit(gate, scorer.mean_interval[0], bound, note)

    def _resources(self, report: Report) -> Iterator[Check]:
        summary, latency = report.summary, report.summary.latency_ms
        if self.max_p95_latency_ms is not None:
            p95 = Measured(latency.value and latency.value.p95, latency.observed, latency.expected)
            yield _spent("max-p95-latency-ms", p95, self.max_p95_latency_ms)
        if self.max_total_tokens is not None:
            yield _spent("max-total-tokens", summary.tokens, self.max_total_tokens)
        if self.max_total_cost_usd is not None:
            yield _spent("max-total-cost-usd", summary.cost_usd, dollars(self.max_total_cost_usd))

    def _cases(self, comparison: Comparison) -> Iterator[Check]:
        if self.max_newly_failing is not None:
            yield _limit("max-newly-failing", len(comparison.newly_failing), self.max_newly_failing)
        if comparison.removed or self.max_removed_cases is not None:
            removed = len(comparison.removed)
            note = f"To accept the removal, make a new baseline or set max-removed-cases {removed}."
            yield _limit("max-removed-cases", removed, self.max_removed_cases or 0, note)

    def _drops(self, comparison: Comparison) -> Iterator[Check]:
        if comparison.shared is None:
            yield Check("baseline-cases", False, detail="no case is in both, unchanged")
            return
        earlier, later = comparison.shared
        mean, pass_rate, execution = (USUAL_DROPS | self._given_drops()).values()
        for name, before in earlier.scorers.items():
            if before.abstained == earlier.trials:
                continue
            if (now := later.scorers.get(name)) is None:
                yield Check(f"baseline-scorer ({name})", False, detail="the candidate lacks it")
                continue
            yield _limit(f"max-mean-drop ({name})", before.mean - now.mean, mean)
            drop = before.pass_rate - now.pass_rate
            yield _limit(f"max-pass-rate-drop ({name})", drop, pass_rate)
        drop = earlier.execution_rate - later.execution_rate
        yield _limit("max-execution-drop", drop, execution)


def require_applicable(gates: Gates, plan: Plan, baseline: Report | None) -> None:
    """Raise before any trial runs if `Gates.check` would reject these gates."""
    if plan.shard:
        raise InvalidInput("Gates hold only for the whole dataset. Merge the shards first.")
    if gates.max_flaky_case_rate < 1 and plan.samples == 1:
        raise InvalidInput("One sample cannot show flakiness. Use 2 or more, or drop that gate.")
    if baseline is not None:
        require_comparable(plan, baseline.plan)
    elif given := [n for n in (*USUAL_DROPS, *_COUNTS) if getattr(gates, n) is not None]:
        gate = min(given).replace("_", "-")
        raise InvalidInput(f"{gate} has no baseline to compare with. Give one, or drop that gate.")


def _limit(gate: str, value: Any, limit: Any, note: str = "") -> Check:
    """Test a figure against the minimum or maximum that the gate's name says it is."""
    miss, side = (limit - value, "short") if gate.startswith("min") else (value - limit, "over")
    if miss <= (_ROUNDING if isinstance(miss, float) else 0):
        return Check(gate, True, value, limit)
    return Check(gate, False, value, limit, f"{side} by {figure(miss)}", note)


def _spent(gate: str, measured: Measured[Any], limit: Any) -> Check:
    if measured.observed < measured.expected:
        detail = f"measured in only {measured.observed} of {measured.expected} trials"
        return Check(gate, False, measured.value, limit, detail)
    return _limit(gate, measured.value, limit)

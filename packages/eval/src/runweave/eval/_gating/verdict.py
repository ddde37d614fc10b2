"""A decision, and the forms in which people and CI servers read it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from runweave.core import JsonObject

from .._inputs.files import artifact
from .._reports.report import Report, plain
from .._reports.summary import Measured, Summary
from .._reports.trial import Trial
from .comparison import Comparison
from .tables import Table, figure, literal, visible

_TEXT_ROWS = 10
_MARKDOWN_ROWS = 50

_Outcome = tuple[str, str | None, str, float]
"""A JUnit testcase: its name, `failure`, `error` or None, the message and its seconds."""


@dataclass(frozen=True, slots=True)
class Check:
    """One gate applied. If it failed, `detail` says by how much or what was missing."""

    gate: str
    passed: bool
    value: float | Decimal | None = None
    limit: float | Decimal | None = None
    detail: str = ""
    note: str = ""
    """What else helps to mend a failure, such as the worst case."""


@dataclass(frozen=True, slots=True, repr=False)
class Verdict:
    """What `Gates.check` decided. It is true if every gate passed, and prints as tables.

    Every form is made from report fields alone, and stays well formed for any case id.
    """

    report: Report
    checks: tuple[Check, ...]
    comparison: Comparison | None = None

    @property
    def passed(self) -> bool:
        """Whether every gate passed."""
        return all(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Verdict {visible(self._decision())}>"

    def __str__(self) -> str:
        blocks = [self._title(), *self._evidence(_TEXT_ROWS), *self._gates(), self._decision()]
        return "\n\n".join(b.text() if isinstance(b, Table) else visible(b) for b in blocks)

    def to_markdown(self) -> str:
        """Return the decision and its evidence, naming at most 50 cases in each list."""
        blocks = [self._title(), *self._gates(), *self._evidence(_MARKDOWN_ROWS)]
        shown = [b.markdown() if isinstance(b, Table) else literal(b) for b in blocks]
        return "\n\n".join([f"## {literal(self._decision())}", *shown]) + "\n"

    def to_junit(self) -> str:
        """Return JUnit XML with a suite of cases and a suite of gates, which holds the decision."""
        cases = [_outcome(id, trials) for id, trials in self.report.by_case().items()]
        gates = [
            (c.gate, None if c.passed else "failure", _check_text(c), 0.0) for c in self.checks
        ]
        return _junit(self.report.plan.dataset.name, {"cases": cases, "gates": gates})

    def to_json(self) -> JsonObject:
        """Return the decision as versioned JSON."""
        changes = self.comparison and {
            "baseline_version": self.comparison.baseline.plan.candidate_version,
            "better": list(self.comparison.better),
            "worse": list(self.comparison.worse),
            "p_value": self.comparison.p_value,
        }
        checks = [plain(check) for check in self.checks]
        return artifact("verdict", passed=self.passed, checks=checks, comparison=changes)

    def _title(self) -> str:
        plan, cases = self.report.plan, _count(self.report.summary.cases, "case")
        return (
            f"Candidate {plan.candidate_version} on {plan.dataset.name} version "
            f"{plan.dataset.version}: {cases}, {_count(plan.samples, 'sample')} each"
        )

    def _decision(self) -> str:
        if shard := self.report.plan.shard:
            return f"Shard {shard.index} of {shard.count} is done. Merge the shards to apply gates."
        gates, failed = _count(len(self.checks), "gate"), sum(not c.passed for c in self.checks)
        return f"FAILED: {failed} of {gates}" if failed else f"PASSED: {gates}"

    def _gates(self) -> Iterator[Table | str]:
        rows = [
            (c.gate, figure(c.value), figure(c.limit), "pass" if c.passed else f"FAIL: {c.detail}")
            for c in self.checks
        ]
        if rows:
            yield Table(("Gate", "Value", "Limit", "Result"), rows)
        yield from dict.fromkeys(check.note for check in self.checks if check.note)

    def _evidence(self, most: int) -> Iterator[Table | str]:
        summary = self.report.summary
        yield _counts(summary)
        yield _scores(summary)
        yield _resources(summary)
        problems = [
            (_problems(trials), id)
            for id, trials in self.report.by_case().items()
            if any(trial.status != "passed" for trial in trials)
        ]
        if problems:
            more = [("...", f"and {len(problems) - most:,} more")] if problems[most:] else []
            yield Table(("Not passed", "Case"), problems[:most] + more)
        if self.comparison:
            yield from _changes(summary, self.comparison, most)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _counts(summary: Summary) -> Table:
    counts = {
        "Trials": summary.trials,
        "Passed": summary.passed,
        "Failed": summary.failed,
        "Target errors": summary.target_errors,
        "Scorer errors": summary.scorer_errors,
        "Executed": summary.execution_rate,
        "Flaky cases": summary.flaky_cases,
    }
    return Table(list(counts), [[figure(count) for count in counts.values()]])


def _scores(summary: Summary) -> Table:
    def estimate(value: float, interval: tuple[float, float]) -> str:
        return f"{value:.3f} ({interval[0]:.3f}-{interval[1]:.3f})"

    rows = [
        (
            name,
            figure(s.scored),
            estimate(s.mean, s.mean_interval),
            estimate(s.pass_rate, s.pass_rate_interval),
            figure(s.noise),
        )
        for name, s in summary.scorers.items()
    ]
    return Table(("Scorer", "Scored", "Mean (95% interval)", "Pass rate (95%)", "Noise"), rows)


def _resources(summary: Summary) -> Table:
    def seen(measured: Measured[object]) -> str:
        return f"{measured.observed:,} of {measured.expected:,}"

    times = "-"
    if ms := summary.latency_ms.value:
        times = f"mean {ms.mean:,.1f}, p50 {ms.p50:,.1f}, p95 {ms.p95:,.1f}, max {ms.max:,.1f}"
    rows = [
        ("Latency (ms)", seen(summary.latency_ms), times),
        ("Tokens", seen(summary.tokens), figure(summary.tokens.value)),
        ("Cost (USD)", seen(summary.cost_usd), figure(summary.cost_usd.value)),
    ]
    return Table(("Resource", "Measured", "Amount"), rows)


def _changes(now: Summary, comparison: Comparison, most: int) -> Iterator[Table | str]:
    before = comparison.baseline.summary
    pairs = [("execution rate", before.execution_rate, now.execution_rate)]
    for name, old in before.scorers.items():
        if new := now.scorers.get(name):
            pairs += [(f"{name} mean", old.mean, new.mean)]
            pairs += [(f"{name} pass rate", old.pass_rate, new.pass_rate)]
    rows = [(name, figure(old), figure(new), f"{new - old:+z.3f}") for name, old, new in pairs]
    yield Table(("Measure", "Baseline", "Candidate", "Change"), rows)
    yield (
        f"Against {comparison.baseline.plan.candidate_version}: {len(comparison.better):,} better, "
        f"{len(comparison.worse):,} worse; sign test p = {figure(comparison.p_value)}"
    )
    for label, ids in (("Worse", comparison.worse), ("Better", comparison.better)):
        if ids:
            more = f" and {len(ids) - most:,} more" if ids[most:] else ""
            yield f"{label}: {', '.join(ids[:most])}{more}"


def _problems(trials: Sequence[Trial]) -> str:
    """Say what went wrong among a case's trials, and how often."""
    found: Counter[str] = Counter()
    for trial in trials:
        if trial.error is not None:
            found[f"target error ({trial.error})"] += 1
        for mark in trial.scores:
            if mark.error is not None:
                found[f"{mark.scorer} error ({mark.error})"] += 1
            elif not mark.passed:
                found[f"failed {mark.scorer}"] += 1
    return ", ".join(f"{count}/{len(trials)} {problem}" for problem, count in found.items())


def _outcome(id: str, trials: Sequence[Trial]) -> _Outcome:
    statuses = {trial.status for trial in trials} - {"passed"}
    kind = None if not statuses else "failure" if statuses == {"failed"} else "error"
    return id, kind, _problems(trials), sum(trial.latency_ms or 0 for trial in trials) / 1000


def _check_text(check: Check) -> str:
    reading = f"{figure(check.value)} against the limit {figure(check.limit)}: {check.detail}."
    return f"{reading} {check.note}".rstrip()


def _junit(dataset: str, suites: dict[str, list[_Outcome]]) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    def totals(name: str, outcomes: list[_Outcome]) -> dict[str, str]:
        kinds = Counter(kind for _, kind, _, _ in outcomes)
        counts = {"tests": len(outcomes), "failures": kinds["failure"], "errors": kinds["error"]}
        time = f"{sum(seconds for *_, seconds in outcomes):.3f}"
        return {"name": visible(name), "time": time} | {
            key: str(count) for key, count in counts.items()
        }

    root = Element("testsuites", totals(dataset, [o for suite in suites.values() for o in suite]))
    for title, outcomes in suites.items():
        suite = SubElement(root, "testsuite", totals(f"{dataset}.{title}", outcomes))
        for name, kind, message, seconds in outcomes:
            case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=visible(name))
            case.set("time", f"{seconds:.3f}")
            if kind:  # some viewers show only the attribute, and others only the text
                SubElement(case, kind, message=visible(message)).text = visible(message)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'

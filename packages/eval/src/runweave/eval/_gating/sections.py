"""The parts of a verdict as tables and sentences, which each output format lays out."""

from collections import Counter
from collections.abc import Iterator, Sequence

from .._reports.report import Report
from .._reports.summary import Measured, Summary
from .._reports.trial import Trial
from .check import Check
from .comparison import Comparison
from .tables import Block, Excerpt, Table, figure


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def title(report: Report) -> str:
    plan, cases = report.plan, count(report.summary.cases, "case")
    cases += f" tagged {' or '.join(plan.tags)}" if plan.tags else ""
    cases += f" not tagged {' or '.join(plan.skip_tags)}" if plan.skip_tags else ""
    return (
        f"Candidate {plan.candidate_version} on {plan.dataset.name} version "
        f"{plan.dataset.version}: {cases}, {count(plan.samples, 'sample')} each"
    )


def gates(checks: Sequence[Check]) -> Iterator[Block]:
    rows = [
        (c.gate, figure(c.value), figure(c.limit), "pass" if c.passed else f"FAIL: {c.detail}")
        for c in checks
    ]
    if rows:
        yield Table(("Gate", "Value", "Limit", "Result"), rows)
    yield from dict.fromkeys(check.note for check in checks if check.note)


def evidence(report: Report, comparison: Comparison | None, most: int) -> Iterator[Block]:
    summary, cases = report.summary, failing(report)
    yield _counts(summary)
    yield _scores(summary)
    if tags := summary.tags.items():
        rows = [(t, figure(s.cases), estimate(s.pass_rate, s.pass_rate_interval)) for t, s in tags]
        yield Table(("Tag", "Cases", "Pass rate (95%)"), _first(rows, most))
    yield Table(("Resource", "Measured", "Amount"), resources(summary))
    if cases:
        listed = [(problems(trials), id) for id, trials in cases.items()]
        yield Table(("Not passed", "Case"), _first(listed, most))
    for id in list(cases)[:most]:
        if lines := explanation(cases[id]):
            yield Excerpt(f"Case {id}", lines)
    if comparison:
        yield from _changes(comparison)
        yield from lists(comparison, most)
    yield from cautions(report)


def failing(report: Report) -> dict[str, tuple[Trial, ...]]:
    cases = report.by_case().items()
    return {id: trials for id, trials in cases if any(t.status != "passed" for t in trials)}


def cautions(report: Report) -> Iterator[str]:
    if writes := sorted({name for trial in report.trials for name in trial.real_writes}):
        trials = count(sum(bool(trial.real_writes) for trial in report.trials), "trial")
        yield f"REAL WRITES: {trials} ran {', '.join(writes)} with no stand-in."
    if retried := sum(trial.retries > 0 for trial in report.trials):
        yield f"Run again after a target error: {count(retried, 'trial')}."


def estimate(value: float, interval: tuple[float, float]) -> str:
    return f"{value:.3f} ({interval[0]:.3f}-{interval[1]:.3f})"


def _first(rows: Sequence[Sequence[str]], most: int) -> list[Sequence[str]]:
    more = ["...", f"and {len(rows) - most:,} more", ""][: len(rows[0])]
    return [*rows[:most], *([more] if rows[most:] else [])]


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
    abstained = any(s.abstained for s in summary.scorers.values())
    head = ["Scorer", "Scored", "Mean (95% interval)", "Pass rate (95%)", "Noise"]
    rows = [
        [
            name,
            figure(s.scored),
            *(
                [estimate(s.mean, s.mean_interval), estimate(s.pass_rate, s.pass_rate_interval)]
                if s.abstained < summary.trials or not abstained
                else ["-", "-"]
            ),
            figure(s.noise),
            *[figure(s.abstained)] * abstained,
        ]
        for name, s in summary.scorers.items()
    ]
    return Table(head + ["Abstained"] * abstained, rows)


def resources(summary: Summary) -> list[tuple[str, str, str]]:
    def seen(measured: Measured[object]) -> str:
        return f"{measured.observed:,} of {measured.expected:,}"

    times = "-"
    if ms := summary.latency_ms.value:
        times = f"mean {ms.mean:,.1f}, p50 {ms.p50:,.1f}, p95 {ms.p95:,.1f}, max {ms.max:,.1f}"
    return [
        ("Latency (ms)", seen(summary.latency_ms), times),
        ("Tokens", seen(summary.tokens), figure(summary.tokens.value)),
        ("Cost (USD)", seen(summary.cost_usd), figure(summary.cost_usd.value)),
    ]


def _changes(comparison: Comparison) -> Iterator[Table]:
    if comparison.shared is None:
        return
    before, now = comparison.shared
    pairs = [("execution rate", before.execution_rate, now.execution_rate)]
    for name, old in before.scorers.items():
        if new := now.scorers.get(name):
            pairs += [(f"{name} mean", old.mean, new.mean)]
            pairs += [(f"{name} pass rate", old.pass_rate, new.pass_rate)]
    rows = [(name, figure(old), figure(new), f"{new - old:+z.3f}") for name, old, new in pairs]
    yield Table(("Measure", "Baseline", "Candidate", "Change"), rows)


def lists(comparison: Comparison, most: int) -> Iterator[str]:
    c = comparison
    shared = c.shared[0].cases if c.shared else 0
    on = f", on {count(shared, 'unchanged case')}" if c.new or c.changed or c.removed else ""
    yield (
        f"Against {c.baseline.plan.candidate_version}{on}: {len(c.better):,} better, "
        f"{len(c.worse):,} worse; sign test p = {figure(c.p_value)}"
    )
    named = {"Worse": c.worse, "Better": c.better, "Newly failing": c.newly_failing}
    named |= {"New cases": c.new, "Changed cases": c.changed, "Removed cases": c.removed}
    for label, ids in named.items():
        if ids:
            more = f" and {len(ids) - most:,} more" if len(ids) > most else ""
            yield f"{label}: {', '.join(ids[:most])}{more}"
    if c.paired_by_id:
        yield "A report of format 1 cannot show which cases changed, so they are paired by id."


def problems(trials: Sequence[Trial]) -> str:
    """Say what went wrong among a case's trials, and how often."""
    found: Counter[str] = Counter()
    for trial in trials:
        if trial.error is not None:
            found[f"target error ({trial.error})"] += 1
        elif trial.scores and all(mark.abstained for mark in trial.scores):
            found["every scorer abstained"] += 1
        for mark in trial.scores:
            if mark.error is not None:
                found[f"{mark.scorer} error ({mark.error})"] += 1
            elif not (mark.passed or mark.abstained):
                found[f"failed {mark.scorer}"] += 1
    return ", ".join(f"{times}/{len(trials)} {problem}" for problem, times in found.items())


def worst(trials: Sequence[Trial]) -> Trial:
    """Give the first trial that did not pass, or else the first."""
    return next((trial for trial in trials if trial.status != "passed"), trials[0])


def reasons(trial: Trial) -> list[str]:
    marks = [mark for mark in trial.scores if mark.rationale and not mark.passed]
    return [*filter(None, [trial.note]), *(f"{mark.scorer}: {mark.rationale}" for mark in marks)]


def explanation(trials: Sequence[Trial]) -> list[str]:
    """Give the lines that say why a case did not pass, with expected beside got if it was kept."""
    trial = worst(trials)
    lines = reasons(trial)
    if (kept := trial.evidence) is not None:
        parts = {"input": kept.input, "expected": kept.expected, "got": kept.output}
        lines += [f"{label + ':':<10}{text}" for label, text in parts.items() if text is not None]
        if kept.expected_calls is not None:
            lines += ["expected calls:", *_numbered(kept.expected_calls, None)]
        if kept.calls or kept.expected_calls:
            lines += ["got calls:", *_numbered(kept.calls, kept.differs_at)]
    return [*lines, f"{'run:':<10}{trial.run_id}"] if lines and trial.run_id else lines


def _numbered(calls: Sequence[str], marked: int | None) -> list[str]:
    lines = [f"{'>' if i == marked else ' '} {i + 1}. {call}" for i, call in enumerate(calls)]
    return lines or ["  none"]

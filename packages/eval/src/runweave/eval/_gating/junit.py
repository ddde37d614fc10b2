"""A verdict as JUnit XML."""

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .._reports.report import Report
from .._reports.trial import Trial
from .check import Check
from .sections import explanation, problems
from .tables import figure, visible

_Outcome = tuple[str, str | None, Sequence[str], float]
"""A testcase: its name, `failure`, `error` or None, its message and details, and its seconds."""


def to_junit(report: Report, checks: Sequence[Check]) -> str:
    cases = [_outcome(id, trials) for id, trials in report.by_case().items()]
    gates: list[_Outcome] = [
        (c.gate, None if c.passed else "failure", [_check_text(c)], 0.0) for c in checks
    ]
    return _junit(report.plan.dataset.name, {"cases": cases, "gates": gates})


def _outcome(id: str, trials: Sequence[Trial]) -> _Outcome:
    statuses = {trial.status for trial in trials} - {"passed"}
    kind = None if not statuses else "failure" if statuses == {"failed"} else "error"
    lines = [problems(trials), *explanation(trials)] if kind else []
    return id, kind, lines, sum(trial.latency_ms or 0 for trial in trials) / 1000


def _check_text(check: Check) -> str:
    reading = f"{figure(check.value)} against the limit {figure(check.limit)}: {check.detail}."
    return f"{reading} {check.note}".rstrip()


def _junit(dataset: str, suites: dict[str, list[_Outcome]]) -> str:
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
        for name, kind, lines, seconds in outcomes:
            case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=visible(name))
            case.set("time", f"{seconds:.3f}")
            if kind:  # some viewers show only the attribute, and others only the text
                SubElement(case, kind, message=visible(lines[0])).text = "\n".join(
                    map(visible, lines)
                )
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'

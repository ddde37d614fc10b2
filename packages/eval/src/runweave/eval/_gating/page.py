"""A verdict as one HTML page. It is built as a tree, so text can only ever be text."""

import sys
from collections.abc import Iterator, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from .._reports.report import Report
from .._reports.summary import Summary
from .._reports.trial import Trial
from . import sections
from .check import Check
from .comparison import Comparison
from .tables import Block, Table, figure, visible

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"

Content = Element | str


def to_html(
    decision: str, report: Report, checks: Sequence[Check], comparison: Comparison | None
) -> str:
    sides = {"Baseline": comparison.baseline} if comparison else {}
    sides["Candidate"] = report
    names = [f"{side} {each.plan.candidate_version}" for side, each in sides.items()]
    summaries = (comparison and comparison.shared) or [each.summary for each in sides.values()]
    style = Element("style")
    style.text = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = _tag(
        "head",
        Element("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("link", rel="icon", href="data:,"),
        _tag("title", f"{decision} - {report.plan.dataset.name}"),
        style,
    )
    body = _tag(
        "main",
        _tag("h1", decision, kind="good" if all(check.passed for check in checks) else "bad"),
        _tag("p", sections.title(report), kind="quiet"),
        *(_tag("p", caution, kind="caution") for caution in sections.cautions(report)),
        *map(_block, sections.gates(checks)),
        _tag(
            "h2", "Figures on the shared cases" if comparison and comparison.shared else "Figures"
        ),
        *map(_block, sections.lists(comparison, sys.maxsize) if comparison else ()),
        _table(["Measure (95% interval)", *names], list(_figures(summaries))),
        *_cases(names, list(sides.values()), comparison),
    )
    page = Element("html", lang="en")
    page.extend([head, _tag("body", body)])
    return f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n"


def _tag(name: str, *content: Content, kind: str | None = None) -> Element:
    element = Element(name, {"class": kind} if kind else {})
    for part in content:
        if isinstance(part, Element):
            element.append(part)
        elif len(element):
            element[-1].tail = visible(part)
        else:
            element.text = visible(part)
    return element


def _table(head: Sequence[str], rows: Sequence[Sequence[Content]]) -> Element:
    def cell(content: Content) -> Element:
        is_failure = isinstance(content, str) and content.startswith("FAIL")
        return _tag("td", content, kind="bad" if is_failure else None)

    top = _tag("thead", _tag("tr", *(_tag("th", name) for name in head)))
    body = _tag("tbody", *(_tag("tr", *map(cell, row)) for row in rows))
    return _tag("div", _tag("table", top, body), kind="table")


def _block(block: Block) -> Element:
    return _table(block.head, block.rows) if isinstance(block, Table) else _tag("p", str(block))


def _interval(value: float, interval: tuple[float, float]) -> Element:
    low, high = interval
    span = Element("i", style=f"left:{low:.1%};width:{high - low:.1%}")
    bar = _tag("span", span, Element("b", style=f"left:{value:.1%}"), kind="bar")
    return _tag("span", bar, sections.estimate(value, interval), kind="estimate")


def _figures(summaries: Sequence[Summary]) -> Iterator[list[Content]]:
    yield ["Trials passed", *(f"{s.passed:,} of {s.trials:,}" for s in summaries)]
    yield ["Target errors", *(figure(s.target_errors) for s in summaries)]
    yield ["Scorer errors", *(figure(s.scorer_errors) for s in summaries)]
    for name in dict.fromkeys(name for s in summaries for name in s.scorers):
        found = [s.scorers.get(name) for s in summaries]
        rates = (_interval(f.pass_rate, f.pass_rate_interval) if f else "-" for f in found)
        yield [f"{name}: pass rate", *rates]
        if any(f and f.mean != f.pass_rate for f in found):
            yield [
                f"{name}: mean",
                *(_interval(f.mean, f.mean_interval) if f else "-" for f in found),
            ]
        if any(f and f.abstained for f in found):
            yield [f"{name}: abstained", *(figure(f.abstained if f else None) for f in found)]
    for tag in dict.fromkeys(tag for s in summaries for tag in s.tags):
        tagged = [s.tags.get(tag) for s in summaries]
        rates = (_interval(t.pass_rate, t.pass_rate_interval) if t else "-" for t in tagged)
        yield [f"Tag {tag}: pass rate", *rates]
    for row in zip(*map(sections.resources, summaries), strict=True):
        yield [row[0][0], *(amount for _, _, amount in row)]


def _cases(
    names: Sequence[str], reports: Sequence[Report], comparison: Comparison | None
) -> Iterator[Element]:
    """Give each case that did not pass on either side, those that newly fail first."""
    labels: dict[str, str] = {}
    for label in ("worse", "better", "new", "changed", "removed", "newly_failing"):
        labels |= dict.fromkeys(getattr(comparison, label, ()), label.replace("_", " "))
    failing, cases = sections.failing(reports[-1]), [report.by_case() for report in reports]
    ids = [*failing, *(id for id in sections.failing(reports[0]) if id in labels)]
    if ids:
        yield _tag("h2", "Cases that did not pass")
    for id in sorted(dict.fromkeys(ids), key=lambda id: labels.get(id) != "newly failing"):
        badge = [_tag("span", labels[id], kind="badge")] if id in labels else []
        sides = (_side(name, each.get(id)) for name, each in zip(names, cases, strict=True))
        yield _tag(
            "article", _tag("h3", _tag("span", id), *badge), _tag("div", *sides, kind="sides")
        )


def _side(name: str, trials: Sequence[Trial] | None) -> Element:
    side = _tag("section", _tag("h4", name))
    if trials is None:
        side.append(_tag("p", "Not run", kind="quiet"))
        return side
    trial, problems = sections.worst(trials), sections.problems(trials)
    side.append(_tag("p", problems or "Passed", kind="bad" if problems else "good"))
    side.extend([_tag("p", reason) for reason in sections.reasons(trial)])
    parts: dict[str, Content | None] = {}
    if (kept := trial.evidence) is not None:
        parts = {"Input": kept.input, "Expected": kept.expected, "Got": kept.output}
        if kept.expected_calls is not None:
            parts["Expected calls"] = _calls(kept.expected_calls, None)
        if kept.calls or kept.expected_calls:
            parts["Got calls"] = _calls(kept.calls, kept.differs_at)
    elif problems:
        side.append(_tag("p", "To see its output and calls, use --keep-failures.", kind="quiet"))
    parts["Run"] = trial.run_id
    rows = [
        (_tag("dt", term), _tag("dd", part)) for term, part in parts.items() if part is not None
    ]
    side.append(_tag("dl", *(cell for row in rows for cell in row)))
    return side


def _calls(calls: Sequence[str], marked: int | None) -> Content:
    items = [_tag("li", _tag("mark", c) if i == marked else c) for i, c in enumerate(calls)]
    return _tag("ol", *items) if items else "none"

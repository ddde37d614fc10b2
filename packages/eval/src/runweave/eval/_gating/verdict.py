"""A decision, and the forms in which people and CI servers read it."""

from collections.abc import Iterator
from dataclasses import dataclass

from runweave.core import JsonObject

from .._inputs.files import artifact
from .._reports.report import Report, plain
from .check import Check
from .comparison import Comparison
from .sections import count, evidence, gates, title
from .tables import literal, visible

_TEXT_ROWS = 10
_MARKDOWN_ROWS = 50
_LISTS = ("better", "worse", "newly_failing", "new", "changed", "removed")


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
        found = evidence(self.report, self.comparison, _TEXT_ROWS)
        blocks = [title(self.report), *found, *gates(self.checks), self._decision()]
        return "\n\n".join(visible(b) if isinstance(b, str) else b.text() for b in blocks)

    def to_markdown(self) -> str:
        """Return the decision and its evidence, naming at most 50 cases in each list."""
        found = evidence(self.report, self.comparison, _MARKDOWN_ROWS)
        blocks = [title(self.report), *gates(self.checks), *found]
        shown = [literal(b) if isinstance(b, str) else b.markdown() for b in blocks]
        return "\n\n".join([f"## {literal(self._decision())}", *shown]) + "\n"

    def to_junit(self) -> str:
        """Return JUnit XML with a suite of cases and a suite of gates, which holds the decision."""
        from .junit import to_junit

        return to_junit(self.report, self.checks)

    def to_html(self) -> str:
        """Return one page that needs no other file, with any baseline beside the candidate."""
        from .page import to_html

        return to_html(self._decision(), self.report, self.checks, self.comparison)

    def to_json(self) -> JsonObject:
        """Return the decision as versioned JSON."""
        changes = self.comparison and {
            "baseline_version": self.comparison.baseline.plan.candidate_version,
            **{name: list(getattr(self.comparison, name)) for name in _LISTS},
            "p_value": self.comparison.p_value,
        }
        checks = [plain(check) for check in self.checks]
        return artifact("verdict", passed=self.passed, checks=checks, comparison=changes)

    def _decision(self) -> str:
        if shard := self.report.plan.shard:
            return f"Shard {shard.index} of {shard.count} is done. Merge the shards to apply gates."
        total, failed = count(len(self.checks), "gate"), sum(not c.passed for c in self.checks)
        if failed:
            return f"FAILED: {failed} of {total}"
        doubts = " and ".join(self._doubts())
        return f"PASSED: {total}, but with {doubts}" if doubts else f"PASSED: {total}"

    def _doubts(self) -> Iterator[str]:
        if (c := self.comparison) is None:
            return
        if c.newly_failing:
            yield count(len(c.newly_failing), "newly failing case")
        failing = {trial.case_id for trial in self.report.trials if trial.status != "passed"}
        if edited := len(failing.intersection(c.changed)):
            yield f"{count(edited, 'changed case')} failing"
        if c.paired_by_id:
            yield "another dataset than the baseline's"

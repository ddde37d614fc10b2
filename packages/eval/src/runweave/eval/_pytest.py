"""Each case as a test of its own."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from runweave.core import RunOptions
from runweave.core.extend import block_on

from ._datasets.dataset import Dataset
from ._gating.sections import explanation, problems
from ._gating.tables import Excerpt
from ._inputs.case import Case
from ._inputs.files import StrPath
from ._reports.trial import Trial
from ._running.command import Command
from ._running.runner import evaluate
from ._running.target import Target
from ._scoring.scorers import ScoreFunction, Scorer


def each_case(dataset: Dataset | StrPath) -> Any:
    """Make a pytest decorator that runs a test once for each `case`, under the case's id."""
    import pytest

    cases = (dataset if isinstance(dataset, Dataset) else Dataset.load(dataset)).cases
    return pytest.mark.parametrize("case", cases, ids=[case.id for case in cases])


def assert_passes(
    target: Target,
    case: Case,
    *,
    scorers: Iterable[Scorer | ScoreFunction] | None = None,
    stand_ins: Mapping[str, Any] | None = None,
    real: Iterable[str] | None = None,
    samples: int = 1,
    timeout: float = 60,
    options: RunOptions | None = None,
) -> tuple[Trial, ...]:
    """Run one case as `evaluate` does, and raise `AssertionError` with expected beside got.

    A write runs only if `real` names it. Like `run_sync`, it has an event loop of its own.
    """
    __tracebackhide__ = True
    work = partial(
        evaluate,
        target,
        Dataset("test", "1", [case]),
        candidate_version="test",
        scorers=scorers,
        stand_ins=stand_ins if isinstance(target, Command) else stand_ins or {},
        real=real,
        samples=samples,
        timeout=timeout,
        keep_failures=True,
        options=options,
    )
    report = block_on(work, store=(options or {}).get("store"))
    if report.summary.passed < samples:
        lines = explanation(report.trials)
        if report.summary.target_errors or report.summary.scorer_errors:
            lines.append("For a traceback, run pytest with --log-level=DEBUG.")
        raise AssertionError(Excerpt(f"{case.id}: {problems(report.trials)}", lines).text())
    return report.trials

"""The command's flags, in the groups that its subcommands share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Annotated

from cyclopts import Parameter, Token

from runweave.core import InvalidInput

from .._gating.gates import Gates


def flag(help: str, kind: Callable[[str], object] = str, metavar: str = "N") -> Parameter:
    """Read a value strictly as `kind`, where Cyclopts would round 1.5 to an int. The last wins."""

    def convert(_: object, tokens: Sequence[Token]) -> object:
        try:
            return [kind(token.value) for token in tokens][-1]
        except ValueError:
            raise ValueError(f"invalid {kind.__name__} value {tokens[-1].value!r}.") from None

    return Parameter(help=help, converter=convert, metavar=metavar)


def file(help: str) -> Parameter:
    return flag(help, metavar="FILE")


def many(help: str, metavar: str) -> Parameter:
    return Parameter(help=f"{help}; repeats.", metavar=metavar, show_default=False)


@Parameter(name="*", group="Trials")
@dataclass(frozen=True, kw_only=True)
class Trials:
    dataset: Annotated[str, file("The cases: JSON Lines, JSON, CSV or YAML, or a folder of them.")]
    dataset_name: Annotated[str | None, flag("By default its file's.", metavar="NAME")] = None
    dataset_version: Annotated[str, flag("The dataset's version.", metavar="VERSION")] = "1"
    candidate_version: Annotated[str, flag("New for each change.", metavar="VERSION")]
    output: Annotated[str, file("Write the JSON report.")]
    scorer: Annotated[
        tuple[str, ...], Parameter(help="exact (default), token-overlap or FILE.py:NAME; repeats.")
    ] = ()
    tag: Annotated[tuple[str, ...], many("Run only the cases with this tag", "TAG")] = ()
    skip_tag: Annotated[tuple[str, ...], many("Leave out the cases with this tag", "TAG")] = ()
    keep_failures: Annotated[
        bool, Parameter(help="Put the outputs and calls of failing trials in the reports.")
    ] = False
    cache_dir: Annotated[str | None, flag("Keep trials here, to resume.", metavar="FOLDER")] = None
    no_cache_outputs: Annotated[
        bool, Parameter(help="Cache only scores, so a new scorer runs the target again.")
    ] = False
    retry_errors: Annotated[bool, Parameter(help="Run cached target errors again.")] = False
    score_threshold: Annotated[float | None, flag("The score that passes (1).", float)] = None
    concurrency: Annotated[int, flag("Trials at once.", int)] = 4
    timeout_ms: Annotated[int, flag("For each trial.", int)] = 60_000
    max_output_bytes: Annotated[int, flag("Of the program's stdout.", int)] = 1 << 20
    show_stderr: Annotated[bool, Parameter(help="Show its stderr and scorers' errors.")] = False


@Parameter(name="*", group="A target in this process, in place of a program")
@dataclass(frozen=True, kw_only=True)
class InProcess:
    target: Annotated[
        str | None, file("FILE.py:NAME of an agent, workflow or function, or FILE.py with a main.")
    ] = None
    stand_in: Annotated[
        tuple[str, ...], many("Answer a call with this JSON or text", "NAME=RESULT")
    ] = ()
    real: Annotated[tuple[str, ...], many("Let this write run for real", "NAME")] = ()
    store: Annotated[str | None, flag("Keep each trial's run here.", metavar="STORE")] = None


@Parameter(name="*", group="Experiment")
@dataclass(frozen=True, kw_only=True)
class Repeats:
    samples: Annotated[int, flag("Trials of each case.", int)] = 5
    seed: Annotated[int | None, flag("Each trial's seed is derived from this.", int)] = 0
    shard_index: Annotated[int | None, flag("Run only this shard, counting from 0.", int)] = None
    shard_count: Annotated[int | None, flag("The number of shards.", int)] = None


@Parameter(name="*", group="Decision")
@dataclass(frozen=True, kw_only=True)
class Decision:
    junit: Annotated[str | None, file("Write the decision as JUnit XML.")] = None
    markdown: Annotated[str | None, file("Write the decision as Markdown.")] = None
    html: Annotated[str | None, file("Write the decision as a page, beside any baseline.")] = None
    min_pass_rate: Annotated[float, flag("Least share of trials that pass.", float)] = 1.0
    min_case_pass_rate: Annotated[float, flag("The same, for each case's repeats.", float)] = 0.0
    min_tag_pass_rate: Annotated[tuple[str, ...], many("The same, for a tag", "TAG=N")] = ()
    min_confidence_lower_bound: Annotated[
        float, flag("Least lower end of the 95% interval of each scorer's mean.", float)
    ] = 0.0
    max_flaky_case_rate: Annotated[
        float, flag("Largest share of cases that both pass and do not.", float)
    ] = 1.0
    max_p95_latency_ms: Annotated[float | None, flag("Largest 95th percentile.", float)] = None
    max_total_tokens: Annotated[int | None, flag("Most tokens in all.", int)] = None
    max_total_cost_usd: Annotated[str | None, flag("Most dollars in all.")] = None
    max_mean_drop: Annotated[
        float | None, flag("Largest drop from the baseline in a scorer's mean (0.02).", float)
    ] = None
    max_pass_rate_drop: Annotated[
        float | None, flag("The same, in a scorer's pass rate (0.05).", float)
    ] = None
    max_execution_drop: Annotated[
        float | None, flag("The same, in the share without a target error (0).", float)
    ] = None
    max_newly_failing: Annotated[
        int | None, flag("Most cases that passed in the baseline and now do not.", int)
    ] = None
    max_removed_cases: Annotated[
        int | None, flag("Most cases of the baseline that are gone (0).", int)
    ] = None

    def gates(self) -> Gates:
        limits = {gate.name: getattr(self, gate.name) for gate in fields(Gates)}
        by_tag = {}
        for pair in (pair for given in self.min_tag_pass_rate for pair in given.splitlines()):
            if not (found := re.fullmatch(r"(.+)=(\d+\.?\d*|\.\d+)", pair.strip())):
                raise InvalidInput("--min-tag-pass-rate takes TAG=N, as in refunds=1.")
            by_tag[found[1]] = float(found[2])
        limits["min_tag_pass_rate"] = by_tag
        return Gates(**limits)

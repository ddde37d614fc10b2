"""The command's flags, in the groups that its subcommands share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Annotated

from cyclopts import Parameter, Token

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


@Parameter(name="*", group="Trials")
@dataclass(frozen=True, kw_only=True)
class Trials:
    dataset: Annotated[str, file("The cases, as JSON Lines.")]
    dataset_name: Annotated[str, flag("The dataset's name.", metavar="NAME")]
    dataset_version: Annotated[str, flag("The dataset's version.", metavar="VERSION")]
    candidate_version: Annotated[str, flag("New for each change.", metavar="VERSION")]
    output: Annotated[str, file("Write the JSON report.")]
    scorer: Annotated[
        tuple[str, ...], Parameter(help="exact (default), token-overlap or FILE.py:NAME; repeats.")
    ] = ()
    score_threshold: Annotated[float | None, flag("The score that passes (1).", float)] = None
    concurrency: Annotated[int, flag("Trials at once.", int)] = 4
    timeout_ms: Annotated[int, flag("For each trial.", int)] = 60_000
    max_output_bytes: Annotated[int, flag("Of the program's stdout.", int)] = 1 << 20
    show_stderr: Annotated[bool, Parameter(help="Show its stderr and scorers' errors.")] = False


@Parameter(name="*", group="Experiment")
@dataclass(frozen=True, kw_only=True)
class Repeats:
    samples: Annotated[int, flag("Trials of each case.", int)] = 5
    seed: Annotated[int | None, flag("Each trial's seed is derived from this.", int)] = 0
    cache_dir: Annotated[str | None, flag("Keep trials here, to resume.", metavar="FOLDER")] = None
    shard_index: Annotated[int | None, flag("Run only this shard, counting from 0.", int)] = None
    shard_count: Annotated[int | None, flag("The number of shards.", int)] = None


@Parameter(name="*", group="Decision")
@dataclass(frozen=True, kw_only=True)
class Decision:
    junit: Annotated[str | None, file("Write the decision as JUnit XML.")] = None
    markdown: Annotated[str | None, file("Write the decision as Markdown.")] = None
    min_pass_rate: Annotated[float, flag("Least share of trials that pass.", float)] = 1.0
    min_case_pass_rate: Annotated[float, flag("The same, for each case's repeats.", float)] = 0.0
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

    def gates(self) -> Gates:
        return Gates(**{gate.name: getattr(self, gate.name) for gate in fields(Gates)})

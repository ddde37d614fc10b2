"""Running an evaluation. A failure of the target or a scorer is a result; any other stops it."""

import asyncio
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import anyio

from runweave.core import InvalidInput, RunOptions, digest
from runweave.core.extend import HARMLESS, adjust_stray_roots

from .._datasets.dataset import Dataset
from .._inputs.case import ABSENT, Case, read_names
from .._inputs.files import StrPath
from .._inputs.validation import require_count
from .._reports.plan import DatasetIdentity, Plan, ScorerSettings, Shard, is_selected
from .._reports.report import Report
from .._reports.trial import Trial
from .._scoring.actions import SAME_CALLS, same_calls, warn_of_misspelling
from .._scoring.scorers import ScoreFunction, Scorer, exact_match
from .cache import Entry, TrialCache
from .command import Command
from .stand_ins import NO_STAND_IN, RealWriteWarning, Rules
from .target import Target, adapt
from .trials import Observer, Trials

Progress = Callable[[Trial, int], object]


async def evaluate(
    target: Target,
    dataset: Dataset,
    *,
    candidate_version: str,
    scorers: Iterable[Scorer | ScoreFunction] | None = None,
    stand_ins: Mapping[str, Any] | None = None,
    real: Iterable[str] | None = None,
    tags: Sequence[str] = (),
    skip_tags: Sequence[str] = (),
    samples: int = 1,
    seed: int | None = 0,
    concurrency: int = 4,
    timeout: float = 60,
    shard: Shard | None = None,
    cache_dir: StrPath | None = None,
    cache_outputs: bool = True,
    retry_errors: bool = False,
    keep_failures: bool = False,
    options: RunOptions | None = None,
    progress: Progress | None = None,
) -> Report:
    """Run every case `samples` times, and score each: by its `calls` and by `exact_match`.

    The target is an agent, workflow or program, which is run with `options`; a model; a `Command`;
    or a function of the input, which is also given the other parts of a trial that it names. It
    has `timeout` seconds, and so has each scorer. A function that is not async runs in a thread,
    which a timeout abandons but cannot stop. `tags` and `skip_tags` choose among the cases.

    `stand_ins` answers calls by name, with a result, a function of the arguments or a `ToolError`.
    Once it or `real` is given, or any case has them, a write runs only if `real` names it.
    Otherwise writes run for real, with a `RealWriteWarning`.

    With `cache_dir`, only the trials that it lacks are run, so changed code needs a new
    `candidate_version`. `retry_errors` also runs those that it holds as target errors.
    Without `cache_outputs` it holds only scores, and a new scorer runs the target again.
    `keep_failures` puts the content of trials that did not pass in the report.
    `progress(trial, total)` hears of each trial, cached or new. What a target or scorer raises is
    logged at DEBUG to `runweave.eval`, and only its kind is reported.
    """
    evaluation = Evaluation.of(
        target,
        dataset,
        scorers=scorers,
        stand_ins=stand_ins,
        real=real,
        tags=tags,
        skip_tags=skip_tags,
        candidate_version=candidate_version,
        samples=samples,
        seed=seed,
        shard=shard,
        timeout=float(timeout),
    )
    return await evaluation.run(
        options or {}, concurrency, cache_dir, cache_outputs, retry_errors, keep_failures, progress
    )


@dataclass(frozen=True, slots=True)
class Evaluation:
    """An evaluation that has been checked and planned, and has not begun."""

    target: Target
    plan: Plan
    cases: Sequence[Case]
    scorers: Sequence[Scorer]
    rules: Rules

    @classmethod
    def of(
        cls,
        target: Target,
        dataset: Dataset,
        *,
        scorers: Iterable[Scorer | ScoreFunction] | None,
        stand_ins: Mapping[str, Any] | None,
        real: Iterable[str] | None,
        tags: Sequence[str],
        skip_tags: Sequence[str],
        **settings: Any,
    ) -> "Evaluation":
        """`settings` are the remaining fields of `Plan`."""
        if not isinstance(dataset, Dataset):
            raise InvalidInput("Give a Dataset, as in Dataset.load(path, name=..., version=...).")
        tags, skip_tags = read_names(tags, "The tags"), read_names(skip_tags, "The tags to skip")
        cases, chosen = _select(dataset, tags, skip_tags), choose_scorers(scorers, dataset.cases)
        warn_of_misspelling(chosen, [getattr(each, "name", "") for each in _declared(target)])
        is_command = isinstance(target, Command)
        rules = Rules.of(stand_ins, real, cases if is_command else dataset.cases)
        if is_command and rules.guarded:
            raise InvalidInput(
                "A command runs in another process, where no stand-in holds, so its writes would "
                "be real. Evaluate the agent itself, as with --target FILE.py:NAME."
            )
        command = [target.argv, target.max_output_bytes] if isinstance(target, Command) else None
        plan = Plan(
            dataset=DatasetIdentity(dataset.name, dataset.version, dataset.digest, len(cases)),
            command=digest(command) if command else None,
            scorers=tuple(
                ScorerSettings(s.name, float(s.threshold), dict(s.settings)) for s in chosen
            ),
            tags=tuple(sorted(set(tags))),
            skip_tags=tuple(sorted(set(skip_tags))),
            stand_ins=rules.digest,
            **settings,
        )
        ours = [case for case in cases if plan.shard is None or case.id in plan.shard]
        return cls(target, plan, ours, chosen, rules)

    async def run(
        self,
        options: RunOptions,
        concurrency: int,
        cache_dir: StrPath | None,
        cache_outputs: bool,
        retry_errors: bool,
        keep_failures: bool,
        progress: Progress | None,
    ) -> Report:
        require_count(concurrency, "The concurrency", 1)
        if retry_errors and cache_dir is None:
            raise InvalidInput("Errors are retried from a cache. Give the earlier run's cache dir.")
        if keep_failures and cache_dir is not None and not cache_outputs:
            raise InvalidInput("Failures cannot be kept from a cache with no outputs. Choose one.")
        plan, rules = self.plan, self.rules
        attempt = adapt(self.target, options, self.cases)
        trials = Trials(plan, attempt, rules, self.scorers, keep_failures)
        cache = None if cache_dir is None else TrialCache(cache_dir, plan, cache_outputs)
        # The whole cache is read first, so that a bad entry raises before any trial runs.
        wanted = [(case, index) for index in range(plan.samples) for case in self.cases]
        entries = [cache.get(*each) if cache else None for each in wanted]
        if not (rules.guarded or all(entries)) and (writes := _declared_writes(self.target)):
            warnings.warn(RealWriteWarning.about(writes), stacklevel=3)
        queue, finished = zip(wanted, entries, strict=True), list[Trial]()

        async def work(queue: Iterator[tuple[tuple[Case, int], Entry | None]]) -> None:
            for (case, index), entry in queue:
                finished.append(
                    trial := await _finish(trials, case, index, entry, cache, retry_errors)
                )
                if progress:
                    progress(trial, len(wanted))
                await asyncio.sleep(0)  # a target that never waits must still be interruptible

        # A function may start a run in a thread that has lost the trial, and that must not write.
        strict = replace(rules, stand_ins={})
        strays = adjust_stray_roots(lambda run, policies: Observer(strict, None)(run, policies))
        try:
            with strays if rules.guarded else nullcontext():
                async with anyio.create_task_group() as workers:
                    for _ in range(min(concurrency, len(wanted))):
                        workers.start_soon(work, queue)
        except ExceptionGroup as group:  # a full disk, say, fails every worker at once
            raise group.exceptions[0] from group.exceptions[0].__cause__
        return Report(plan, finished)


async def _finish(
    trials: Trials,
    case: Case,
    index: int,
    entry: Entry | None,
    cache: TrialCache | None,
    retry_errors: bool,
) -> Trial:
    """Make the attempt and the marks that the cache lacks, and keep them."""
    earlier = entry.attempted.trial if entry else None
    # A call with no stand-in is what the target chose to do, and no accident.
    is_retry = retry_errors and earlier is not None and earlier.error not in (None, NO_STAND_IN)
    if is_new := entry is None or is_retry:
        entry = Entry(await trials.attempt(case, index, earlier.retries + 1 if earlier else 0), {})
    assert entry is not None
    if cache is None:
        return await trials.judge(case, entry.attempted, {})
    known, trial = cache.known_marks(case, entry), None
    try:
        trial = await trials.judge(case, entry.attempted, known)
    finally:  # the attempt has been paid for, even if the scoring is interrupted
        marks = trial.scores if trial else ()
        if is_new or len(marks) > len(known):
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(cache.put, case, entry, marks)
    return trial


def _select(dataset: Dataset, tags: Sequence[str], skip_tags: Sequence[str]) -> list[Case]:
    if unknown := set(tags) - {tag for case in dataset.cases for tag in case.tags}:
        raise InvalidInput(f"No case has the tag {min(unknown)!r}. Check its spelling.")
    if not (cases := [case for case in dataset.cases if is_selected(case.tags, tags, skip_tags)]):
        raise InvalidInput("These tags leave no case to run. Skip fewer.")
    return cases


def choose_scorers(
    given: Iterable[Scorer | ScoreFunction] | None, cases: Sequence[Case]
) -> list[Scorer]:
    """Name the scorers, and see that one checks the calls of any case that lists them."""
    listing = sum(case.calls is not None for case in cases)
    if given is None:
        exact, alone = exact_match(), sum(map(_calls_decide, cases))
        unless = replace(exact, function=_unless_calls(exact.function))
        given = [exact] if not alone else [unless] if alone < len(cases) else []
    chosen = [
        each
        if isinstance(each, Scorer)
        else Scorer(getattr(each, "__name__", type(each).__name__), each)
        for each in given
    ]
    is_checked = not listing or any(scorer.name == SAME_CALLS for scorer in chosen)
    return chosen if is_checked else [*chosen, same_calls()]


def _calls_decide(case: Case) -> bool:
    """A model rarely repeats a text, so a recorded reply is only shown. A written one is meant."""
    return case.calls is not None and (case.recorded or case.expected is ABSENT)


def _unless_calls(score: Callable[..., Any]) -> ScoreFunction:
    async def unless(output: Any, case: Case) -> Any:
        return None if _calls_decide(case) else await score(output, case)

    return unless


def _declared(target: object) -> Iterable[Any]:
    held = getattr(target, "capabilities", ())
    return held if isinstance(held, Iterable) else ()


def _declared_writes(target: object) -> list[str]:
    return sorted(
        each.name
        for each in _declared(target)
        if getattr(each, "effect", "pure") not in HARMLESS and each.kind != "agent"
    )

"""Running trials. A failure of the target or a scorer is a result; any other stops the run."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, TypeVar

import anyio
from pydantic_core import to_jsonable_python

from runweave.core import InvalidInput, RunOptions, RunweaveError, digest
from runweave.core.extend import copy_json

from .._inputs.dataset import Case, Dataset
from .._inputs.files import StrPath
from .._inputs.validation import require_count, well_formed
from .._reports.plan import DatasetIdentity, Plan, ScorerSettings, Shard
from .._reports.report import Report
from .._reports.trial import Mark, Trial
from .._scoring.scorers import Score, ScoreFunction, Scorer, exact_match
from .cache import TrialCache
from .command import CannotStart, Command
from .target import Attempt, Result, Target, Task, adapt
from .threads import asynchronous

T = TypeVar("T")
Progress = Callable[[Trial, int], object]

_MAX_RATIONALE = 4000


async def evaluate(
    target: Target,
    dataset: Dataset,
    *,
    candidate_version: str,
    scorers: Iterable[Scorer | ScoreFunction] | None = None,
    samples: int = 1,
    seed: int | None = 0,
    concurrency: int = 4,
    timeout: float = 60,
    shard: Shard | None = None,
    cache_dir: StrPath | None = None,
    options: RunOptions | None = None,
    progress: Progress | None = None,
) -> Report:
    """Run every case `samples` times, and score each output (by default, by `exact_match`).

    The target is an agent or workflow, which is run with `options`; a model; a `Command`; or a
    function of the input, which is also given those of `case_id`, `tags`, `sample_index` and
    `seed` that it names. It has `timeout` seconds, and so has each scorer. A function that is not
    async runs in a thread, which a timeout abandons but cannot stop.

    With `cache_dir`, only the trials that it lacks are run, so changed code needs a new
    `candidate_version`. `progress(trial, total)` hears of each trial, cached or new. What a target
    or scorer raises is logged at DEBUG to `runweave.eval`, and only its kind is reported.
    """
    require_count(concurrency, "The concurrency", 1)
    if not isinstance(dataset, Dataset):
        raise InvalidInput("Give a Dataset, as in Dataset.load(path, name=..., version=...).")
    chosen = [_named(scorer) for scorer in ([exact_match()] if scorers is None else scorers)]
    plan = plan_for(target, dataset, chosen, candidate_version, samples, seed, shard, timeout)
    cases = [case for case in dataset.cases if shard is None or case.id in shard]
    cache = None if cache_dir is None else TrialCache(cache_dir, plan)
    trials = _Trials(plan, adapt(target, options or {}), chosen)
    return Report(plan, await _run_all(trials, cases, samples, cache, concurrency, progress))


async def _run_all(
    trials: "_Trials",
    cases: Sequence[Case],
    samples: int,
    cache: TrialCache | None,
    concurrency: int,
    progress: Progress | None,
) -> list[Trial]:
    finished: list[Trial] = []

    def finish(trial: Trial) -> None:
        finished.append(trial)
        if progress:
            progress(trial, len(cases) * samples)

    async def work(queue: Iterator[tuple[Case, int]]) -> None:
        for case, index in queue:
            trial = await trials.run(case, index)
            if cache:
                with anyio.CancelScope(shield=True):  # the trial has been paid for
                    await anyio.to_thread.run_sync(cache.put, trial)
            finish(trial)
            await asyncio.sleep(0)  # a target that never waits must still be interruptible

    queue = iter(_missing(cases, samples, cache, finish))
    try:
        async with anyio.create_task_group() as workers:
            for _ in range(min(concurrency, len(cases) * samples)):
                workers.start_soon(work, queue)
    except ExceptionGroup as group:  # a full disk, say, fails every worker at once
        raise group.exceptions[0] from group.exceptions[0].__cause__
    return finished


def plan_for(
    target: Target,
    dataset: Dataset,
    scorers: Sequence[Scorer],
    candidate_version: str,
    samples: int,
    seed: int | None,
    shard: Shard | None,
    timeout: float,
) -> Plan:
    command = [target.argv, target.max_output_bytes] if isinstance(target, Command) else None
    return Plan(
        dataset=DatasetIdentity(dataset.name, dataset.version, dataset.digest, len(dataset.cases)),
        candidate_version=candidate_version,
        command=digest(command) if command else None,
        scorers=tuple(
            ScorerSettings(s.name, float(s.threshold), dict(s.settings)) for s in scorers
        ),
        samples=samples,
        seed=seed,
        shard=shard,
        timeout=float(timeout),
    )


def _named(scorer: Scorer | ScoreFunction) -> Scorer:
    if isinstance(scorer, Scorer):
        return scorer
    return Scorer(getattr(scorer, "__name__", type(scorer).__name__), scorer)


def _missing(
    cases: Sequence[Case], samples: int, cache: TrialCache | None, found: Callable[[Trial], None]
) -> list[tuple[Case, int]]:
    """Read the whole cache first, so that a bad entry raises before any trial runs."""
    missing = []
    for index in range(samples):
        for case in cases:
            if cache and (trial := cache.get(case.id, index)):
                found(trial)
            else:
                missing.append((case, index))
    return missing


class _Trials:
    def __init__(self, plan: Plan, attempt: Attempt, scorers: Sequence[Scorer]) -> None:
        self._plan, self._attempt = plan, attempt
        self._now = asyncio.get_running_loop().time
        self._scorers = [(scorer, asynchronous(scorer.function)) for scorer in scorers]

    async def run(self, case: Case, index: int) -> Trial:
        task = Task(
            case_id=case.id,
            input=copy_json(case.input),
            tags=list(case.tags),
            sample_index=index,
            seed=self._plan.seed_for(case.id, index),
        )
        started = time.perf_counter()
        answer = await self._catch_failure("target", case, self._answer(task))
        latency_ms = round((time.perf_counter() - started) * 1000, 3)
        if isinstance(answer, str):
            return Trial(case.id, index, error=answer)
        result, output = answer
        marks = []
        for scorer, function in self._scorers:
            mark = await self._catch_failure("scorer", case, _mark(scorer, function, output, case))
            marks.append(Mark(scorer.name, error=mark) if isinstance(mark, str) else mark)
        cost = None if result.cost_usd is None else Decimal(result.cost_usd)
        scores = tuple(marks)
        return Trial(case.id, index, result.run_id, None, scores, latency_ms, result.tokens, cost)

    async def _answer(self, task: Task) -> tuple[Result, Any]:
        result = await self._attempt(task)
        try:
            return result, copy_json(result.output)
        except InvalidInput:
            pass  # it may be a typed output, such as a dataclass
        try:
            return result, copy_json(to_jsonable_python(result.output))
        except ValueError as error:
            raise RunweaveError("The output has no JSON form.", kind="invalid_output") from error

    async def _catch_failure(self, who: str, case: Case, work: Awaitable[T]) -> T | str:
        """Return the work's result, or the error's kind if it fails or times out."""
        deadline = self._now() + self._plan.timeout
        try:
            with anyio.CancelScope(deadline=deadline):
                value = await work
                if self._now() <= deadline:  # it may have blocked past the deadline
                    return value
        except CannotStart:
            raise  # our own failure is no evidence about the candidate
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # If the evaluation is being stopped, the error says nothing about the trial.
            await anyio.lowlevel.checkpoint_if_cancelled()
            log = logging.getLogger(f"runweave.eval.{who}")
            log.debug("The %s failed on the case %r.", who, case.id, exc_info=True)
            return error.kind if isinstance(error, RunweaveError) else type(error).__name__
        return "timeout"


async def _mark(
    scorer: Scorer, function: Callable[..., Awaitable[Any]], output: Any, case: Case
) -> Mark:
    if isinstance(case.input, dict | list) or isinstance(case.expected, dict | list):
        case = replace(case)  # a copy, so that no scorer changes what later trials see
    score = await function(copy_json(output), case)
    value, rationale = (score.value, score.rationale) if isinstance(score, Score) else (score, None)
    if not hasattr(value, "__float__") or not 0 <= float(value) <= 1:
        raise RunweaveError("A score must be a number from 0 to 1.", kind="invalid_score")
    rationale = None if rationale is None else well_formed(rationale[:_MAX_RATIONALE])
    return Mark(scorer.name, float(value), float(value) >= scorer.threshold, rationale)

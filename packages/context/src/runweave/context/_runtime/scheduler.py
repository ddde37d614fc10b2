"""Choosing which of a generation's runs start, and in what order."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from runweave.core import InvalidInput, Run, digest

from .._context.context import Context
from .planner import ReactorRun

Schedule = Callable[[Sequence[ReactorRun], Context, Run], Awaitable[Iterable[ReactorRun]]]
"""Is given a generation's runs and gives those to start, in order. The rest stay pending."""
TieBreaker = Callable[[ReactorRun, ReactorRun, Context, Run], Awaitable[ReactorRun]]
"""Gives the one of two runs that should go first. Its `Run` has an address of its own."""


class Scheduler:
    """Postpones runs that fail a rule, and starts at most `rank_limit` of the rest.

    Those that a person's answer woke go first, and then those with the highest `metric`. When the
    top two scores are within `llm_tie_break`, `tie_breaker` orders them, typically by asking a
    model.
    """

    def __init__(
        self,
        *,
        rules: Iterable[Callable[[ReactorRun, Context], bool]] = (),
        metric: Callable[[ReactorRun, Context], float] | None = None,
        rank_limit: int | None = None,
        llm_tie_break: float | None = None,
        tie_breaker: TieBreaker | None = None,
    ) -> None:
        if rank_limit is not None and rank_limit < 1:
            raise InvalidInput(f"`rank_limit` must be one or more, unlike {rank_limit}.")
        if llm_tie_break is not None and (tie_breaker is None or metric is None):
            raise InvalidInput("`llm_tie_break` needs a `metric` and a `tie_breaker`. Pass both.")
        self._rules, self._metric, self._limit = tuple(rules), metric, rank_limit
        self._margin, self._tie_breaker = llm_tie_break, tie_breaker

    async def __call__(
        self, runs: Sequence[ReactorRun], context: Context, run: Run
    ) -> list[ReactorRun]:
        allowed = [one for one in runs if all(rule(one, context) for rule in self._rules)]
        score = {one: self._metric(one, context) if self._metric else 0 for one in allowed}
        ranked = sorted(allowed, key=lambda one: (not one.answers_question, -score[one]))
        if self._margin is not None and self._tie_breaker is not None and len(ranked) > 1:
            first, second = ranked[:2]
            alike = first.answers_question == second.answers_question
            if alike and score[first] - score[second] <= self._margin:
                pair = [[r.reactor.name, r.event.artifact_id, r.event.version] for r in ranked[:2]]
                async with run.child(f"~tie/{digest([pair, context.version])[:16]}") as child:
                    if await self._tie_breaker(first, second, context, child) is second:
                        ranked[:2] = second, first
        return ranked[: self._limit]

"""Charges one model call to the run's budget, attempt by attempt."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

from runweave.core import BudgetExceeded, Run, Usage
from runweave.model import ModelInfo, Request, Response, TokenUsage, estimate_tokens
from runweave.model.extend import attempt_usage

from .reservations import Hold, is_limited, reserve

_TOKENS_A_SECOND = 100
"""How fast a model is taken to write, where its stream does not show that."""


class CallMeter:
    """The `AttemptMeter` of an agent's call. `estimate` returns its input tokens when needed.

    Budget for the first attempt is reserved before the effect starts, and is stored with it.
    """

    __slots__ = (
        "_began",
        "_counted",
        "_estimate",
        "_hold",
        "_info",
        "_ours",
        "_request",
        "_run",
        "_started",
        "_target",
        "usage",
    )

    def __init__(self, run: Run, info: ModelInfo, estimate: Callable[[], int]) -> None:
        self._run, self._info, self._estimate = run, info, estimate
        self._target = info
        self._hold: Hold | None = None
        self._started = False  # whether an attempt is under way, and has yet to be counted
        self._request: Request | None = None  # of the last attempt
        self._began = 0.0
        self._counted: tuple[Response, ...] = ()
        self._ours: dict[int | None, int | None] = {}  # each output limit set here, and the user's
        self.usage: Usage | None = None

    async def reserve(self, request: Request) -> Request:
        """Reserve budget for one attempt, and return the request with an output limit that fits."""
        if not is_limited(self._run):
            return request
        wanted = self._ours.get(request.max_output_tokens, request.max_output_tokens)
        limits = self._target.output_limits(request)
        priced = self._run.meter.remaining("cost") is not None
        target = self._target.for_request(request) if priced else self._target
        self._hold = await reserve(self._run, target, self._estimate(), wanted, limits)
        return self._limited(request)

    def _limited(self, request: Request) -> Request:
        """Return the request with the output limit that the reservation allows the target."""
        if self._hold is None:
            return request
        given, held = request.max_output_tokens, self._hold.output_tokens
        wanted, limits = self._ours.get(given, given), self._target.output_limits(request)
        unbounded = wanted is None and limits.longest is not None and limits.longest <= held
        limit = None if unbounded else min(held, wanted or limits.usual)
        self._ours[limit] = wanted
        return request if limit == given else replace(request, max_output_tokens=limit)

    def start(self, request: Request) -> None:
        self._started, self._request, self._began = True, request, self._run.execution.clock.time()

    def pause(self, since: float | None) -> None:
        if self._hold is not None:
            self._hold.paused = since

    def release(self) -> None:
        if self._hold is not None:
            self._hold.release()
            self._hold = None

    async def begin(self, target: ModelInfo, request: Request) -> Request:
        self._target = self._info.only(target)
        if not self._started:
            request = await self.reserve(request)
            await self._run.flush()
            self.start(request)
            return request
        return self._limited(request)  # the first route may want less than another was allowed

    def end(self, response: Response, error: BaseException | None) -> None:
        reported = response.usage if error is None else attempt_usage(response, error)
        if self._started and reported is not None:
            usage = self._charge_for(response, reported, error)
            self.usage = usage if self.usage is None else self.usage + usage
            payer = self._hold.reservation if self._hold else self._run.meter
            try:  # noqa: SIM105
                payer.record(usage, model=f"{self._target.provider}:{self._target.name}")
            except BudgetExceeded:
                pass  # it is raised later, once the response is stored
            self._counted += (response,)
        self._started = False
        if self._hold is not None:
            self.release()
        if error is not None and self._info.targets:  # or a crash before the retry would forfeit it
            self._run.execution.flush_soon()

    def close(self, response: Response, error: BaseException | None) -> None:
        """End the whole call, counting an answer that came from outside any attempt."""
        is_counted = self._counted and any(_same(response, each) for each in self._counted)
        if response.content and not is_counted:
            self._target, self._started = self._info, True  # as when a wrapper has its own fallback
        self.end(response, error)

    def _charge_for(
        self, response: Response, reported: TokenUsage, error: BaseException | None
    ) -> Usage:
        """Return the reported usage, with estimates for anything that was not reported."""
        info, input, output = self._target, reported.input_tokens, reported.output_tokens
        priced = bool(info.price or info.targets)
        cost = info.cost(replace(response, usage=reported)) if priced else reported.cost
        if input is None:
            input = self._estimate()
        if output is None or (error is not None and response.finish_reason == "cancelled"):
            seen = estimate_tokens(response.message) if response.content else 0
            output = max(output or 0, seen, 0 if error is None else self._unseen())
        if priced and (cost is None or output != reported.output_tokens):
            most = info.max_cost(input, output)
            cost = cost if most is None else max(most, cost or Decimal(0))
        marks = {}
        if input != reported.input_tokens or output != reported.output_tokens:
            marks["runweave.estimated_calls"] = 1
        spent = self._run.root.meter._used
        if ("cost" in spent) != (cost is not None) and spent.get("tokens"):
            marks["runweave.partly_priced"] = 1  # only some of the calls have a known cost
        return Usage(tokens=input + output, cost=cost, counters=marks)

    def _unseen(self) -> int:
        """Guess from its time what a cut attempt has written, if its thinking is hidden."""
        if (request := self._request) is None:
            return 0
        if not (limits := self._target.output_limits(request)).hides_thinking:
            return 0
        most = request.max_output_tokens or limits.longest or limits.usual
        seconds = int(self._run.execution.clock.time() - self._began)
        return min(seconds * _TOKENS_A_SECOND, most)


def _same(given: Response, attempt: Response) -> bool:
    """Whether an answer is an attempt's, though a wrapper may have renamed or reworded it."""
    named = (given.provider, given.model) == (attempt.provider, attempt.model)
    return named or given.content == attempt.content

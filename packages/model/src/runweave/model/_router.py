"""Fallback, retry and circuit breaking, as a model.

Once a route sends its first event, the call stays with that route. Until then nothing has been
yielded, so another attempt is invisible; after it there is no other attempt, so no output is ever
doubled.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, replace

from runweave.core import (
    SYSTEM_CLOCK,
    Clock,
    DeadlineExceeded,
    InvalidInput,
    JsonObject,
    RunweaveError,
)
from runweave.core.extend import Cancellation, InvocationId, new_id

from ._accumulator import Accumulator, cut_short, take
from ._attempts import SELECTED, total
from ._breaker import Breaker, Circuit, RouteHealth, Ticket, Verdict
from ._errors import CircuitOpen, ModelError
from ._events import ModelEvent
from ._features import weakest
from ._messages import ProviderEvent, TokenUsage
from ._model import Batches, CallContext, Model, ModelInfo
from ._request import Request
from ._retry import Retry, kinds, may_repeat, wait_before_retry


@dataclass(frozen=True, slots=True)
class _Route:
    name: str
    index: int
    model: Model
    circuit: Circuit
    timeout: float | None
    clock: Clock

    @property
    def label(self) -> JsonObject:
        info = self.model.info
        return {"route": self.name, "provider": info.provider, "model": info.name}

    def summary(self, attempt: int, error: RunweaveError) -> JsonObject:
        used = {"usage": usage} if (usage := error.metadata.get("model.usage")) else {}
        return self.label | {"attempt": attempt, "kind": error.kind, "retry": error.retry} | used

    async def first_batch(self, batches: Batches) -> Sequence[ModelEvent] | None:
        """Wait for the route to begin its answer, giving None if it ends without one."""
        timer = Cancellation(timeout=self.timeout, clock=self.clock)
        try:
            with nullcontext() if self.timeout is None else timer.guard():
                async for batch in batches:
                    if batch:
                        return batch
        except DeadlineExceeded:
            if not timer.cancelled:
                raise
            raise DeadlineExceeded(
                f"The route {self.name!r} did not begin to answer in {self.timeout:g} s. Call "
                "again, or raise the router's start_timeout."
            ) from None
        return None


class Router:
    """A model that tries its routes in order, until one begins to answer.

    `routes` maps names to models; models in a list are named `provider:model`. A `safe` error falls
    back, and so does an `unknown` one whose kind is in `fallback_on`, though the failed attempt may
    be charged too. If no route answers, the last error is raised, with what was tried as its
    `attempts`. The router neither opens nor closes its models. Under a budget each attempt is
    reserved for and counted, and one that the budget cannot cover raises `BudgetExceeded`.

    `start_timeout` is the seconds that each attempt has to begin its answer, for all routes or by
    name. Setting it makes a route that times out fall back and count towards its breaker.
    """

    def __init__(
        self,
        name: str,
        routes: Mapping[str, Model] | Iterable[Model],
        *,
        fallback_on: Collection[str] = (),
        retry: Retry | None = None,
        breaker: Breaker | None = None,
        start_timeout: float | Mapping[str, float] | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InvalidInput("A router needs a name first, as in Router('chat', [main, spare]).")
        if not isinstance(retry, Retry | None) or not isinstance(breaker, Breaker | None):
            raise InvalidInput("A router takes retry=Retry(3) and breaker=Breaker(5), or None.")
        models = _named(routes)
        timeouts = _timeouts(start_timeout, models)
        slow = {DeadlineExceeded.kind} if timeouts else set()
        breaker = breaker and replace(breaker, counts={*breaker.counts, *slow})
        self._routes = [
            _Route(route, index, model, Circuit(breaker, clock), timeouts.get(route), clock)
            for index, (route, model) in enumerate(models.items())
        ]
        self._fallback_on = kinds(fallback_on, "fallback_on") | slow
        self._retry = retry or Retry(1)
        self._clock = clock
        infos = [route.model.info for route in self._routes]
        self.info = ModelInfo(
            "router",
            name,
            weakest([info.features for info in infos]),
            targets=tuple(target for info in infos for target in info.targets or (info,)),
        )

    def __repr__(self) -> str:
        return f"Router({self.info.name!r}, {[route.name for route in self._routes]})"

    def health(self) -> list[RouteHealth]:
        """Return each route's state, in order, and change nothing."""
        return [
            RouteHealth(
                **route.label,
                state=route.circuit.state,
                failures=route.circuit.failures,
                cooldown_left=route.circuit.cooldown_left,
            )
            for route in self._routes
        ]

    async def generate(self, request: Request, context: CallContext) -> Batches:
        """Answer from the first route that will, adding `route.selected` as the second event."""
        tried: list[JsonObject] = []
        last: RunweaveError | None = None
        try:
            for route in self._routes:
                for number in range(1, self._retry.attempts + 1):
                    context.cancellation.check()
                    if (ticket := route.circuit.admit()) is None:
                        tried.append(route.summary(number, CircuitOpen("It is resting.")))
                        break
                    try:
                        attempt = _attempt(route, ticket, request, context, tried)
                        async with aclosing(attempt) as batches:
                            async for batch in batches:
                                yield batch
                        return
                    except RunweaveError as error:
                        tried.append(route.summary(number, error))
                        last = error
                    if await self._waited_to_retry(route, number, last, context):
                        continue
                    if not may_repeat(last, self._fallback_on):
                        raise last
                    break
            raise last or self._all_open()
        except RunweaveError as error:
            error.metadata["router.attempts"] = tried
            if usages := [TokenUsage.from_json(each["usage"]) for each in tried if "usage" in each]:
                error.metadata["model.usage"] = total(usages).to_json()
            raise

    async def _waited_to_retry(
        self, route: _Route, number: int, error: RunweaveError, context: CallContext
    ) -> bool:
        seed = f"{context.invocation_id}/{route.name}"
        wait = wait_before_retry(self._retry, error, number, seed)
        if wait is None or route.circuit.state != "closed":
            return False
        context.cancellation.check()
        if (remaining := context.cancellation.remaining) is not None and wait >= remaining:
            raise DeadlineExceeded(
                f"The route {route.name!r} can be retried in {wait:.3g} s, which is past the "
                "deadline. Allow a longer timeout."
            ) from error
        await self._clock.sleep(wait)
        return True

    def _all_open(self) -> CircuitOpen:
        wait = min(route.circuit.cooldown_left for route in self._routes)
        return CircuitOpen(
            f"Every route of {self.info} is resting after failures. Try again in {wait:.3g} s.",
            metadata={"retry.after_ms": math.ceil(wait * 1000)},
        )


async def _attempt(
    route: _Route, ticket: Ticket, request: Request, context: CallContext, tried: list[JsonObject]
) -> Batches:
    """Call one route, and tell its circuit and the call's meter exactly once how that went."""
    context = replace(context, invocation_id=InvocationId(new_id()))
    seen = Accumulator()
    verdict: Verdict = "neither"
    failure: BaseException | None = None
    try:
        if context.meter is not None:
            request = await context.meter.begin(route.model.info, request)
        async with aclosing(route.model.generate(request, context)) as batches:
            batch = await route.first_batch(batches)
            while batch is not None:
                first = not seen.accepted
                events, misplaced = take(seen, batch)
                if seen.completed and misplaced is None and verdict != "success":
                    route.circuit.settle(ticket, verdict := "success")  # the reader may stop here
                if events:
                    yield _announced(events, route, ticket, context, tried) if first else events
                if misplaced is not None:
                    raise misplaced
                batch = await anext(batches, None)
        if not seen.completed:
            raise cut_short()
    except RunweaveError as error:
        failure = error
        if verdict != "success":
            verdict = route.circuit.judge(error)
        if seen.accepted:
            error.retry = "unsafe_after_visible_output"
        if isinstance(error, ModelError):
            error.metadata.setdefault("model.provider", route.model.info.provider)
            error.metadata.setdefault("model.name", route.model.info.name)
        raise
    except BaseException as error:
        failure = error
        raise
    finally:
        if verdict != "success":
            route.circuit.settle(ticket, verdict)
        if context.meter is not None:
            context.meter.end(seen.partial(), None if seen.completed else failure)


def _announced(
    events: Sequence[ModelEvent],
    route: _Route,
    ticket: Ticket,
    context: CallContext,
    tried: list[JsonObject],
) -> list[ModelEvent]:
    choice = route.label | {
        "index": route.index,
        "attempt_id": context.invocation_id,
        "probe": ticket.probe,
        "attempts": list(tried),
    }
    return [events[0], ProviderEvent(*SELECTED, choice), *events[1:]]


def _named(routes: Mapping[str, Model] | Iterable[Model]) -> dict[str, Model]:
    if not isinstance(routes, Iterable):
        raise InvalidInput("A router takes a list of models, as in Router('chat', [main, spare]).")
    models = list(routes.values() if isinstance(routes, Mapping) else routes)
    if not models or not all(isinstance(getattr(m, "info", None), ModelInfo) for m in models):
        raise InvalidInput("A router needs one or more models, such as connect('ollama:qwen3').")
    names = list(routes) if isinstance(routes, Mapping) else [str(m.info) for m in models]
    for name in names:
        if not isinstance(name, str) or not name.strip() or names.count(name) > 1:
            raise InvalidInput(
                f"The route name {name!r} is blank or taken. Name each, as in {{'main': model}}."
            )
    return dict(zip(names, models, strict=True))


def _timeouts(
    given: float | Mapping[str, float] | None, names: Collection[str]
) -> dict[str, float]:
    if given is None:
        return {}
    timeouts = dict(given) if isinstance(given, Mapping) else dict.fromkeys(names, given)
    for name, seconds in timeouts.items():
        if name not in names:
            raise InvalidInput(f"start_timeout names {name!r}, but the routes are {list(names)}.")
        if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
            raise InvalidInput("A router's start_timeout must be a positive number of seconds.")
    return timeouts

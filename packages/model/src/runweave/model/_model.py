"""The `Model` and `Embedder` protocols, and the context that a model call receives."""

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import field, fields, replace
from decimal import Decimal
from typing import Any, Protocol, Self

from runweave.core import InvalidInput, Run
from runweave.core.extend import Cancellation, InvocationId, RunId, frozen, new_id

from ._events import ModelEvent
from ._features import Features
from ._messages import Response
from ._price import Price, ceiling, fitted
from ._request import Request

Batches = AsyncGenerator[Sequence[ModelEvent], None]
"""What `Model.generate` gives: events, in the batches in which they became known."""


@frozen
class CallContext:
    """All that a model may know of the run that calls it. `cancellation` holds the deadline too."""

    cancellation: Cancellation = field(default_factory=Cancellation)
    invocation_id: InvocationId = field(default_factory=lambda: InvocationId(new_id()))
    run_id: RunId | None = None
    wrappers: "Sequence[ModelWrapper]" = ()
    """The wrappers that `stream` has yet to apply, innermost first. Empty inside a model."""

    @classmethod
    def of(cls, run: Run, *, timeout: float | None = None) -> Self:
        """Make the context of one call in a run. Cancelling the call leaves the run going."""
        cancellation = run.cancellation.child(timeout=timeout)
        return cls(cancellation, InvocationId(run.ids()), run.id, run.policies(ModelWrapper) or ())

    @property
    def meter(self) -> "AttemptMeter | None":
        """The meter that is charged. A model that makes several attempts reports each to it."""
        return None

    def paid_by(self, meter: "AttemptMeter") -> "CallContext":
        """Return this context with a `meter`."""
        return MeteredContext(
            self.cancellation, self.invocation_id, self.run_id, self.wrappers, payer=meter
        )


@frozen(kw_only=True)
class MeteredContext(CallContext):
    """A context whose call is paid for by a meter."""

    payer: "AttemptMeter"

    @property
    def meter(self) -> "AttemptMeter":
        return self.payer


@frozen(kw_only=True)
class OutputLimits:
    """What a budget must know of a model's output, in tokens, for one request."""

    least: int = 1
    """The lowest limit that the vendor accepts."""
    usual: int = 4096
    """The limit to set if the request has none. It leaves room for any thinking."""
    longest: int | None = None
    """The longest reply to a request without a limit, or None if it always needs one."""
    hides_thinking: bool = False
    """Whether it pays for thinking that its stream leaves out or only sums up."""


@frozen
class ModelInfo:
    """Which model this is, what it can do and what it costs.

    A model that hands its calls to others lists them in `targets`, and their prices count.
    `limits` gives the `OutputLimits` for a request, if they are not the default ones.
    """

    provider: str
    name: str
    features: Features = field(default_factory=Features)
    price: Price | None = None
    targets: "tuple[ModelInfo, ...]" = ()
    limits: Callable[[Request], OutputLimits] | None = field(
        default=None, compare=False, repr=False
    )

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"

    @property
    def unpriced(self) -> list[str]:
        """The models without a price that might answer. A cost limit needs there to be none."""
        return [str(target) for target in self.targets or (self,) if target.price is None]

    def only(self, target: "ModelInfo") -> Self:
        """Narrow `targets` to those that `target` may call, keeping the prices set here."""
        names = {str(each) for each in target.targets or (target,)}
        found = tuple(each for each in self.targets if str(each) in names)
        return replace(self, targets=found) if found else self

    def for_request(self, request: Request) -> Self:
        """Return this with the prices to reserve at, which a request's tier or media may raise."""
        targets = tuple(target.for_request(request) for target in self.targets)
        return replace(self, price=fitted(self.price, request, self.provider), targets=targets)

    def output_limits(self, request: Request) -> OutputLimits:
        """Return limits that suffice for whichever model answers this request."""
        if not self.targets:
            return self.limits(request) if self.limits else OutputLimits()
        each = [target.output_limits(request) for target in self.targets]
        unlimited = any(limits.longest for limits in each)
        return OutputLimits(
            least=max(limits.least for limits in each),
            usual=max(limits.usual for limits in each),
            longest=max(limits.longest or limits.usual for limits in each) if unlimited else None,
            hides_thinking=any(limits.hides_thinking for limits in each),
        )

    def cost(self, response: Response) -> Decimal | None:
        """Return what the provider charged, or else the cost at the answering model's price.

        None means that the price or the token counts are unknown.
        """
        if response.usage.cost is not None:
            return response.usage.cost
        name = (response.provider, response.model)
        answering = [t for t in self.targets if (t.provider, t.name) == name]
        prices = [target.price for target in answering or self.targets or (self,)]
        costs = [price.cost(response.usage) if price else None for price in prices]
        return None if None in costs else max(cost for cost in costs if cost is not None)

    def max_cost(self, input_tokens: int, output_tokens: int) -> Decimal | None:
        """Return the most that a call of this size can cost, or None if there is no price."""
        costs = (asking + output_tokens * each for asking, each in self._ceilings(input_tokens))
        return max(costs, default=None)

    def affordable_output(self, dollars: Decimal, input_tokens: int) -> int | None:
        """Return the most output tokens that keep `max_cost` within `dollars`, which may be 0.

        None means that money sets no limit: output is free, or there is no price.
        """
        limits = [
            0 if asking > dollars else int((dollars - asking) / each)
            for asking, each in self._ceilings(input_tokens)
            if each or asking > dollars
        ]
        return min(limits, default=None)

    def _ceilings(self, input_tokens: int) -> list[tuple[Decimal, Decimal]]:
        if self.unpriced:
            return []
        return [ceiling(t.price, input_tokens) for t in self.targets or (self,) if t.price]


class Model(Protocol):
    """A language model. Call one through `complete` or `stream`."""

    @property
    def info(self) -> ModelInfo:
        """The model's name, features and price."""

    def generate(self, request: Request, context: CallContext) -> Batches:
        """Answer as an async generator that yields lists of events, as many at once as are ready.

        The caller checks features and the order of events, interrupts any wait when the context
        says so, and closes the generator. No cancel scope or task group may span a `yield`.
        """


class AttemptMeter(Protocol):
    """Pays for the attempts of one call. The caller names it with `CallContext.paid_by`.

    The caller, and every model that retries or falls back, brackets each attempt with `begin` and
    `end`. Where they nest, the brackets are one attempt: the first `begin` reserves for it and the
    first `end`, which is the innermost, counts it.
    """

    async def begin(self, target: ModelInfo, request: Request) -> Request:
        """Reserve budget durably and return the request to send, or raise `BudgetExceeded`."""

    def end(self, response: Response, error: BaseException | None) -> None:
        """Count the attempt from what arrived, whole or not, and free the rest. Raises nothing."""


class ModelWrapper:
    """A run policy that wraps whichever model is called with `CallContext.of` a run below it.

    Subclass it. Every such policy applies, once to each call, and the root's is outermost.
    """

    def model(self, model: Model) -> Model:
        """Return the model to call instead. It should keep the same `info`."""
        return model


class Embedder(Protocol):
    """Converts texts to vectors, so that texts of similar meaning have nearby vectors."""

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """Return one vector for each text, in order and all of one length."""


@frozen
class ModelWithInfo:
    """Wraps a model to replace its `info`. It adds no work to a call."""

    info: ModelInfo
    model: Model = field(repr=False)

    def generate(self, request: Request, context: CallContext) -> Batches:
        return self.model.generate(request, context)


def with_features(model: Model, **features: Any) -> Model:
    """Return the same model with some of its `Features` declared anew: `image_input="native"`."""
    try:
        declared = replace(model.info.features, **features)
    except TypeError:
        names = ", ".join(each.name for each in fields(Features))
        raise InvalidInput(f"with_features takes only these features: {names}.") from None
    return ModelWithInfo(replace(model.info, features=declared), model)

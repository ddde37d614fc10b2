"""One model call, as an effect that is reserved for, written ahead and never free."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from runweave.core import Capability, JsonObject, Run, RunweaveError, Usage, digest
from runweave.effect import EffectCall, EffectRequest, find_effect, perform
from runweave.model import (
    CallContext,
    Message,
    Model,
    ModelEvent,
    ModelStream,
    ModelWrapper,
    ProtocolError,
    Request,
    Response,
    TokenUsage,
    estimate_tokens,
)

from ._spending import Hold, is_limited, record, reserve

Watch = Callable[[Sequence[ModelEvent]], Awaitable[object]]

_ONE_TURN = Usage(turns=1)
_UNSENT = frozenset({"invalid_request", "unsupported_feature"})
_FAILED = frozenset({"error", "cancelled", "schema_enforcement_failed"})


class ModelCall:
    """A request on its way to a model. `estimate` gives its input tokens, if they are needed."""

    __slots__ = ("_estimate", "_hold", "_model", "_request", "_run", "_watch", "received", "usage")

    def __init__(
        self,
        run: Run,
        model: Model,
        request: Request,
        estimate: Callable[[], int],
        watch: Watch | None = None,
    ) -> None:
        self._run, self._model, self._request = run, model, request
        self._estimate, self._watch = estimate, watch
        self._hold: Hold | None = None
        self.received: Response | None = None
        """What arrived in this attempt, whole or not. None for a replay."""
        self.usage: Usage | None = None

    async def make(self, name: str, stamp: str) -> Response:
        """Give the response at `name`, calling the model unless it is stored already.

        `stamp` stands for what is sent. Only a finished call is held to it, so that one that was
        interrupted can be made again by other code.
        """
        run, info = self._run, self._model.info
        capability = _capability(f"model:{info.provider}:{info.name}")
        earlier = await find_effect(run, name)
        finished = earlier is not None and earlier.state == "completed"
        if earlier is not None and not finished:
            capability, stamp = _capability(earlier.capability), earlier.input
        if not finished and is_limited(run):
            await self._reserve()
        try:
            request = EffectRequest(capability, stamp, kind="model", name=name)
            done = await perform(
                run, request, self._attempt, charge=_ONE_TURN, validate=_settled, defer=True
            )
        finally:
            if self._hold is not None:
                self._hold.release()
        return self.received or Response.from_json(done.output)

    async def _reserve(self) -> None:
        wanted = self._request.max_output_tokens
        self._hold = await reserve(self._run, self._model.info, self._estimate(), wanted)
        if self._hold.output_tokens != wanted:
            self._request = replace(self._request, max_output_tokens=self._hold.output_tokens)

    async def _attempt(self, call: EffectCall) -> JsonObject:
        wrappers = self._run.policies(ModelWrapper)
        context = CallContext(call.cancellation, call.invocation_id, call.run_id, wrappers)
        async with ModelStream(self._model, self._request, context) as stream:
            try:
                response = await stream.response(watch=self._watch and self._forward)
            except BaseException as error:
                self._pay(stream.partial(), error)
                raise
            self._pay(response, None)
        _require_sense(response)
        return response.to_json()

    async def _forward(self, batch: Sequence[ModelEvent]) -> None:
        assert self._watch is not None
        if self._hold is not None:
            self._hold.paused = time.monotonic()
        await self._watch(batch)
        if self._hold is not None:
            self._hold.paused = None

    def _pay(self, response: Response, error: BaseException | None) -> None:
        """Charge what was reported, and an estimate of what was not."""
        self.received, reported = response, response.usage
        if isinstance(error, RunweaveError):
            if "model.usage" in error.metadata and reported.total_tokens is None:
                reported = TokenUsage.from_json(error.metadata["model.usage"])
            elif reported.total_tokens is None and (error.retry == "safe" or error.kind in _UNSENT):
                return  # nothing reached the model, so the turn is all that it costs
        input, output, cost = reported.input_tokens, reported.output_tokens, reported.cost
        if input is None:
            input = self._estimate()
        if output is None or (error is not None and response.finish_reason == "cancelled"):
            seen = estimate_tokens(response.message) if response.content else 0
            output = max(output or 0, seen)
        info = self._model.info
        if (info.price or info.targets) and (cost is None or output != reported.output_tokens):
            most = info.max_cost(input, output)
            cost = cost if most is None else max(most, cost or Decimal(0))
        doubts = {"runweave.estimated_calls": 1} if input + output != reported.total_tokens else {}
        spent = self._run.root.meter.usage
        if spent.tokens and ("cost" in spent.to_json()) != (cost is not None):
            doubts["runweave.partly_priced"] = 1  # with no price at all, there is no cost to doubt
        self.usage = Usage(tokens=input + output, cost=cost, counters=doubts)
        record(self._run, self._hold, self.usage)


async def ask_model(run: Run, model: Model, request: Request) -> Response:
    """Make one model call that is stored, charged and replayed as an agent's is. No tool is run.

    A run's calls are known by their order, so give each concurrent task a child run of its own.
    """
    call = ModelCall(
        run, model, request, partial(estimate_tokens, *request.messages, *request.tools)
    )
    response = await call.make(run.unique("model"), digest(request.to_json())[:16])
    run.meter.check()
    return response


@lru_cache(maxsize=256)
def _capability(id: str) -> Capability:
    return Capability(id.removeprefix("model:"), kind="model", id=id, effect="read_only")


def _settled(output: Any) -> JsonObject:
    """Read the answer that a person gave for an interrupted call: its text, or a whole response."""
    text = isinstance(output, str) and output
    response = Response(Message.assistant(text).content) if text else Response.from_json(output)
    _require_sense(response)
    return response.to_json()


def _require_sense(response: Response) -> None:
    calls = response.tool_calls
    if response.finish_reason in _FAILED or not response.content:
        problem = "is unusable" if response.content else "is empty"
    elif response.finish_reason == "tool_calls" and not calls:
        problem = "holds no call"
    elif len(calls) > 1 and len({call.id for call in calls}) < len(calls):
        problem = "gives two calls one id"
    else:
        return
    raise ProtocolError(
        f"The response of {response.provider}:{response.model} {problem} (its finish reason is "
        f"{response.finish_reason[:40]!r}). Run again to ask anew."
    )

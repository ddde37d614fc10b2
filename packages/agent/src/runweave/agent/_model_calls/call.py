"""One model call, as an effect that is reserved for, written ahead and never free."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from runweave.core import Capability, JsonObject, Run, Usage, digest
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
    estimate_tokens,
)

from .bill import Bill

Watch = Callable[[Sequence[ModelEvent]], Awaitable[object]]

_ONE_TURN = Usage(turns=1)
_FAILED = frozenset({"error", "cancelled", "schema_enforcement_failed"})


class ModelCall:
    """A request on its way to a model. `estimate` gives its input tokens, if they are needed."""

    __slots__ = ("_bill", "_model", "_request", "_run", "_watch", "received")

    def __init__(
        self,
        run: Run,
        model: Model,
        request: Request,
        estimate: Callable[[], int] | None = None,
        watch: Watch | None = None,
    ) -> None:
        self._run, self._model, self._request = run, model, request
        estimate = estimate or partial(estimate_tokens, *request.messages, *request.tools)
        self._bill, self._watch = Bill(run, model.info, estimate), watch
        self.received: Response | None = None
        """What arrived in this attempt, whole or not. None for a replay."""

    @property
    def usage(self) -> Usage | None:
        """What all its attempts were charged, if any was."""
        return self._bill.usage

    async def make(self, name: str | None, stamp: str) -> Response:
        """Give the response at `name`, calling the model unless it is stored already.

        `stamp` stands for what is sent. Only a finished call is held to it, so that one that was
        interrupted can be made again by other code.
        """
        run, info = self._run, self._model.info
        capability = _capability(f"model:{info.provider}:{info.name}")
        earlier = None if name is None else await find_effect(run, name)
        if earlier is not None and earlier.state != "completed":
            capability, stamp = _capability(earlier.capability), earlier.input
        try:
            done = await perform(
                run,
                EffectRequest(capability, stamp, kind="model", name=name),
                self._attempt,
                charge=_ONE_TURN,
                validate=_settled,
                prepare=self._reserve,
                defer=True,
            )
        finally:
            self._bill.release()
        return self.received or Response.from_json(done.output)

    async def _reserve(self) -> None:
        self._request = await self._bill.reserve(self._request)

    async def _attempt(self, call: EffectCall) -> JsonObject:
        bill, wrappers = self._bill, self._run.policies(ModelWrapper)
        context = CallContext(call.cancellation, call.invocation_id, call.run_id, wrappers)
        stream = ModelStream(self._model, self._request, context.paid_by(bill))
        # The bill is closed outside the block, once a router has reported its last attempt.
        try:
            async with stream:
                bill.start()
                self.received = await stream.response(watch=self._watch and self._forward)
        except BaseException as error:
            self.received = stream.partial()
            bill.close(self.received, error)
            raise
        bill.close(self.received, None)
        _require_sense(self.received)
        return self.received.to_json()

    async def _forward(self, batch: Sequence[ModelEvent]) -> None:
        assert self._watch is not None
        self._bill.pause(time.monotonic())
        await self._watch(batch)
        self._bill.pause(None)


async def ask_model(run: Run, model: Model, request: Request) -> Response:
    """Make one model call that is stored, charged and replayed as an agent's is. No tool is run.

    After a restart it is recognised by its request.
    """
    response = await ModelCall(run, model, request).make(None, digest(request.to_json())[:16])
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

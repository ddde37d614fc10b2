"""One model call as an effect: reserve budget, record the start, call, then charge the usage."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from runweave.core import Capability, JsonObject, Run, Usage, digest
from runweave.effect import EffectCall, EffectRequest, find_effect, perform
from runweave.effect.extend import Recomputation
from runweave.model import (
    Message,
    Model,
    ModelEvent,
    ModelStream,
    ModelWarning,
    ModelWrapper,
    ProtocolError,
    Request,
    Response,
    ToolCall,
    estimate_tokens,
)
from runweave.model.extend import MeteredContext

from .meter import CallMeter
from .refusals import without_refused
from .reservations import is_limited

Watch = Callable[[Sequence[ModelEvent]], Awaitable[object]]

_ONE_TURN = Usage(turns=1)
_WHOLE_HASH = 64
_FAILED = frozenset({"error", "cancelled", "schema_enforcement_failed"})


class Caller:
    """A run, and what it asks of every model call. None of that changes while it is open."""

    __slots__ = ("may_be_limited", "reuses_replies", "run", "wrappers")

    def __init__(self, run: Run) -> None:
        self.run, self.wrappers = run, tuple(run.policies(ModelWrapper))
        self.may_be_limited = run.account is not None or is_limited(run)
        policy = run.policy(Recomputation)
        self.reuses_replies = policy is not None and policy.reuse_replies


class ModelCall:
    """Sends one request to a model. `estimate` is called if its input tokens are needed."""

    __slots__ = ("_caller", "_meter", "_model", "_request", "_watch", "received")

    def __init__(
        self,
        caller: Caller,
        model: Model,
        request: Request,
        estimate: Callable[[], int] | None = None,
        watch: Watch | None = None,
    ) -> None:
        self._caller, self._model, self._request = caller, model, request
        estimate = estimate or partial(estimate_tokens, *request.messages, *request.tools)
        self._meter, self._watch = CallMeter(caller.run, model.info, estimate), watch
        self.received: Response | None = None
        """What arrived in this attempt, whole or not. None for a replay."""

    @property
    def usage(self) -> Usage | None:
        """What all its attempts were charged, if any was."""
        return self._meter.usage

    async def make(self, name: str | None, request_hash: str, is_new: bool = False) -> Response:
        """Return the response stored at `name`, or call the model if there is none.

        `request_hash` must match only if the stored call finished, so that changed code can retry a
        call that was interrupted. `is_new` says that nothing can be stored there yet.
        """
        caller, run, info = self._caller, self._caller.run, self._model.info
        capability = _capability(f"model:{info.provider}:{info.name}")
        earlier = None if name is None or is_new else await find_effect(run, name)
        if earlier is not None and earlier.state != "completed":
            capability, request_hash = _capability(earlier.capability), earlier.input
        elif len(earlier.input) == _WHOLE_HASH if earlier else caller.reuses_replies:
            request_hash = digest(self._request.to_json())  # the given one leaves parts out
        request = EffectRequest(capability, request_hash)
        request.kind, request.name = "model", name
        try:
            done = await perform(
                run,
                request,
                self._attempt,
                charge=_ONE_TURN,
                validate=_parse_resolution,
                prepare=self._reserve if caller.may_be_limited else None,
                defer=True,
            )
        finally:
            self._meter.release()
        return self.received or Response.from_json(done.output)

    async def _reserve(self) -> None:
        self._request = await self._meter.reserve(self._request)

    async def _attempt(self, call: EffectCall) -> JsonObject:
        """Ask, and ask again without any earlier reasoning or attachments that are refused."""
        meter, request, wrappers = self._meter, self._request, self._caller.wrappers
        context = MeteredContext(
            call.cancellation, call.invocation_id, call.run_id, wrappers, payer=meter
        )
        left_out: tuple[ModelWarning, ...] = ()
        while True:
            stream = ModelStream(self._model, request, context)
            # The meter is closed after the stream, once a router has reported its last attempt.
            try:
                stream._open()
                meter.start(request)
                await stream._read_rest(self._watch and self._forward, close=True)
                response = stream._whole()
                break
            except BaseException as error:
                self.received = stream.partial()
                meter.close(self.received, error)
                request, warnings = without_refused(request, error)
                if not warnings:
                    raise
            left_out = (*warnings, *left_out)
            request = await meter.begin(self._model.info, request)
        meter.close(response, None)
        if left_out:
            response = replace(response, warnings=(*response.warnings, *left_out))
        self.received = response
        _require_usable(response, self._request)
        return response.to_json()

    async def _forward(self, batch: Sequence[ModelEvent]) -> None:
        assert self._watch is not None
        self._meter.pause(time.monotonic())
        await self._watch(batch)
        self._meter.pause(None)


async def ask_model(run: Run, model: Model, request: Request) -> Response:
    """Make one model call that is stored, charged and replayed as an agent's is. No tool is run.

    After a restart it is recognised by its request.
    """
    call = ModelCall(Caller(run), model, request)
    response = await call.make(None, digest(request.to_json())[:16])
    run.meter.check()
    return response


@lru_cache(maxsize=256)
def _capability(id: str) -> Capability:
    return Capability(id.removeprefix("model:"), kind="model", id=id, effect="read_only")


def _parse_resolution(output: Any) -> JsonObject:
    """Read the answer that a person gave for an interrupted call: its text, or a whole response."""
    text = isinstance(output, str) and output
    response = Response(Message.assistant(text).content) if text else Response.from_json(output)
    _require_usable(response)
    return response.to_json()


def _require_usable(response: Response, request: Request | None = None) -> None:
    content, reason = response.content, response.finish_reason
    ids = []
    for part in content:
        if type(part) is ToolCall:
            ids.append(part.id)
    if reason in _FAILED or not (content or _may_be_empty(reason, request)):
        problem = "is unusable" if content else "is empty"
    elif reason == "tool_calls" and not ids:
        problem = "holds no call"
    elif len(ids) > 1 and len(set(ids)) < len(ids):
        problem = "gives two calls one id"
    else:
        return
    raise ProtocolError(
        f"The response of {response.provider}:{response.model} {problem} (its finish reason is "
        f"{response.finish_reason[:40]!r}). Run again to ask anew."
    )


def _may_be_empty(reason: str, request: Request | None) -> bool:
    after_results = request is not None and request.messages[-1].role == "tool"
    return reason == "content_filter" or (after_results and reason == "stop")

"""A span for each model call.

The span is never made current. A generator runs in its reader's context, so a span that was current
across a `yield` would become the parent of whatever the reader does next.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, fields

from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, Tracer

from runweave.core import JsonObject, RunweaveError
from runweave.core.extend import RunId, error_kind
from runweave.model import (
    Accumulator,
    Batches,
    CallContext,
    Model,
    ModelError,
    ModelEvent,
    ModelInfo,
    Request,
    Response,
)

from ._content import CaptureLevel, request_content, response_content
from ._metrics import Metrics
from ._providers import Providers
from ._spans import MAX_NAME, Attributes, clip, harmless, known, mark_failed

_ROUTE = "runweave.model.route"
_PROVIDERS = {"gemini": "gcp.gemini", "openai-chat": "openai"}


@dataclass(frozen=True, slots=True, eq=False)
class Observer:
    """What the models wrapped by one `Telemetry` share."""

    tracer: Tracer
    metrics: Metrics
    parent: Callable[[RunId | None], Context | None]
    capture: CaptureLevel
    error_messages: bool
    providers: Providers


@dataclass(frozen=True, slots=True)
class _Observed(CallContext):
    """The context of a call that has its span, so that a wrapper further in makes no second."""

    by: tuple[Observer, ...] = ()


_FIELDS = tuple(field.name for field in fields(CallContext))


class TracedModel:
    def __init__(self, model: Model, observer: Observer) -> None:
        self._model, self._observer = model, observer

    def __repr__(self) -> str:
        return f"<Traced {self._model!r}>"

    @property
    def info(self) -> ModelInfo:
        return self._model.info

    def generate(self, request: Request, context: CallContext) -> Batches:
        by = context.by if isinstance(context, _Observed) else ()
        if self._observer in by or not self._observer.providers.are_set_up():
            return self._model.generate(request, context)
        given = {name: getattr(context, name) for name in _FIELDS}
        return self._traced(request, _Observed(**given, by=(*by, self._observer)))

    async def _traced(self, request: Request, context: CallContext) -> Batches:
        call = _begin(self._observer, self.info, request, context)
        failure: BaseException | None = None
        try:
            async with aclosing(self._model.generate(request, context)) as batches:
                async for batch in batches:
                    if call is not None:
                        call.see(batch)
                    yield batch
        except BaseException as error:
            failure = (
                error if isinstance(error, Exception) else context.cancellation.reason or error
            )
            raise
        finally:
            if call is not None:
                call.end(failure)


class _Call:
    def __init__(
        self, observer: Observer, info: ModelInfo, request: Request, context: CallContext
    ) -> None:
        self._observer, self._info, self._request = observer, info, request
        self._seen = Accumulator()
        self._garbled: ModelError | None = None
        self._first_chunk: float | None = None
        operation = "generate_content" if info.provider == "gemini" else "chat"
        self._labels = known(
            {
                "gen_ai.operation.name": operation,
                "gen_ai.provider.name": _PROVIDERS.get(info.provider, info.provider),
                "gen_ai.request.model": info.name,
            }
        )
        self._began = time.perf_counter()
        self._span = observer.tracer.start_span(
            f"{operation} {self._labels['gen_ai.request.model']}",
            observer.parent(context.run_id),
            SpanKind.CLIENT,
            self._labels | _asked(info, request, context),
        )

    @harmless
    def see(self, batch: Sequence[ModelEvent]) -> None:
        if self._first_chunk is None and batch:
            self._first_chunk = time.perf_counter() - self._began
        try:
            self._seen.extend(batch)
        except ModelError as error:  # the reader hits the same error, then closes us
            self._garbled = self._garbled or error

    @harmless
    def end(self, failure: BaseException | None) -> None:
        seconds, span = time.perf_counter() - self._began, self._span
        try:
            failure = self._garbled or self._final_error(failure)
            response = self._seen.partial()
            error = None if failure is None else error_kind(failure)
            if error is not None:
                message = str(failure) if self._observer.error_messages else None
                mark_failed(span, error, message)
            self._routed(response, failure)
            self._observer.metrics.model_call(
                self._labels, error, seconds, self._first_chunk, response.usage
            )
            if span.is_recording():
                span.set_attributes(self._answered(response))
                span.set_attributes(self._content(response))
        finally:
            span.end()

    def _final_error(self, failure: BaseException | None) -> BaseException | None:
        """Decide as `ModelStream` does: a complete answer succeeds, and a partial one fails."""
        if self._seen.completed:
            stands = isinstance(failure, RunweaveError) or not isinstance(failure, Exception)
            return None if stands else failure
        try:
            if failure is None:
                self._seen.response()
        except ModelError as cut_short:
            return cut_short
        return failure

    def _answered(self, response: Response) -> Attributes:
        usage, cost = response.usage, self._info.cost(response)
        reasons = [clip(response.finish_reason, MAX_NAME)] if self._seen.completed else None
        return known(
            {
                "gen_ai.response.id": response.metadata.get("provider.response_id"),
                "gen_ai.response.model": response.metadata.get("provider.model")
                or response.model
                or None,
                "gen_ai.response.time_to_first_chunk": self._first_chunk,
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
                "runweave.model.cost": None if cost is None else float(cost),
                "gen_ai.response.finish_reasons": reasons,
            }
        )

    def _content(self, response: Response) -> Attributes:
        if (level := self._observer.capture) == "none":
            return {}
        output = response_content(response) if self._seen.accepted else {}
        return request_content(self._request, level) | output

    def _routed(self, response: Response, failure: BaseException | None) -> None:
        choices: list[JsonObject] = [  # with nested routers, the outermost comes first
            event.data
            for event in response.events
            if (event.namespace, event.name) == ("runweave.router", "route.selected")
        ]
        attempts = [attempt for choice in choices for attempt in choice["attempts"]]
        if choices:
            self._observer.metrics.route_selected()
            self._span.set_attributes(_chosen(choices[0], len(attempts)))
        elif isinstance(failure, RunweaveError):
            attempts = failure.metadata.get("router.attempts", [])
        for attempt in attempts:
            self._observer.metrics.route_failed(attempt["kind"])
            facts = {f"{_ROUTE}.attempt": attempt["attempt"], f"{_ROUTE}.retry": attempt["retry"]}
            self._span.add_event(
                f"{_ROUTE}.failure",
                known(_target(attempt) | facts | {"error.type": attempt["kind"]}),
            )


_begin = harmless(_Call)


def _asked(info: ModelInfo, request: Request, context: CallContext) -> Attributes:
    streaming = info.features.streaming
    return known(
        {
            "runweave.run.id": context.run_id,
            "runweave.model.invocation.id": context.invocation_id,
            "gen_ai.request.stream": None if streaming == "unknown" else streaming == "native",
            "gen_ai.request.max_tokens": request.max_output_tokens,
            "gen_ai.request.temperature": request.temperature,
            "gen_ai.request.top_p": request.top_p,
            "gen_ai.request.seed": request.seed,
        }
    )


def _target(route: JsonObject) -> Attributes:
    return {
        f"{_ROUTE}.name": route["route"],
        f"{_ROUTE}.provider": route["provider"],
        f"{_ROUTE}.model": route["model"],
    }


def _chosen(choice: JsonObject, failures: int) -> Attributes:
    return known(_target(choice)) | {
        f"{_ROUTE}.fallback": choice["index"] > 0,
        f"{_ROUTE}.prior_failures": failures,
        f"{_ROUTE}.circuit_probe": choice["probe"],
    }

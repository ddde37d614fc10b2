"""Calls a model. Every call passes through here, so models need not enforce these rules.

Features are checked before any I/O. Every read runs under the context's guard, entered at most once
per batch. A reader sees only events that the accumulator accepted, then any error.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import fields, replace
from typing import Any, Self

import anyio

from runweave.core import InvalidInput, RunweaveError

from ._accumulator import BATCH, Accumulator, cut_short, take
from ._attempts import with_failed_attempts
from ._errors import InvalidRequest, ModelError, StreamStateError
from ._events import ModelEvent, StreamCompleted
from ._features import check_features
from ._messages import Message, Response
from ._model import Batches, CallContext, Model
from ._request import Request

Prompt = str | Message | Sequence[Message] | Request
Watch = Callable[[Sequence[ModelEvent]], Awaitable[object]]

_CLOSING_SECONDS = 5
_END: Any = object()
_SETTINGS = [field.name for field in fields(Request) if field.kw_only]


class ModelStream:
    """One call in progress. Leaving its `async with` ends the call and frees the connection.

    Iterate it for single events, or `batches()` for all that arrived together. Nothing is sent
    before the first read.
    """

    __slots__ = (
        "_accumulator",
        "_context",
        "_failure",
        "_model",
        "_request",
        "_source",
        "_unread",
        "_warnings",
    )

    def __init__(self, model: Model, request: Request, context: CallContext) -> None:
        if context.wrappers:
            for wrapper in context.wrappers:
                model = wrapper.model(model)
            context = replace(context, wrappers=())
        self._model = model
        self._request = request
        self._context = context
        self._accumulator = Accumulator()
        self._source: Batches | None = None
        self._failure: Exception | None = None
        self._unread: list[ModelEvent] | None = None  # last first

    async def __aenter__(self) -> Self:
        if self._source is not None or self._accumulator.accepted:
            raise InvalidInput("A model's stream can be opened only once. Call stream again.")
        self._open()
        return self

    def _open(self) -> None:
        info = self._model.info
        request, warnings = check_features(info.features, self._request, info)
        self._warnings = warnings or None
        self._source = self._model.generate(request, self._context)

    async def __aexit__(self, *_: object) -> None:
        source, self._source = self._source, None
        if source is not None:
            with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
                await source.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ModelEvent:
        if not self._unread:
            self._unread = list(reversed(await self._next_batch()))
        return self._unread.pop()

    def batches(self) -> AsyncIterator[Sequence[ModelEvent]]:
        """Iterate the remaining events in lists, none empty, each as it came from one read."""
        return _BatchReader(self)

    async def response(self, *, watch: Watch | None = None) -> Response:
        """Read whatever is left, and give the whole response.

        `watch` is awaited with each batch. That is the cheapest way to see every event, as one
        guard covers the whole call; it is interrupted like a read, and what it raises passes.
        """
        unread, self._unread = self._unread, None
        if unread and watch is not None:
            await watch(unread[::-1])
        if self._source is not None and self._failure is None:
            try:
                with self._context.cancellation.guard():
                    await self._read_rest(watch, close=False)
            except RunweaveError as error:
                if not self._context.cancellation.cancelled:
                    raise
                self._stop(error)
        return self._whole()

    async def _read_rest(self, watch: Watch | None, *, close: bool) -> None:
        """Read until the end or a failure. The caller is under the context's guard already."""
        try:
            while self._source is not None and self._failure is None:
                try:
                    batch = self._accept(await anext(self._source, _END))
                except Exception as error:
                    self._stop(error)
                    break
                if watch is not None and batch:
                    await watch(batch)
                if self._failure is None and not self._accumulator.completed:
                    self._context.cancellation.check()  # a model may never wait
        except RunweaveError as error:
            if not self._context.cancellation.cancelled:
                raise
            self._stop(error)
        finally:
            if close and self._source is not None:
                await self.__aexit__()

    def _whole(self) -> Response:
        if self._failure is not None or not self._accumulator.completed:
            self._check_ended()
        return self.partial()

    def partial(self) -> Response:
        """Return what has come so far, usage and cost included, even after a failure.

        An unfinished response has the finish reason `cancelled`, and no unfinished tool call.
        """
        response = self._accumulator.partial()
        info = self._model.info
        if (info.price or info.targets) and (cost := info.cost(response)) is not None:
            response = replace(response, usage=replace(response.usage, cost=cost))
        return with_failed_attempts(response, info) if info.targets else response

    async def _next_batch(self) -> Sequence[ModelEvent]:
        batch: Sequence[ModelEvent] = self._unread[::-1] if self._unread else ()
        self._unread = None
        while not batch and self._source is not None and self._failure is None:
            try:
                with self._context.cancellation.guard():
                    batch = self._accept(await anext(self._source, _END))
            except Exception as error:
                self._stop(error)
        if batch:
            return batch
        self._check_ended()
        raise StopAsyncIteration

    def _accept(self, batch: Sequence[ModelEvent]) -> Sequence[ModelEvent]:
        if batch is _END:
            self._source = None
            if not self._accumulator.completed:
                self._stop(cut_short())
            return ()
        if self._warnings and batch and isinstance(batch, BATCH):
            at = len(batch) - isinstance(batch[-1], StreamCompleted)
            batch, self._warnings = [*batch[:at], *self._warnings, *batch[at:]], None
        events, misplaced = take(self._accumulator, batch)
        if misplaced is not None:
            self._stop(misplaced)
        return events

    def _stop(self, error: Exception) -> None:
        """Note why there is no more to read. A failure is raised after the accepted events."""
        late = self._accumulator.completed and isinstance(error, RunweaveError)
        if late and not isinstance(error, StreamStateError):
            self._failure = StopAsyncIteration()  # the answer is complete and paid for: keep it
            return
        if isinstance(error, ModelError):
            error.metadata.setdefault("model.provider", self._model.info.provider)
            error.metadata.setdefault("model.name", self._model.info.name)
        if (
            isinstance(error, RunweaveError)
            and self._accumulator.accepted
            and error.retry == "safe"
        ):
            error.retry = "unsafe_after_visible_output"
        self._failure = error

    def _check_ended(self) -> None:
        if self._failure is not None and not isinstance(self._failure, StopAsyncIteration):
            raise self._failure
        if not self._accumulator.completed:
            raise InvalidInput("Read a model's stream inside `async with stream(...) as events`.")


class _BatchReader:
    """Not a generator, so a reader who leaves early has nothing to close."""

    __slots__ = ("_stream",)

    def __init__(self, stream: ModelStream) -> None:
        self._stream = stream

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Sequence[ModelEvent]:
        return await self._stream._next_batch()


def stream(
    model: Model, prompt: Prompt, context: CallContext | None = None, **settings: Any
) -> ModelStream:
    """Call a model and read its events: `async with stream(model, "Hi") as events`.

    `prompt` is a user's text, a message, a conversation or a whole `Request`, and `settings` are
    fields of `Request`. Failures are a `ModelError`, `Cancelled` or `DeadlineExceeded`.
    """
    if not hasattr(model, "generate"):
        raise InvalidRequest("The first argument must be a model, such as connect('ollama:qwen3').")
    if unknown := sorted(settings.keys() - _SETTINGS):
        raise InvalidRequest(f"There is no setting {unknown[0]!r}. Use {', '.join(_SETTINGS)}.")
    if isinstance(prompt, Request):
        request = replace(prompt, **settings) if settings else prompt
    else:
        said = Message.user(prompt) if isinstance(prompt, str) else prompt
        request = Request([said] if isinstance(said, Message) else said, **settings)
        if not all(isinstance(message, Message) for message in request.messages):
            raise InvalidRequest("A conversation holds only messages, such as Message.user('Hi').")
    return ModelStream(model, request, context or CallContext())


async def complete(
    model: Model, prompt: Prompt, context: CallContext | None = None, **settings: Any
) -> Response:
    """Call a model and wait for its whole response. Arguments and errors are those of `stream`."""
    async with stream(model, prompt, context, **settings) as events:
        return await events.response()

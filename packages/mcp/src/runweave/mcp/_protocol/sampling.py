"""Sampling: a server calls the client's model, within limits that the client's host sets."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar, cast

from mcp import types
from runweave.core import (
    Cancelled,
    DeadlineExceeded,
    InvalidInput,
    ObservabilityError,
    Run,
    RunweaveError,
)
from runweave.core.extend import error_kind
from runweave.model import (
    CallContext,
    Media,
    Message,
    Model,
    Prepaid,
    Request,
    Response,
    Text,
    estimate_tokens,
)

from .content import InvalidContent, decode, from_part, role_of, size, to_message
from .errors import OwnRefusal, SamplingRejected

T = TypeVar("T")

REJECTED = -1
STAGES = (
    "request_validation",
    "request_review",
    "budget_reservation",
    "model_execution",
    "response_validation",
    "response_review",
    "lifecycle",
)
_STOP_REASONS = {"stop": "endTurn", "length": "maxTokens"}


@dataclass(frozen=True, slots=True, kw_only=True)
class SamplingRequest:
    """What the `server` asks of the model. To edit one, use `dataclasses.replace`."""

    server: str
    messages: Sequence[Message] = field(repr=False)
    max_tokens: int
    system: str | None = field(default=None, repr=False)
    temperature: float | None = None
    stop: Sequence[str] = field(default=(), repr=False)
    hints: Sequence[str] = ()
    """The names of models that the server would like. They change nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SamplingLimits:
    """The first six hold for each request, and the rest for a client's whole life."""

    messages: int = 64
    blocks: int = 256
    text_bytes: int = 1 << 20
    """Of the serialised request or response, leaving out the data of its media."""
    media_bytes: int = 4 << 20
    max_tokens: int = 8192
    seconds: float = 60
    """Both reviews included."""
    at_once: int = 4
    requests: int = 1000
    tokens: int = 1_000_000
    """The sum of the requests' `max_tokens`, which is never refunded."""


@dataclass(frozen=True, slots=True)
class Sampling:
    """Lets a server use `model`, charged to `run`.

    Each review gives True to accept, False or None to reject, or a replacement, which is checked
    again. A rejected request calls no model, and a rejected response never reaches the server.
    """

    model: Model
    _: KW_ONLY
    run: Run
    review_request: Callable[[SamplingRequest], Awaitable[SamplingRequest | bool | None]]
    review_response: Callable[[SamplingRequest, Message], Awaitable[Message | bool | None]]
    limits: SamplingLimits = field(default_factory=SamplingLimits)

    def __post_init__(self) -> None:
        if not (callable(self.review_request) and callable(self.review_response)):
            raise InvalidInput("Each review is an async function that gives True to accept.")


@dataclass(slots=True)
class Attempt:
    stage: str = "request_validation"


@contextmanager
def journalled(run: Run, side: str) -> Iterator[Attempt]:
    """Record the start and end of one request. The block keeps the stage up to date."""
    attempt, data = Attempt(), {"side": side}
    started = run.recorder.record("runweave.mcp/sampling.started", data)
    try:
        yield attempt
    except BaseException as error:
        if isinstance(error, Cancelled | DeadlineExceeded) or not isinstance(error, Exception):
            attempt.stage = "lifecycle"
        kind = "invalid_input" if isinstance(error, InvalidContent) else error_kind(error)
        failure = data | {"stage": attempt.stage, "error": kind}
        with suppress(ObservabilityError):
            run.recorder.record("runweave.mcp/sampling.failed", failure, cause=started)
        raise
    run.recorder.record("runweave.mcp/sampling.completed", data, cause=started)


class Sampler:
    """The SDK's sampling callback for one client, which holds that client's allowance."""

    def __init__(self, server: str, sampling: Sampling) -> None:
        self._server, self._terms, self._limits = server, sampling, sampling.limits
        self._active = self._requests = self._tokens = 0

    async def __call__(
        self, context: object, params: types.CreateMessageRequestParams
    ) -> types.CreateMessageResult | types.ErrorData:
        run, attempt = self._terms.run, Attempt("lifecycle")
        self._active += 1
        try:
            run.check()
            token = run.cancellation.child(timeout=self._limits.seconds)
            with journalled(run, "client") as attempt, token.guard():
                return await self._answer(params, attempt)
        except Exception as error:  # the SDK would send its text to the server
            return _refusal(error, attempt.stage)
        finally:
            self._active -= 1

    async def _answer(
        self, params: types.CreateMessageRequestParams, attempt: Attempt
    ) -> types.CreateMessageResult:
        request = self._read(params)
        prompt = self._check(request)
        if self._active > self._limits.at_once:  # before the review, so as not to flood a person
            attempt.stage = "budget_reservation"
            raise _Totals("Too many requests at once.")
        attempt.stage = "request_review"
        if (edited := _verdict(await self._terms.review_request(request), request)) is not request:
            request, prompt = edited, self._check(edited)
        attempt.stage = "budget_reservation"
        response = await self._call(prompt, request.max_tokens, attempt)
        attempt.stage = "response_validation"
        said = _without_reasoning(response)
        block = self._block(said)
        attempt.stage = "response_review"
        if (final := _verdict(await self._terms.review_response(request, said), said)) is not said:
            block = self._block(final)
        reason = _STOP_REASONS.get(response.finish_reason)
        return types.CreateMessageResult(
            role="assistant", content=block, model=response.model, stop_reason=reason
        )

    def _read(self, params: types.CreateMessageRequestParams) -> SamplingRequest:
        if params.tools or params.tool_choice or params.task:
            raise InvalidContent("asks for tools or a task")
        if params.include_context not in (None, "none"):
            raise InvalidContent("asks for context")
        if size(params.model_dump_json(exclude={"messages"})) > self._limits.text_bytes:
            raise InvalidContent("is too large")
        messages = []
        for message in params.messages:
            blocks = [b for b in message.content_as_list if isinstance(b, types.SamplingContent)]
            if not blocks or len(blocks) != len(message.content_as_list):
                raise InvalidContent("has tool content or an empty message")
            messages.append(to_message(message.role, blocks))
        hints = params.model_preferences.hints if params.model_preferences else None
        return SamplingRequest(
            server=self._server,
            messages=tuple(messages),
            max_tokens=params.max_tokens,
            system=params.system_prompt,
            temperature=params.temperature,
            stop=tuple(params.stop_sequences or ()),
            hints=tuple(hint.name for hint in hints or () if hint.name),
        )

    def _check(self, request: SamplingRequest) -> Request:
        limits = self._limits
        if not 0 < len(request.messages) <= limits.messages:
            raise InvalidContent(f"has no messages, or more than {limits.messages}")
        if not 0 < request.max_tokens <= limits.max_tokens:
            raise InvalidContent(f"asks for no tokens, or more than {limits.max_tokens}")
        self._measure(request.messages, size(request.system or "") + sum(map(size, request.stop)))
        system = [Message.system(request.system)] if request.system else []
        try:
            return Request(
                [*system, *request.messages],
                max_output_tokens=request.max_tokens,
                temperature=request.temperature,
                stop=request.stop,
            )
        except RunweaveError:
            raise InvalidContent("has a setting out of range") from None

    def _measure(self, messages: Sequence[Message], text: int = 0) -> list[types.SamplingContent]:
        limits, media = self._limits, 0
        blocks = [block for message in messages for block in sampling_message(message).content]
        for block in cast(list[types.SamplingContent], blocks):
            text += size(block.model_dump_json(exclude={"data"}, exclude_none=True))
            media += 0 if isinstance(block, types.TextContent) else len(decode(block.data))
        if len(blocks) > limits.blocks or text > limits.text_bytes or media > limits.media_bytes:
            raise InvalidContent("is too large")
        return cast(list[types.SamplingContent], blocks)

    def _block(self, message: Message) -> types.SamplingContent:
        blocks = self._measure([message])
        if len(blocks) != 1 or message.role != "assistant":
            raise InvalidContent("is not one text, image or recording from the assistant")
        return blocks[0]

    async def _call(self, prompt: Request, max_tokens: int, attempt: Attempt) -> Response:
        model, run, limits = self._terms.model, self._terms.run, self._limits
        if self._requests >= limits.requests or self._tokens + max_tokens > limits.tokens:
            raise _Totals("This client's allowance is used up.")
        if model.info.unpriced and run.meter.remaining("cost") is not None:
            raise InvalidInput("A model with no price cannot run under a cost limit.")
        estimate = estimate_tokens(*prompt.messages)
        with Prepaid(run.meter, model.info, estimate, max_tokens, flush=run.flush) as paid:
            self._requests += 1
            self._tokens += max_tokens
            await run.flush()
            attempt.stage = "model_execution"
            return await paid.complete(model, prompt, CallContext.of(run))


class _Totals(RunweaveError):
    kind = "budget_exceeded"


def sampling_message(message: Message) -> types.SamplingMessage:
    blocks: list[Any] = [from_part(part) for part in message.content]
    if not all(isinstance(block, types.SamplingContent) for block in blocks):
        raise InvalidContent("has content other than text, images and recordings")
    return types.SamplingMessage(role=role_of(message), content=blocks)


def _without_reasoning(response: Response) -> Message:
    """Return only the answer. Reasoning and signatures are not sent to the server."""
    if response.tool_calls or response.refusal is not None:
        raise InvalidContent("is a tool call or a refusal")
    parts = [*([Text(response.text)] if response.text else [])]
    media = [part for part in response.content if isinstance(part, Media)]
    if not parts and not media:
        raise InvalidContent("is empty")
    return Message.assistant(*parts, *media)


def _verdict(verdict: T | bool | None, original: T) -> T:
    if verdict is True:
        return original
    if verdict is False or verdict is None:
        raise SamplingRejected("The host rejected it.")
    if not isinstance(verdict, type(original)):
        raise InvalidInput(f"A review gives True, False, None or a {type(original).__name__}.")
    return verdict


def _refusal(error: Exception, stage: str) -> types.ErrorData:
    code, message = types.INTERNAL_ERROR, f"Sampling failed ({error_kind(error)})."
    if isinstance(error, InvalidContent):
        subject = "request" if stage.startswith("request") else "response"
        message = f"The {subject} {error}."
        code = types.INVALID_PARAMS if stage == "request_validation" else code
    elif isinstance(error, SamplingRejected):
        code, message = REJECTED, error.message
    elif isinstance(error, _Totals):
        message = error.message
    return types.ErrorData(code=code, message=message, data=OwnRefusal(stage=stage))

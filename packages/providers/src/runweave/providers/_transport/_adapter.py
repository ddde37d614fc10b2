"""The models' base class: fit and encode a request, post it, and decode the reply as it arrives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Unpack

from runweave.core import DeadlineExceeded, JsonObject, RunweaveError
from runweave.model import (
    Batches,
    CallContext,
    Features,
    InvalidRequest,
    ModelEvent,
    ModelInfo,
    OutputMode,
    Price,
    ReasoningEffort,
    Request,
    TransportError,
    with_prices,
)

from ._answers import AnswerReader, Asked, ask_for_output
from ._decoder import Decoder
from ._defaults import Defaults, LimitRule
from ._encoder import Encoder, Target
from ._endpoint import Endpoint, EndpointSettings, positive
from ._failures import request_id
from ._framing import too_large
from ._http import Download
from ._quirks import Quirks, quirks_of
from ._settings import fit_settings, fit_thinking, refused_fields, usual_limits


class ModelSettings(EndpointSettings, total=False):
    """What every model takes besides: `prices` as for `with_prices`, and changes to `Features`.

    `reasoning` and `output_mode` serve requests that have none. `base_model` names the model behind
    an alias or deployment, and `quirks` changes what is assumed of it. A stream fails once it has
    more than `max_reply_bytes` in all (256 MiB).
    """

    prices: Price | Mapping[str, Price] | Callable[[str, str], Price | None] | None
    features: Mapping[str, Any]
    streaming: bool
    max_reply_bytes: int
    reasoning: ReasoningEffort | None
    output_mode: OutputMode | None
    base_model: str | None
    quirks: Mapping[str, Any]


class Adapter(Endpoint):
    """A `Model` behind a wire protocol. A subclass supplies the encoder and the decoder."""

    _features: ClassVar[Features]
    _decoder: ClassVar[type[Decoder]]
    _option_names: ClassVar[tuple[str, ...]] = ()
    _limit_paths: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """Where options may hold an output limit."""
    _least_output: ClassVar[int] = 1
    _settings = ModelSettings

    def __init__(self, name: str, **settings: Unpack[ModelSettings]) -> None:
        super().__init__(name, settings)
        self._streaming = settings.get("streaming", True)
        self._most = positive(settings.get("max_reply_bytes", 256 * 2**20), "max_reply_bytes")
        self._issuer = self.provider
        self._base_model = settings.get("base_model") or name
        if not isinstance(self._base_model, str):
            raise InvalidRequest("base_model is a model's name, such as 'gpt-5'.")
        declared = {} if self._streaming else {"streaming": "emulated"}
        try:
            changes: JsonObject = {**declared, **settings.get("features", {})}
            features = replace(self._features, **changes)
        except TypeError:
            raise InvalidRequest("features may name only the fields of Features.") from None
        try:
            self._quirks = replace(self._known_quirks(), **settings.get("quirks", {}))
        except TypeError:
            raise InvalidRequest("quirks may name only the fields of Quirks.") from None
        self._defaults = Defaults(
            reasoning=settings.get("reasoning"),
            output_mode=settings.get("output_mode"),
            options=self._options,
            option_names=(*self._option_names, self.provider),
            limit_paths=self._limit_paths,
            limit_rule=self._limit_rule(features.context_tokens),
            quirks=self._quirks,
        )
        self.info = ModelInfo(self.provider, name, features, limits=self._defaults.output_limits)
        if (prices := settings.get("prices")) is not None:
            self.info = with_prices(self, prices).info

    def _known_quirks(self) -> Quirks:
        return quirks_of(self._base_model, own_server=True)

    def _encoder(self, request: Request, target: Target, options: JsonObject) -> Encoder:
        """Return the encoder for a request that has been fitted to the model."""
        raise NotImplementedError

    def _limit_rule(self, window: int | None) -> LimitRule:
        """Return what finds a request's output limits. It must not refer to this adapter."""
        return partial(usual_limits, self._quirks, window, self._least_output)

    def _prepare(self, request: Request) -> tuple[Encoder, Asked]:
        request, options = self._defaults.apply(request)
        request, unthinking = fit_thinking(request, self._quirks, self._issuer, self)
        request, warnings = fit_settings(request, self._quirks, options, self)
        can_force = "tool_choice" not in refused_fields(request, self._quirks, options)
        asked = ask_for_output(request, self._quirks, self._issuer, can_force=can_force)
        target = Target(
            self.info, self._issuer, self._vendor, self._base_model, self._quirks, self._streaming
        )
        encoder = self._encoder(asked.request, target, options)
        encoder.warnings += unthinking + warnings
        return encoder, asked

    def _call_headers(self, encoder: Encoder, context: CallContext) -> dict[str, str]:
        return {}

    def _begin(self, request: Request, context: CallContext) -> Decoder:
        return self._decoder(
            self.info, self._issuer, context.invocation_id, self._limit, self._scrub
        )

    async def generate(self, request: Request, context: CallContext) -> Batches:
        """Send the request, without retries, and yield the events of each network read."""
        with self._labelling():
            context.cancellation.check()
            encoder, asked = self._prepare(request)
            answers = AnswerReader(asked.tool, self._issuer) if asked.tool else None
            path, body = encoder.path(), encoder.encode()
            decoder = self._begin(encoder.request, context)
            decoder.events += encoder.warnings
            if asked.mode in ("tool", "prompt"):
                decoder.metadata["output.mode"] = asked.mode
            async with self._post(path, body, self._call_headers(encoder, context)) as reply:
                if found := request_id(reply.headers):
                    decoder.metadata["provider.request_id"] = self._scrub(found)
                    decoder.note("request_id", found)
                try:
                    while not decoder.completed:
                        events: Sequence[ModelEvent] = await _advance(decoder, reply, self._most)
                        reply.finished = decoder.completed
                        if events := answers.rewrite(events) if answers else events:
                            yield events
                except RunweaveError as error:
                    if decoder.usage is not None:
                        error.metadata["model.usage"] = decoder.usage.to_json()
                    if decoder.started and error.retry == "safe":
                        error.retry = "unsafe_after_visible_output"
                    if events := answers.rewrite(decoder.take()) if answers else decoder.take():
                        yield events
                    raise


async def _advance(decoder: Decoder, reply: Download, most: int) -> list[ModelEvent]:
    try:
        data = await reply.read()
    except (TransportError, DeadlineExceeded) as broken:
        return decoder.close(broken)
    if reply.size > most:
        raise too_large(most, "reply")
    return decoder.feed(data) if data else decoder.close()

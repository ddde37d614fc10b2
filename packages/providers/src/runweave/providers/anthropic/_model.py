"""The adapters."""

from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal, Unpack

from runweave.core import JsonObject
from runweave.model import CallContext, Features, InvalidRequest, OutputLimits, Request

from .._transport import (
    BINDING_BETA,
    Adapter,
    Claude,
    Encoder,
    LimitRule,
    ModelSettings,
    Quirks,
    Target,
    VertexAdapter,
    positive,
    quirks_of,
)
from ._decode import MessagesDecoder
from ._encode import MessagesEncoder, VertexMessagesEncoder


class AnthropicModel(Adapter):
    """A model behind `messages`. Besides the settings of `connect`, it takes these.

    `max_tokens` is the output limit of a request that has none: by default 4096, plus room for any
    thinking. `cache` marks the end of the tools, of the instructions and of the conversation for
    the prompt cache, to be kept for that long. `citations` lets answers in text cite the documents
    that were sent.
    """

    _vendor = "anthropic"
    _default_url = "https://api.anthropic.com/v1/"
    _features = Features.native(audio_input="unsupported")
    _decoder = MessagesDecoder
    _encoder_type: ClassVar[type[MessagesEncoder]] = MessagesEncoder

    def __init__(
        self,
        name: str,
        *,
        version: str = "2023-06-01",
        max_tokens: int | None = None,
        cache: Literal["5m", "1h"] | None = None,
        citations: bool = False,
        **settings: Unpack[ModelSettings],
    ) -> None:
        self._max_tokens = None if max_tokens is None else positive(max_tokens, "max_tokens")
        super().__init__(name, **settings)
        if cache not in (None, "5m", "1h"):
            raise InvalidRequest("cache is how long a prompt is kept: '5m' or '1h'.")
        self._add_headers({"anthropic-version": version})
        self._cache = cache
        self._citations = citations

    def _credentials(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def _known_quirks(self) -> Quirks:
        own_server = self._http.url.host.endswith(".anthropic.com")
        return quirks_of(self._base_model, own_server=own_server)

    def _limit_rule(self, window: int | None) -> LimitRule:
        return partial(_limits, self._base_model, self._quirks, self._max_tokens)

    def _encoder(self, request: Request, target: Target, options: JsonObject) -> Encoder:
        encoder = self._encoder_type(request, target, options)
        encoder.citations, encoder.cache = self._citations, self._cache
        encoder.max_tokens = self._max_tokens
        return encoder

    def _call_headers(self, encoder: Encoder, context: CallContext) -> dict[str, str]:
        given = self._headers.get("anthropic-beta")
        if "thinking" not in encoder.defaults() or BINDING_BETA in (given or ""):
            return {}
        return {"anthropic-beta": f"{given},{BINDING_BETA}" if given else BINDING_BETA}


def _limits(
    name: str, quirks: Quirks, max_tokens: int | None, request: Request, options: JsonObject
) -> OutputLimits:
    return Claude(name, request, quirks, options, max_tokens).limits()


class VertexAnthropicModel(VertexAdapter, AnthropicModel):
    """Claude on Vertex AI. It also takes `project`, `location` and google-auth `credentials`."""

    _publisher = "anthropic"
    _encoder_type = VertexMessagesEncoder

    def _known_quirks(self) -> Quirks:
        """Google's default policy for an organisation turns Claude's schema mode off."""
        return replace(super()._known_quirks(), schema_output="never")

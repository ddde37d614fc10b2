"""The adapter."""

from typing import Literal, Unpack

from runweave.core import JsonObject
from runweave.model import Features, InvalidRequest, Request

from .._transport import Adapter, Encoder, ModelSettings
from ._decode import MessagesDecoder
from ._encode import MessagesEncoder


class AnthropicModel(Adapter):
    """A model behind `messages`. Besides the settings of `connect`, it takes these.

    `max_tokens` is the output limit of a request that has none. `cache` marks the end of the tools,
    of the instructions and of the conversation for the prompt cache, to be kept for that long.
    `citations` lets answers in text cite the documents that were sent.
    """

    _vendor = "anthropic"
    _default_url = "https://api.anthropic.com/v1/"
    _features = Features.native(audio_input="unsupported")
    _decoder = MessagesDecoder

    def __init__(
        self,
        name: str,
        *,
        version: str = "2023-06-01",
        max_tokens: int = 4096,
        cache: Literal["5m", "1h"] | None = None,
        citations: bool = False,
        **settings: Unpack[ModelSettings],
    ) -> None:
        super().__init__(name, **settings)
        if cache not in (None, "5m", "1h"):
            raise InvalidRequest("cache is how long a prompt is kept: '5m' or '1h'.")
        self._add_headers({"anthropic-version": version})
        self._max_tokens = max_tokens
        self._cache = cache
        self._citations = citations

    def _credentials(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def _encode(self, request: Request) -> tuple[str, JsonObject, Encoder]:
        encoder = MessagesEncoder(request, self.info, self._issuer, self._vendor)
        encoder.citations = self._citations
        body = encoder.body(self._streaming, self._max_tokens, self._cache)
        return "messages", encoder.with_options(body, self._layers(request)), encoder

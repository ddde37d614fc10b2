"""The adapters."""

from dataclasses import replace
from typing import Any, Unpack, cast

from runweave.core import JsonObject
from runweave.model import CallContext, Features, InvalidRequest, Request

from .._transport import Adapter, Decoder, EmbeddingAdapter, Encoder, ModelSettings
from ._decode import OllamaDecoder
from ._encode import OllamaEncoder, prompt_tokens

_CONTEXT_TOKENS = 16_384


class OllamaModel(Adapter):
    """A model behind `api/chat`. Besides the settings of `connect`, it takes `context_tokens`.

    That is the window that Ollama is asked for, 16,384 by default. Left to itself, Ollama cuts a
    prompt to fit, silently. Here one that looks too long is refused before it is sent, the
    server is told not to cut, and a reply to a prompt that was cut anyway has a warning.
    """

    _vendor = "ollama"
    _default_url = "http://127.0.0.1:11434/"
    _needs_key = False
    _features = Features.native(audio_input="unsupported", document_input="unsupported")
    _decoder = OllamaDecoder

    def __init__(
        self, name: str, *, context_tokens: int | None = None, **settings: Unpack[ModelSettings]
    ) -> None:
        super().__init__(name, **settings)
        if context_tokens is None:
            context_tokens = self.info.features.context_tokens or _CONTEXT_TOKENS
        if type(context_tokens) is not int or context_tokens < 1:
            raise InvalidRequest("context_tokens must be a whole number, 1 or more.")
        self._window = context_tokens
        features = replace(self.info.features, context_tokens=context_tokens)
        self.info = replace(self.info, features=features)

    def _encode(self, request: Request) -> tuple[str, JsonObject, Encoder]:
        encoder = OllamaEncoder(request, self.info, self._issuer, self._vendor)
        body = encoder.body(self._streaming, self._window)
        layers = [{"truncate": False}, *self._layers(request)]
        return "api/chat", encoder.with_options(body, layers), encoder

    def _begin(self, request: Request, context: CallContext) -> Decoder:
        if (size := prompt_tokens(request)) > self._window:
            raise InvalidRequest(
                f"The prompt has about {size:,} tokens, but {self} has a window of "
                f"{self._window:,}. Shorten it, or connect with a larger context_tokens."
            )
        decoder = cast(OllamaDecoder, super()._begin(request, context))
        decoder.prompt_tokens = size
        return decoder


class OllamaEmbedder(EmbeddingAdapter):
    """An embedding model behind `api/embed`. The settings are those of `connect_embedder`.

    Ollama embeds only the start of a text that is too long, unless the option `truncate` is False.
    """

    _vendor = OllamaModel._vendor
    _default_url = OllamaModel._default_url
    _needs_key = False
    _path = "api/embed"

    def _vectors(self, reply: JsonObject) -> list[Any]:
        return list(reply["embeddings"])

"""The adapters."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack, cast

from runweave.core import JsonObject
from runweave.model import (
    CallContext,
    Features,
    InvalidRequest,
    OutputLimits,
    PromptTooLong,
    Request,
)

from .._transport import (
    Adapter,
    Decoder,
    EmbeddingAdapter,
    Encoder,
    LimitRule,
    ModelSettings,
    Quirks,
    Target,
    positive,
    quirks_of,
    usual_limits,
)
from ._decode import OllamaDecoder
from ._encode import OllamaEncoder, prompt_tokens

_CONTEXT_TOKENS = 16_384


class PromptTooLongToSend(PromptTooLong, InvalidRequest):
    """The prompt is plainly larger than the window, so nothing was sent."""

    kind = InvalidRequest.kind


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
    _limit_paths = (("options", "num_predict"),)

    def __init__(
        self, name: str, *, context_tokens: int | None = None, **settings: Unpack[ModelSettings]
    ) -> None:
        if isinstance(features := settings.get("features", {}), Mapping):
            if context_tokens is None:
                context_tokens = features.get("context_tokens") or _CONTEXT_TOKENS
            self._window = positive(context_tokens, "context_tokens")
            settings["features"] = {**features, "context_tokens": self._window}
        super().__init__(name, **settings)

    def _known_quirks(self) -> Quirks:
        known = quirks_of(self._base_model, own_server=False)
        return replace(known, schema_output="without_tools", reads_schema=False, force_answer=False)

    def _limit_rule(self, window: int | None) -> LimitRule:
        return partial(_limits, self._quirks, self._window)

    def _encoder(self, request: Request, target: Target, options: JsonObject) -> Encoder:
        return OllamaEncoder(request, target, options)

    def _begin(self, request: Request, context: CallContext) -> Decoder:
        if (size := prompt_tokens(request)) > self._window:
            raise PromptTooLongToSend(
                f"The prompt has about {size:,} tokens, but {self} has a window of "
                f"{self._window:,}. Shorten it, or connect with a larger context_tokens."
            )
        decoder = cast(OllamaDecoder, super()._begin(request, context))
        decoder.prompt_tokens = size
        return decoder


def _limits(quirks: Quirks, window: int, request: Request, options: JsonObject) -> OutputLimits:
    """Given no limit, Ollama goes on past the end of its window, up to ten times its size."""
    return replace(usual_limits(quirks, window, 1, request, options), longest=10 * window)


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

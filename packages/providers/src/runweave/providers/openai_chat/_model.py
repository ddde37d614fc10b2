"""The adapters."""

from dataclasses import replace
from typing import Any, Literal, Unpack

from runweave.core import JsonObject
from runweave.model import Features, Request

from .._transport import (
    EmbeddingAdapter,
    Encoder,
    OpenAIAdapter,
    OpenAISettings,
    Quirks,
    Target,
    gpt_version,
    openai_credentials,
)
from ._decode import ChatDecoder
from ._encode import ChatEncoder


class OpenAIChatModel(OpenAIAdapter):
    """A model behind `chat/completions`. The settings are those of `connect`.

    Besides, `organization` and `project` set those headers, and `strict_tools` turns strict mode
    for tools on or off. `limit_field` names the output limit. By default OpenAI and Azure get
    strict tools and `max_completion_tokens`, and other servers plain tools and `max_tokens`.
    """

    _features = Features.native()
    _decoder = ChatDecoder
    _limit_paths = (("max_tokens",), ("max_completion_tokens",))

    def __init__(
        self,
        name: str,
        *,
        limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None,
        **settings: Unpack[OpenAISettings],
    ) -> None:
        settings.setdefault("provider", "openai-chat")
        super().__init__(name, **settings)
        usual = "max_completion_tokens" if self._official else "max_tokens"
        self._limit_field = limit_field or usual

    def _known_quirks(self) -> Quirks:
        known, version = super()._known_quirks(), gpt_version(self._base_model) or (0, 0)
        if not self._official or version < (5, 4) or "none" not in known.efforts:
            return known
        return replace(known, effort_with_tools="none" if version >= (5, 6) else "unset")

    def _encoder(self, request: Request, target: Target, options: JsonObject) -> Encoder:
        encoder = ChatEncoder(request, target, options)
        encoder.official, encoder.strict_tools = self._official, self._strict_tools
        encoder.limit_field = self._limit_field
        return encoder


class OpenAIEmbedder(EmbeddingAdapter):
    """An embedding model behind `embeddings`. The settings are those of `connect_embedder`."""

    _vendor = OpenAIAdapter._vendor
    _default_url = OpenAIAdapter._default_url
    _path = "embeddings"

    def _credentials(self, key: str) -> dict[str, str]:
        return openai_credentials(self.provider, key)

    def _most_texts(self) -> int | None:
        return 10 if self.provider == "qwen" else None

    def _vectors(self, reply: JsonObject) -> list[Any]:
        placed = {item.get("index", n): item["embedding"] for n, item in enumerate(reply["data"])}
        return [placed[n] for n in range(len(reply["data"]))]

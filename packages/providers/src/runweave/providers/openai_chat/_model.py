"""The adapters."""

from typing import Any, Literal, Unpack

from runweave.core import JsonObject
from runweave.model import Features, Request

from .._transport import EmbeddingAdapter, Encoder, OpenAIAdapter, OpenAISettings
from ._decode import ChatDecoder
from ._encode import ChatEncoder


class OpenAIChatModel(OpenAIAdapter):
    """A model behind `chat/completions`. The settings are those of `connect`.

    `limit_field` names the output limit. OpenAI and Azure get `max_completion_tokens` by default,
    and other servers `max_tokens`, the only one that they all know.
    """

    features = Features.native()
    _decoder = ChatDecoder

    def __init__(
        self,
        name: str,
        *,
        limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None,
        **settings: Unpack[OpenAISettings],
    ) -> None:
        settings.setdefault("provider", "openai-chat")
        super().__init__(name, **settings)
        official = self._http.url.host.endswith((".openai.com", ".azure.com"))
        self._limit_field = limit_field or ("max_completion_tokens" if official else "max_tokens")

    def _encode(self, request: Request) -> tuple[str, JsonObject, Encoder]:
        encoder = ChatEncoder(request, self.info, self._issuer, self.vendor)
        body = encoder.body(self._streaming, self._limit_field)
        return "chat/completions", encoder.with_options(body, self._layers(request)), encoder


class OpenAIEmbedder(EmbeddingAdapter):
    """An embedding model behind `embeddings`. The settings are those of `connect_embedder`."""

    vendor = OpenAIAdapter.vendor
    default_url = OpenAIAdapter.default_url
    _path = "embeddings"

    def _vectors(self, reply: JsonObject) -> list[Any]:
        placed = {item.get("index", n): item["embedding"] for n, item in enumerate(reply["data"])}
        return [placed[n] for n in range(len(reply["data"]))]

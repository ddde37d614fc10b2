"""The adapters."""

from typing import Any, ClassVar, Literal, Unpack

from runweave.core import JsonObject
from runweave.model import Features, InvalidRequest, Request

from .._transport import Adapter, EmbeddingAdapter, Encoder, ModelSettings, Target, VertexAdapter
from ._decode import GeminiDecoder
from ._encode import GeminiEncoder, VertexGeminiEncoder, model_path


class GeminiModel(Adapter):
    """A model behind `generateContent`. Besides the settings of `connect`, it takes one more.

    Gemini rejects a history whose tool calls it did not sign. With `foreign_calls="mark"`, those of
    other models carry the mark that Google gives for the purpose, and there is a warning. With
    `"refuse"` they are an invalid request.
    """

    _vendor = "gemini"
    _default_url = "https://generativelanguage.googleapis.com/v1beta/"
    _features = Features.native()
    _decoder = GeminiDecoder
    _encoder_type: ClassVar[type[GeminiEncoder]] = GeminiEncoder
    _limit_paths = (("generationConfig", "maxOutputTokens"),)

    def __init__(
        self,
        name: str,
        *,
        foreign_calls: Literal["mark", "refuse"] = "mark",
        **settings: Unpack[ModelSettings],
    ) -> None:
        super().__init__(name, **settings)
        if foreign_calls not in ("mark", "refuse"):
            raise InvalidRequest("foreign_calls is 'mark' or 'refuse'.")
        self._foreign_calls = foreign_calls

    def _credentials(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def _encoder(self, request: Request, target: Target, options: JsonObject) -> Encoder:
        encoder = self._encoder_type(request, target, options)
        encoder.mark_foreign_calls = self._foreign_calls == "mark"
        return encoder


class VertexGeminiModel(VertexAdapter, GeminiModel):
    """Gemini on Vertex AI. It also takes `project`, `location` and google-auth `credentials`."""

    _publisher = "google"
    _encoder_type = VertexGeminiEncoder


class GeminiEmbedder(EmbeddingAdapter):
    """An embedding model behind `batchEmbedContents`. The settings are those of `connect_embedder`.

    Options, such as `taskType` and `outputDimensionality`, go with each text.
    """

    _vendor = GeminiModel._vendor
    _default_url = GeminiModel._default_url

    def _credentials(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def _most_texts(self) -> int | None:
        return 100

    def _encode(self, texts: list[str]) -> tuple[str, JsonObject]:
        model = model_path(self.name)
        shared = {**self._options, "model": model}
        requests = [shared | {"content": {"parts": [{"text": text}]}} for text in texts]
        return f"{model}:batchEmbedContents", {"requests": requests}

    def _vectors(self, reply: JsonObject) -> list[Any]:
        return [embedding["values"] for embedding in reply["embeddings"]]

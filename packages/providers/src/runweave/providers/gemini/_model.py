"""The adapter."""

from typing import Literal, Unpack
from urllib.parse import quote

from runweave.core import JsonObject
from runweave.model import Features, InvalidRequest, Request

from .._transport import Adapter, Encoder, ModelSettings
from ._decode import GeminiDecoder
from ._encode import GeminiEncoder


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
        verb = "streamGenerateContent?alt=sse" if self._streaming else "generateContent"
        self._path = f"models/{quote(name.removeprefix('models/'), safe='@')}:{verb}"

    def _credentials(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def _encode(self, request: Request) -> tuple[str, JsonObject, Encoder]:
        encoder = GeminiEncoder(request, self.info, self._issuer, self._vendor)
        encoder.mark_foreign_calls = self._foreign_calls == "mark"
        return self._path, encoder.with_options(encoder.body(), self._layers(request)), encoder

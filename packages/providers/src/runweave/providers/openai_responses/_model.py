"""The adapter."""

from runweave.core import JsonObject
from runweave.model import Features, Request

from .._transport import Encoder, OpenAIAdapter
from ._decode import ResponsesDecoder
from ._encode import ResponsesEncoder


class OpenAIResponsesModel(OpenAIAdapter):
    """A model behind `responses`. The settings are those of `connect`.

    It also takes `organization`, `project` and `strict_tools`, as `OpenAIChatModel` does.
    Each request carries the whole conversation, so the vendor is asked to store nothing unless the
    option `store` says otherwise.
    """

    _features = Features.native(audio_input="unsupported")
    _decoder = ResponsesDecoder

    def _encode(self, request: Request) -> tuple[str, JsonObject, Encoder]:
        encoder = ResponsesEncoder(request, self.info, self._issuer, self._vendor)
        encoder.strict_tools = self._strict_tools
        layers = [{"store": False}, *self._layers(request)]
        stored = bool(encoder.with_options({}, layers)["store"])
        body = encoder.body(self._streaming, stored)
        return "responses", encoder.with_options(body, layers), encoder

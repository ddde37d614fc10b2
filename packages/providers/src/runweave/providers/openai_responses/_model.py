"""The adapter."""

from runweave.core import JsonObject
from runweave.model import Features, Request

from .._transport import Encoder, OpenAIAdapter, Target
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
    _limit_paths = (("max_output_tokens",),)
    _least_output = 16

    def _encoder(self, request: Request, target: Target, options: JsonObject) -> Encoder:
        encoder = ResponsesEncoder(request, target, options)
        encoder.official, encoder.strict_tools = self._official, self._strict_tools
        return encoder

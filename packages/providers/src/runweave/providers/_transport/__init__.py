"""All that the adapters share. Copy this beside an adapter's folder to use it elsewhere."""

from ._adapter import Adapter, ModelSettings
from ._blocks import BlockEncoder, Blocks, results_and_rest
from ._claude import BINDING_BETA, Claude
from ._decoder import Decoder, count
from ._defaults import LimitRule
from ._embedding import EmbeddingAdapter
from ._encoder import (
    COMMON_IMAGES,
    Encoder,
    Target,
    arguments_of,
    data_url,
    media_type,
    overlay,
    prose,
    raw_arguments_of,
    result_text,
    text_of,
)
from ._endpoint import Endpoint, EndpointSettings, positive
from ._failures import vendor_error
from ._framing import Framing, parse, too_large
from ._google import VertexAdapter
from ._openai import OpenAIAdapter, OpenAIEncoder, OpenAISettings, openai_credentials, openai_usage
from ._ordering import ACKNOWLEDGEMENT, in_strict_order
from ._quirks import Quirks, claude_version, gemini_version, gpt_version, quirks_of
from ._schema import inline_references, with_keywords
from ._settings import THINKING_BUDGETS, ask_for_call, usual_limits

__all__ = [
    "ACKNOWLEDGEMENT",
    "BINDING_BETA",
    "COMMON_IMAGES",
    "THINKING_BUDGETS",
    "Adapter",
    "BlockEncoder",
    "Blocks",
    "Claude",
    "Decoder",
    "EmbeddingAdapter",
    "Encoder",
    "Endpoint",
    "EndpointSettings",
    "Framing",
    "LimitRule",
    "ModelSettings",
    "OpenAIAdapter",
    "OpenAIEncoder",
    "OpenAISettings",
    "Quirks",
    "Target",
    "VertexAdapter",
    "arguments_of",
    "ask_for_call",
    "claude_version",
    "count",
    "data_url",
    "gemini_version",
    "gpt_version",
    "in_strict_order",
    "inline_references",
    "media_type",
    "openai_credentials",
    "openai_usage",
    "overlay",
    "parse",
    "positive",
    "prose",
    "quirks_of",
    "raw_arguments_of",
    "result_text",
    "results_and_rest",
    "text_of",
    "too_large",
    "usual_limits",
    "vendor_error",
    "with_keywords",
]

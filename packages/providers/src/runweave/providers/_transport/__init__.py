"""All that the adapters share. Copy this beside an adapter's folder to use it elsewhere."""

from ._adapter import Adapter, EmbeddingAdapter, EndpointSettings, ModelSettings
from ._decoder import Decoder, count
from ._encoder import Encoder, arguments_of, data_url, prose, raw_arguments_of, result_text
from ._failures import vendor_error
from ._openai import OpenAIAdapter, OpenAIEncoder, OpenAISettings, openai_usage
from ._schema import Dialect, inline_references

__all__ = [
    "Adapter",
    "Decoder",
    "Dialect",
    "EmbeddingAdapter",
    "Encoder",
    "EndpointSettings",
    "ModelSettings",
    "OpenAIAdapter",
    "OpenAIEncoder",
    "OpenAISettings",
    "arguments_of",
    "count",
    "data_url",
    "inline_references",
    "openai_usage",
    "prose",
    "raw_arguments_of",
    "result_text",
    "vendor_error",
]

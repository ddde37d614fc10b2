"""Checks a request's body against the types in its vendor's own SDK."""

import json
import re
import types
import typing
from collections.abc import Iterable, Sequence
from functools import cache

from typing_extensions import get_type_hints, is_typeddict


@cache
def fields(kind):
    marked = get_type_hints(kind, include_extras=True)
    required = {name for name, hint in marked.items() if "Required[" in str(hint)[:30]}
    return get_type_hints(kind), required


def fits(value, kind):
    """Check JSON against an SDK's type. Unlike pydantic, this allows no unknown key or coercion."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if hasattr(kind, "__value__"):
        return fits(value, kind.__value__)
    if is_typeddict(kind):
        hints, required = fields(kind)
        known = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return known and all(fits(item, hints[name]) for name, item in value.items())
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, choice) for choice in inner)
    if origin is typing.Literal:
        return value in inner
    if origin in (list, Iterable, Sequence) or "SequenceNotStr" in str(origin):
        return isinstance(value, list) and all(fits(item, inner[0]) for item in value)
    return isinstance(value, int | float if kind is float else origin or kind)


@cache
def converse_shape():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    service = ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2"))
    return service.operation_model("ConverseStream").input_shape


def check_values(value, shape):
    """Check the choices, patterns and lengths that botocore lists, but leaves to the server."""
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, inner in value.items():
            check_values(inner, shape.members[name])
    elif shape.type_name == "list":
        for inner in value:
            check_values(inner, shape.member)
    elif shape.type_name == "string":
        assert value in (shape.enum or [value])
        assert re.fullmatch(shape.metadata.get("pattern", "(?s).*"), value)
        assert len(value) <= shape.metadata.get("max", len(value))


def check_with_sdk(protocol, body):
    """Raise unless a streaming request's body fits the types of that protocol's own SDK."""
    body = dict(body)
    if protocol == "chat":
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

        assert fits(body, CompletionCreateParamsStreaming)
    elif protocol == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

        assert fits(body, ResponseCreateParamsStreaming)
    elif protocol == "anthropic":
        from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming

        retired = ("temperature", "top_p")  # from the SDK; older models still take them
        assert fits(
            {k: v for k, v in body.items() if k not in retired}, MessageCreateParamsStreaming
        )
    elif protocol == "gemini":
        from google.genai.types import Content, GenerateContentConfig

        config = {**body.pop("generationConfig", {}), **body}
        for content in config.pop("contents"):
            Content.model_validate_json(json.dumps(content))
        GenerateContentConfig.model_validate_json(json.dumps(config))
    elif protocol == "bedrock":
        from botocore.validate import validate_parameters

        validate_parameters(body | {"modelId": "m"}, converse_shape())
        check_values(body, converse_shape())
    else:
        from ollama import Message, Options
        from ollama._types import ChatRequest

        for said in body["messages"]:
            Message.model_validate(
                said | {"images": [{"value": i} for i in said.get("images", ())]}
            )
        ChatRequest.model_validate(body | {"messages": []})
        assert body["options"].keys() <= Options.model_fields.keys()

"""Reads from a request, and the vendor's options, what makes a call dearer than plain text."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ._parts import Audio, Image, Media, Part, ToolResult
from ._request import Request

_TIER_FIELDS = ("service_tier", "serviceTier", "speed")
_SEARCH_TOOLS = ("web_search", "googleSearch", "google_search")


@dataclass(frozen=True, slots=True)
class Surcharges:
    """`media` has the kinds of rate that may apply, such as `input_audio`."""

    tiers: frozenset[str] = frozenset()
    hour_cache: bool = False
    media: frozenset[str] = frozenset()
    searches: int = 0


def of_options(options: object, hour_cache: bool) -> Surcharges:
    """Return the surcharges on every call of a model that has these options."""
    hour_cache |= _field(_field(options, "cache_control"), "ttl") == "1h"
    asked = (_field(options, name) for name in _TIER_FIELDS)
    return Surcharges(frozenset(tier.lower() for tier in asked if type(tier) is str), hour_cache)


def of_request(request: Request, provider: str, options: object, hour_cache: bool) -> Surcharges:
    """Return the surcharges on one request to a model that has these options."""
    layers = [options, *(_field(request.options, name) for name in ("openai-compatible", provider))]
    each = [of_options(layer, hour_cache) for layer in layers]
    media = {kind for message in request.messages for kind in _inputs(message.content)}
    outputs = {f"output_{str(kind).lower()}" for layer in layers for kind in _outputs(layer)}
    return Surcharges(
        frozenset(tier for found in each for tier in found.tiers),
        any(found.hour_cache for found in each),
        frozenset(media | (outputs or {"output_image"})),  # a model that can draw needs no leave
        max(map(_searches, layers)),
    )


def _field(fields: object, name: str) -> Any:
    return fields.get(name) if isinstance(fields, Mapping) else None


def _items(value: object) -> Iterable[Any]:
    return value if isinstance(value, list | tuple) else ()


def _inputs(parts: Iterable[Part]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, ToolResult):
            yield from _inputs(part.content)
        elif isinstance(part, Audio | Image):
            yield "input_audio" if isinstance(part, Audio) else "input_image"
        elif isinstance(part, Media):
            yield f"input_{(part.media_type or '').partition('/')[0]}"


def _outputs(options: object) -> Iterable[Any]:
    gemini = _field(_field(options, "generationConfig"), "responseModalities")
    return _items(_field(options, "modalities") or gemini)


def _searches(options: object) -> int:
    """Return how many searches the vendor's own tools may make. Without a cap, one is counted."""
    caps = [
        _field(tool, "max_uses") or _field(options, "max_tool_calls")
        for tool in _items(_field(options, "tools"))
        if isinstance(tool, Mapping)
        and any(str(name).startswith(_SEARCH_TOOLS) for name in (tool.get("type"), *tool))
    ]
    return sum(cap if type(cap) is int and cap > 0 else 1 for cap in caps)

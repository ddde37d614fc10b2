"""Adds the usage of a router's failed attempts, which are billed like any other."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from ._messages import Response, TokenUsage
from ._model import ModelInfo

SELECTED = "runweave.router", "route.selected"


def total(usages: Sequence[TokenUsage]) -> TokenUsage:
    """Add up the known counts. The cost is known only if every cost is."""
    sums: dict[str, Any] = {}
    for field in filter(lambda each: each.compare, fields(TokenUsage)):
        known = [amount for usage in usages if (amount := getattr(usage, field.name)) is not None]
        if known and (field.name != "cost" or len(known) == len(usages)):
            sums[field.name] = sum(known)
    return TokenUsage(**sums)


def with_failed_attempts(response: Response, info: ModelInfo) -> Response:
    """Add their usage, each at its own route's price, unless the response's own is unknown."""
    usages = []
    for event in response.events:
        for attempt in event.data["attempts"] if (event.namespace, event.name) == SELECTED else ():
            if "usage" in attempt:
                used = TokenUsage.from_json(
                    {"input_tokens": 0, "output_tokens": 0} | attempt["usage"]
                )
                cost = info.cost(Response((), attempt["provider"], attempt["model"], usage=used))
                usages.append(replace(used, cost=cost))
    if not usages or response.usage.total_tokens is None:
        return response
    return replace(response, usage=total([response.usage, *usages]))

"""The stored form of parts and other flat values.

Defaults are left out, and plain text is a bare string. The version is a default too: a value
without `v` is of version 1. Reading builds only the types listed here.
"""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import cache
from typing import Any

from runweave.core import InvalidPayload, JsonObject

from ._parts import (
    Audio,
    Citation,
    Document,
    Image,
    Opaque,
    Part,
    Reasoning,
    Refusal,
    ResourceLink,
    Text,
    ToolCall,
    ToolResult,
)

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)

_PARTS: dict[str, type[Part]] = {
    "text": Text,
    "image": Image,
    "audio": Audio,
    "document": Document,
    "resource_link": ResourceLink,
    "tool_call": ToolCall,
    "tool_result": ToolResult,
    "reasoning": Reasoning,
    "refusal": Refusal,
    "citation": Citation,
    "opaque": Opaque,
}
_UNTAGGED = (None, None, None)
_TAGS = {kind: tag for tag, kind in _PARTS.items()}
_NOT_STRINGS = {"extra": dict, "value": dict, "redacted": bool, "is_error": bool, "content": tuple}


def malformed(what: str) -> InvalidPayload:
    return InvalidPayload(f"This is not a stored {what}. Restore it from a backup.")


def require_version(data: Mapping[str, Any], what: str) -> None:
    if data.get("v", 1) != 1:
        raise InvalidPayload(f"This {what} is stored in a later format. Upgrade runweave-model.")


@cache
def _defaults(kind: Any) -> tuple[tuple[str, Any], ...]:
    return tuple((field.name, field.default) for field in fields(kind))


def changed_fields(value: Any, start: JsonObject | None = None) -> JsonObject:
    """Return the fields of a dataclass that differ from their defaults, added to any `start`."""
    kind: Any = type(value)
    changed = start or {}
    for name, default in _defaults(kind):
        if (held := getattr(value, name)) is not default and held != default:
            changed[name] = held
    return changed


def parts_to_json(parts: Iterable[Part]) -> list[str | JsonObject]:
    items: list[str | JsonObject] = []
    for part in parts:
        if type(part) is Text and (part.provider, part.signature, part.extra) == _UNTAGGED:
            items.append(part.text)
        elif type(part) is ToolCall and (part.provider, part.signature, part.extra) == _UNTAGGED:
            items.append(data := {"type": "tool_call", "id": part.id, "name": part.name})
            if part.raw_arguments != "":
                data["raw_arguments"] = part.raw_arguments
        else:
            items.append(other := changed_fields(part, {"type": _TAGS[type(part)]}))
            if "content" in other:
                other["content"] = parts_to_json(other["content"])
    return items


def stored_content(data: Mapping[str, Any], what: str = "response") -> tuple[Part, ...]:
    """Read only the parts of a stored response or message, or raise `InvalidPayload`."""
    try:
        require_version(data, what)
        return _parts_from_json(data["content"])
    except MALFORMED:
        raise malformed(what) from None


def _parts_from_json(items: list[Any]) -> tuple[Part, ...]:
    if type(items) is not list:
        raise TypeError
    return tuple(map(_part_from_json, items))


def _part_from_json(item: str | JsonObject) -> Part:
    if isinstance(item, str):
        return Text(item)
    data = item.copy()
    kind = _PARTS[data.pop("type")]
    if "content" in data:
        data["content"] = _parts_from_json(data["content"])
    for name, value in data.items():
        if type(value) is not _NOT_STRINGS.get(name, str):
            raise TypeError
    return kind(**data)

"""Telling a person what fits a JSON Schema."""

from typing import Any

from runweave.core import JsonObject

from .formats import formats

_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "nothing",
}


def schema_in_words(schema: JsonObject | None) -> str:
    """Say what fits a JSON Schema, as in `a whole number` or `JSON like {"id": text}`."""
    if not schema:
        return 'text, or JSON such as 7 or {"id": 7}'
    words = _shape(schema, schema, 0)
    return f"JSON like {words}" if words.startswith(("{", "[")) else words


def _shape(part: Any, whole: JsonObject, depth: int) -> str:
    if not isinstance(part, dict) or depth > 5:
        return "anything"
    if "$ref" in part:
        name = str(part["$ref"]).rpartition("/")[2]
        return _shape(whole.get("$defs", {}).get(name), whole, depth + 1)
    if values := part.get("enum", [part["const"]] if "const" in part else None):
        return " or ".join(f'"{each}"' if isinstance(each, str) else str(each) for each in values)
    if known := formats().get(str(part.get("format"))):
        return known[1]
    kind = part.get("type")
    listed = [{"type": each} for each in kind] if isinstance(kind, list) else None
    if options := part.get("anyOf") or part.get("oneOf") or listed:
        return " or ".join(dict.fromkeys(_shape(each, whole, depth + 1) for each in options))
    if kind == "array":
        return f"[{_shape(part.get('items'), whole, depth + 1)}, …]"
    if kind == "object":
        fields = part.get("properties", {}).items()
        shown = [f'"{name}": {_shape(each, whole, depth + 1)}' for name, each in fields]
        return "{" + ", ".join(shown or ["…"]) + "}"
    return _TYPES.get(str(kind), "anything")

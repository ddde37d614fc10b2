"""Keeps the digits of a call's arguments, which the SDK rounds to floats as it parses them."""

from contextlib import suppress
from typing import Any

from mcp import types
from runweave.core import JsonObject
from runweave.core.extend import canonical_json, dump_exact_json, dump_json, load_exact_json

_AS_WRITTEN = "runweave/arguments"


def with_digits(line: bytes) -> bytes:
    """Return a request with its arguments also as text in `_meta`, if parsing would round them."""
    with suppress(ValueError, LookupError, TypeError):
        if b"tools/call" in line:
            params = (message := load_exact_json(line))["params"]
            if (text := dump_exact_json(params["arguments"])) != dump_json(params["arguments"]):
                params["_meta"] = {**(params.get("_meta") or {}), _AS_WRITTEN: text}
                return dump_exact_json(message).encode() + b"\n"
    return line


async def arguments_of(params: types.CallToolRequestParams, request: Any) -> JsonObject:
    """Return the arguments as written: in the HTTP `request`, or where `with_digits` put them."""
    parsed = params.arguments or {}
    with suppress(ValueError, LookupError, TypeError, RuntimeError):
        if request is None:
            written: JsonObject = load_exact_json(dict(params.meta or {})[_AS_WRITTEN])  # type: ignore[arg-type]
        else:
            written = load_exact_json(await request.body())["params"]["arguments"]
        if canonical_json(written) == canonical_json(parsed):
            return written
    return parsed

"""A server's tool as an ordinary `Tool`: its name, its results, and what its failures mean."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mcp import types
from runweave.core import InvalidInput, JsonObject, Run, RunweaveError, digest
from runweave.core.extend import (
    HARMLESS,
    dump_exact_json,
    dump_json,
    load_exact_json,
    segment,
)
from runweave.effect import OutcomeUnknown
from runweave.tool import (
    InvalidOutput,
    Tool,
    ToolBlob,
    ToolContext,
    ToolError,
    ToolOptions,
    ToolOutput,
)

from .._protocol.content import Content, InvalidContent, from_block
from .._protocol.errors import IN_DOUBT, McpProtocolError, RemoteError

Send = Callable[[str, JsonObject, Run], Awaitable[types.CallToolResult]]


_REFUSALS = frozenset(
    {
        types.INVALID_PARAMS,
        types.METHOD_NOT_FOUND,
        types.HEADER_MISMATCH,
        types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    }
)
"""The codes that say a call was turned down. After any other, it may have half happened."""


def alias(server: str, name: str) -> str:
    """Return `server__name`, or where that would be illegal or ambiguous, a form with a hash."""
    plain = f"{server}__{name}"
    unambiguous = "__" not in f"{server}_" and re.fullmatch(r"[A-Za-z_][\w-]{,63}", plain, re.A)
    if unambiguous:
        return plain
    legal = re.sub(r"[^\w-]|^[\d-]", "_", f"{server[:20]}__{name}", flags=re.ASCII)
    return f"{legal[:55]}_{digest([server, name])[:8]}"


def capability_id(server: str, name: str) -> str:
    return f"mcp:{segment(server)}/{segment(name)}"


def remote_tool(server: str, spec: types.Tool, send: Send, options: ToolOptions) -> Tool[object]:
    name, harmless = alias(server, spec.name), options["effect"] in HARMLESS

    async def call(arguments: JsonObject, context: ToolContext) -> ToolOutput:
        try:
            result = await send(spec.name, arguments, context.run)
        except RunweaveError as error:
            context.run.check()  # the run ended; the tool did not fail
            raise _failure(error, harmless) from error
        if result.is_error and not harmless and (result.meta or {}).get(IN_DOUBT):
            raise OutcomeUnknown(f"The MCP server {server!r} does not know how the call ended.")
        try:
            return _output(result)
        except InvalidContent as invalid:
            raise InvalidOutput(
                f"{name!r} ran, but its output {invalid} and was discarded."
            ) from None

    options = {
        "description": (spec.description or "").strip() or (spec.title or "").strip() or name,
        **options,
        "id": capability_id(server, spec.name),
        "metadata": {**options.get("metadata", {}), **_about(server, spec)},
    }
    try:
        return Tool(
            name, call, input_schema=spec.input_schema, output_schema=spec.output_schema, **options
        )
    except InvalidInput as error:
        if "schema" not in error.message:
            raise
        raise McpProtocolError(f"{error} Or leave it out, with exclude=.") from None


def _about(server: str, spec: types.Tool) -> JsonObject:
    hints = (
        spec.annotations.model_dump(by_alias=True, exclude_none=True) if spec.annotations else {}
    )
    return {"mcp.server": server, "mcp.name": spec.name, "mcp.annotations": hints}


def _failure(error: RunweaveError, harmless: bool) -> RunweaveError:
    if isinstance(error, RemoteError) and (harmless or error.code in _REFUSALS):
        return ToolError(f"The server answered with the error {error.code}: {error.detail[:2000]}")
    if error.retry == "safe" or harmless:
        return ToolError(error.message, retry=error.retry)
    return OutcomeUnknown(error.message)


def _output(result: types.CallToolResult) -> ToolOutput:
    data = result.structured_content
    content = [c for block in result.content for c in from_block(block) if not _repeats(c, data)]
    blobs = [item.data for item in content if isinstance(item, ToolBlob)]
    if blobs and (rest := _without(blobs, data)) != data:
        content = [item for item in content if not _repeats(item, rest)]
        content, only = content if isinstance(rest, str) else [dump_json(rest), *content], True
    else:
        only = data is not None and _says_it_all(content, data)
    return ToolOutput(data, content=content, is_error=result.is_error, content_only=only)


def _without(blobs: list[str], data: object) -> object:
    """Return `data` with a number in place of each piece of media that the content has too."""
    piece = data.get("data") if isinstance(data, dict) and "media_type" in data else data
    if piece and piece in blobs:
        return f"[attachment {blobs.index(str(piece)) + 1}]"
    if isinstance(data, dict):
        return {key: _without(blobs, part) for key, part in data.items()}
    return [_without(blobs, part) for part in data] if isinstance(data, list) else data


def _repeats(content: Content, data: object) -> bool:
    """Return whether this is only the text copy that servers add for older clients."""
    if data is not None and isinstance(content, str):
        with suppress(ValueError):
            written = load_exact_json(content)
            rounded = dump_exact_json(written) != dump_json(written)
            return not rounded and isinstance(written, dict) and _holds(data, written)
    return False


def _holds(data: object, written: object) -> bool:
    """Return whether `data` has all that is `written`. Its schema may have added defaults."""
    if isinstance(data, dict) and isinstance(written, dict):
        return all(key in data and _holds(data[key], part) for key, part in written.items())
    if isinstance(data, list) and isinstance(written, list):
        return len(data) == len(written) and all(map(_holds, data, written))
    return data == written and isinstance(data, bool) == isinstance(written, bool)


def _says_it_all(content: list[Content], data: object) -> bool:
    """Return whether the content spells out `data`.

    The official SDK wraps what is no object as `{"result": ...}`, and writes a text for each item.
    """
    value = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    texts = [item for item in content if isinstance(item, str)]
    if any(_spells(text, value) for text in texts):
        return True
    items = [item for item in _flattened(value) if item is not None]
    return 0 < len(items) == len(texts) and all(map(_spells, texts, items))


def _spells(text: str, value: object) -> bool:
    with suppress(ValueError):
        if text == value:
            return True
        return _holds(value, written := load_exact_json(text)) or _holds(written, value)
    return False


def _flattened(value: object) -> list[object]:
    return [leaf for i in value for leaf in _flattened(i)] if isinstance(value, list) else [value]

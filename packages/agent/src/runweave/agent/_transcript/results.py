"""Converts tool outputs and model responses into messages that every provider accepts."""

from dataclasses import replace

from runweave.core import JsonObject
from runweave.core.extend import dump_json
from runweave.model import (
    Audio,
    Document,
    Image,
    MalformedToolArguments,
    Message,
    Part,
    ResourceLink,
    Response,
    Text,
    ToolCall,
    ToolResult,
)
from runweave.tool import ToolBlob, ToolLink, ToolOutput
from runweave.tool.extend import LinkedMedia

_MEDIA: dict[str, type[Image | Audio]] = {"image": Image, "audio": Audio}


def failure(call: ToolCall, message: str) -> ToolResult:
    return ToolResult(call.id, (Text(message),), name=call.name, is_error=True)


def result_of(call: ToolCall, output: ToolOutput) -> ToolResult:
    if output.host_only:
        return failure(call, "The call ended, but its output is not for the model.")
    parts: list[Part] = []
    for item in output._shown():
        parts.append(Text(item) if isinstance(item, str) else _part(item))
    if output.lost:
        parts.append(Text("The call was completed, but its output was lost. Do not repeat it."))
    elif not parts:
        parts.append(Text("null"))
    return ToolResult(call.id, tuple(parts), name=call.name, is_error=output.is_error)


def stored_result(call: ToolCall, stored: JsonObject) -> ToolResult:
    """Do as `result_of` does for a stored output. Most are one value, and need no `ToolOutput`."""
    if type(stored) is not dict or len(stored) != 1 or "data" not in stored:
        return result_of(call, ToolOutput.from_json(stored))
    text = data if isinstance(data := stored["data"], str) else dump_json(data)
    return ToolResult(call.id, (Text(text),), name=call.name)


def with_edit(result: ToolResult, edit: JsonObject) -> ToolResult:
    told = f"A person approved this call after changing these arguments: {dump_json(edit)}\n"
    return replace(result, content=(Text(told), *result.content))


def _part(item: ToolBlob | ToolLink) -> Part:
    if isinstance(item, LinkedMedia):
        return _MEDIA.get(item.kind.lower(), Document)(**item.fields)
    if isinstance(item, ToolLink):
        return ResourceLink(item.uri, name=item.name, media_type=item.media_type)
    kind = _MEDIA.get(item.media_type.partition("/")[0], Document)
    return kind(data=item.data, media_type=item.media_type, name=item.name)


def saying(text: str, response: Response) -> Response:
    """Give a response with a text in place of all that the model said."""
    return replace(response, content=Message.assistant(text).content, finish_reason="stop")


def is_blank(content: tuple[Part, ...]) -> bool:
    """Return whether a response holds nothing but white space, which vendors refuse to be sent."""
    return all(type(part) is Text and not part.text.strip() for part in content)


def as_message(content: tuple[Part, ...], results: list[ToolResult]) -> Message:
    """Make a response's message. Malformed arguments become `{}`, or vendors reject it."""
    for result in results:
        if result.is_error:
            return Message("assistant", tuple(map(_repair, content)))
    return Message("assistant", content)


def _repair(part: Part) -> Part:
    if type(part) is ToolCall:
        try:
            _ = part.arguments
        except MalformedToolArguments:
            return replace(part, raw_arguments="{}")
    return part


def excerpt(message: Message, limit: int) -> Message:
    """Shorten each result in a tool's message to `limit` characters, and mark where it was cut."""
    for part in message.content:
        if type(part) is ToolResult and len(part.text) > limit:
            parts = [_shorten(p, limit) if type(p) is ToolResult else p for p in message.content]
            return Message("tool", tuple(parts))
    return message


def _shorten(result: ToolResult, limit: int) -> ToolResult:
    if len(text := result.text) <= limit:
        return result
    tail = limit // 4
    mark = f"\n[Excerpt: {len(text) - limit:,} of {len(text):,} characters are left out here.]\n"
    short = Text(text[: limit - tail] + mark + text[len(text) - tail :])
    return replace(result, content=(short, *(p for p in result.content if type(p) is not Text)))

"""Token counts guessed before a call, without a tokenizer."""

from collections.abc import Iterable

from runweave.core.extend import dump_json

from ._messages import Message
from ._parts import Image, Media, Opaque, Part, ResourceLink, ToolCall, ToolResult
from ._request import OutputSchema, ToolSpec

_FRAMING = 4
_IMAGE = 1600
_BASE64_PER_TOKEN = 40


def estimate_tokens(*items: Message | ToolSpec | OutputSchema) -> int:
    """Guess the input tokens of messages, tools and schemas. Guesses add up, so keep a total.

    Text counts a token per four ASCII characters and one per other character. An image counts
    1,600, and so does other media unless its inline size suggests more.
    """
    total = 0
    for item in items:
        if isinstance(item, Message):
            total += _parts(item.content)
        elif isinstance(item, ToolSpec):
            total += _text(item.name + item.description + dump_json(item.parameters))
        else:
            total += _text(dump_json(item.schema))
    return total


def _parts(parts: Iterable[Part]) -> int:
    total = 0
    for part in parts:
        if isinstance(part, ToolResult):
            total += _FRAMING + _parts(part.content)
        elif isinstance(part, ToolCall):
            total += _text(part.name) + _text(part.raw_arguments)
        elif isinstance(part, Media):
            inline = 0 if isinstance(part, Image) else len(part.data or "") // _BASE64_PER_TOKEN
            total += max(_IMAGE, inline)
        elif isinstance(part, Opaque):
            total += _text(dump_json(part.value))
        elif isinstance(part, ResourceLink):
            total += _text(part.uri + (part.description or ""))
        else:
            total += _text(part.text or "")
    return total


def _text(text: str) -> int:
    narrow = len(text) if text.isascii() else len(text.encode("ascii", "ignore"))
    return _FRAMING + (narrow + 3) // 4 + len(text) - narrow

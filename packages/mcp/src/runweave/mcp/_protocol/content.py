"""MCP's content blocks, as a tool's output and as parts of a model's messages."""

import binascii
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from mcp import types
from runweave.model import Audio, Document, Image, Media, Message, Part, ResourceLink, Text
from runweave.tool import ToolBlob, ToolLink

MAX_RESOURCE = 4 << 20
_BINARY = "application/octet-stream"
_MEDIA: dict[str, type[Image | Audio | Document]] = {"image": Image, "audio": Audio}

Content = str | ToolBlob | ToolLink


class InvalidContent(Exception):
    """Content breaks a rule. The text completes "it ..." and quotes none of the content."""


@dataclass(frozen=True, slots=True)
class Contents:
    """What a resource holds: text as `str`, and anything else as `bytes`."""

    uri: str
    data: str | bytes = field(repr=False)
    media_type: str | None = None


def decode(data: str) -> bytes:
    try:
        return b64decode(data.replace("\n", "").replace("\r", ""), validate=True)
    except (binascii.Error, ValueError):
        raise InvalidContent("has bad base64") from None


def size(data: str | bytes) -> int:
    return len(data if isinstance(data, bytes) else data.encode(errors="replace"))


def sendable(text: str) -> str:
    """Replace lone surrogates, as in a file's name, which would break the transport."""
    return text.encode(errors="replace").decode()


def from_block(block: types.ContentBlock) -> list[Content]:
    match block:
        case types.TextContent():
            return [block.text]
        case types.ResourceLink():
            return [ToolLink(block.uri, block.name, block.mime_type)]
        case types.ImageContent() | types.AudioContent():
            decode(block.data)
            return [ToolBlob(block.mime_type, block.data)]
    held = block.resource
    if isinstance(held, types.TextResourceContents):
        return [ToolLink(held.uri, media_type=held.mime_type), held.text]
    decode(held.blob)
    return [ToolBlob(held.mime_type or _BINARY, held.blob, held.uri)]


def to_block(content: Content) -> types.ContentBlock:
    if isinstance(content, str):
        return types.TextContent(text=content)
    if isinstance(content, ToolLink):
        name = content.name or content.uri
        return types.ResourceLink(uri=content.uri, name=name, mime_type=content.media_type)
    raw, media_type, name = decode(content.data), content.media_type, content.name or "blob"
    if media_type.startswith("image/"):
        return types.ImageContent(data=content.data, mime_type=media_type)
    if media_type.startswith("audio/"):
        return types.AudioContent(data=content.data, mime_type=media_type)
    uri = name if urlsplit(name).scheme else f"attachment:{quote(name)}"
    if media_type.startswith("text/") or media_type.endswith("json"):
        with suppress(UnicodeError):
            text = types.TextResourceContents(uri=uri, text=raw.decode(), mime_type=media_type)
            return types.EmbeddedResource(resource=text)
    blob = types.BlobResourceContents(uri=uri, blob=content.data, mime_type=media_type)
    return types.EmbeddedResource(resource=blob)


def to_message(role: types.Role, blocks: Sequence[types.ContentBlock]) -> Message:
    return Message(role, tuple(_part(content) for b in blocks for content in from_block(b)))


def _part(content: Content) -> Part:
    if isinstance(content, str):
        return Text(content)
    if isinstance(content, ToolLink):
        return ResourceLink(content.uri, name=content.name, media_type=content.media_type)
    kind = _MEDIA.get(content.media_type.partition("/")[0], Document)
    return kind(data=content.data, media_type=content.media_type or _BINARY, name=content.name)


def from_part(part: Part) -> types.ContentBlock:
    match part:
        case Text():
            return to_block(part.text)
        case ResourceLink():
            return to_block(ToolLink(part.uri, part.name, part.media_type))
        case Media(data=str(data), media_type=str(media_type)):
            return to_block(ToolBlob(media_type, data, part.name))
        case Media(url=str(url)):
            return to_block(ToolLink(url, part.name, part.media_type))
    raise InvalidContent(f"has a {type(part).__name__}, which MCP cannot carry")


def role_of(message: Message) -> types.Role:
    if message.role == "user" or message.role == "assistant":
        return message.role
    raise InvalidContent(f"has a {message.role} message, and MCP has only user and assistant")


def check_prompt(messages: Sequence[types.PromptMessage]) -> None:
    if not 0 < len(messages) <= 64:
        raise InvalidContent("has no messages, or more than 64")
    if sum(size(m.model_dump_json(exclude_none=True)) for m in messages) > 1 << 20:
        raise InvalidContent("is larger than 1 MiB")

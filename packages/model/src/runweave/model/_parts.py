"""The pieces that messages are made of.

A part that a model made may name its `provider` and carry a `signature` and `extra` data. These
belong to that provider: they go back to it unchanged, and to no other.
"""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

from runweave.core import JsonObject
from runweave.core.extend import copy_json, dump_exact_json, frozen, load_exact_json

from ._errors import InvalidRequest, MalformedToolArguments
from ._json_text import has_lone_surrogate, json_in

_LONGEST_ARGUMENTS = 2**24


@frozen
class Text:
    """Plain text."""

    text: str = ""
    _: KW_ONLY
    provider: str | None = None
    signature: str | None = None
    extra: JsonObject | None = None


@frozen
class Reasoning:
    """A model's thinking. When `redacted`, the text is withheld and `signature` stands for it."""

    text: str = ""
    _: KW_ONLY
    provider: str | None = None
    signature: str | None = None
    extra: JsonObject | None = None
    redacted: bool = False


@frozen
class Refusal:
    """A model's statement that it will not answer."""

    text: str = ""
    _: KW_ONLY
    provider: str | None = None
    signature: str | None = None
    extra: JsonObject | None = None


@frozen
class ToolCall:
    """A model's request to run a tool, with the arguments exactly as it wrote them."""

    id: str
    name: str
    raw_arguments: str = ""
    _: KW_ONLY
    provider: str | None = None
    signature: str | None = None
    extra: JsonObject | None = None

    @classmethod
    def of(cls, id: str, name: str, arguments: Mapping[str, Any]) -> Self:
        """Make a call from parsed arguments."""
        copy_json(arguments := dict(arguments), "A tool call's argument")
        return cls(id, name, dump_exact_json(arguments))

    @property
    def arguments(self) -> JsonObject:
        """A fresh parse of the arguments; blank means `{}`, and a code fence is dropped.

        Raises `MalformedToolArguments` unless they are a JSON object of at most 2**24 characters
        and 200 levels.
        """
        if len(self.raw_arguments) > _LONGEST_ARGUMENTS:
            raise MalformedToolArguments(
                f"A tool call's arguments have more than {_LONGEST_ARGUMENTS:,} characters. Ask "
                "the model to send less at a time."
            )
        text = json_in(self.raw_arguments.strip() or "{}")
        try:
            parsed = load_exact_json(text)
            if isinstance(parsed, str):  # some models write the object as JSON text
                parsed = load_exact_json(text := parsed)
        except (ValueError, TypeError) as error:
            if str(error).startswith("recursion limit"):
                raise MalformedToolArguments(
                    "A tool call's arguments are nested more than 200 deep. Ask for flatter ones."
                ) from None
            if has_lone_surrogate(text):
                raise MalformedToolArguments(
                    "A tool call's arguments hold a lone surrogate, which is half of a character "
                    "such as an emoji: write it whole or leave it out. Ask the model to call again."
                ) from None
            parsed = None
        if not isinstance(parsed, dict):
            raise MalformedToolArguments(
                "A tool call's arguments are not a JSON object. Ask the model to call again."
            )
        return parsed


@frozen(kw_only=True)
class Media:
    """The base of `Image`, `Audio` and `Document`, which have exactly one source.

    That is a `url`, base64 `data` with its `media_type`, the `file_id` of an upload to `provider`,
    or the id of an `artifact`, which the application must resolve before sending.
    """

    url: str | None = None
    data: str | None = None
    file_id: str | None = None
    artifact: str | None = None
    media_type: str | None = None
    provider: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        sources = [s for s in (self.url, self.data, self.file_id, self.artifact) if s is not None]
        kind = type(self).__name__
        if len(sources) != 1 or not isinstance(sources[0], str):
            raise InvalidRequest(
                f"{kind} needs exactly one of url, data, file_id and artifact, as a string. "
                f"For bytes, use {kind}.from_bytes."
            )
        if self.data is not None and not self.media_type:
            raise InvalidRequest(f"{kind} data needs a media_type, such as 'image/png'.")

    @classmethod
    def from_bytes(cls, content: bytes, media_type: str, *, name: str | None = None) -> Self:
        """Carry the bytes inline."""
        return cls(data=b64encode(content).decode(), media_type=media_type, name=name)


class Image(Media):
    """A picture."""

    __slots__ = ()


class Audio(Media):
    """A recording."""

    __slots__ = ()


class Document(Media):
    """A file to read, such as a PDF."""

    __slots__ = ()


@frozen
class ResourceLink:
    """A pointer to something that is not included."""

    uri: str
    _: KW_ONLY
    name: str | None = None
    description: str | None = None
    media_type: str | None = None


@frozen(kw_only=True)
class Citation:
    """A source for the text before it. `text` is the passage cited."""

    text: str | None = None
    title: str | None = None
    url: str | None = None
    provider: str | None = None
    extra: JsonObject | None = None


@frozen
class Opaque:
    """Data that only `provider` understands; `kind` says what it is, as in `input_item`."""

    provider: str
    kind: str
    value: JsonObject


@frozen
class ToolResult:
    """The answer to the tool call `call_id`."""

    call_id: str
    content: "tuple[Part, ...]" = ()
    _: KW_ONLY
    name: str | None = None
    is_error: bool = False

    def __post_init__(self) -> None:
        if type(self.content) is not tuple:
            raise InvalidRequest("A result's content is a tuple of parts. Use ToolResult.of.")

    @classmethod
    def of(cls, call: ToolCall, *content: "str | Part", is_error: bool = False) -> Self:
        """Answer a call with text or other parts."""
        return cls(call.id, as_parts(content), name=call.name, is_error=is_error)

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return join_text(self.content)


Part = (
    Text
    | Image
    | Audio
    | Document
    | ResourceLink
    | ToolCall
    | ToolResult
    | Reasoning
    | Refusal
    | Citation
    | Opaque
)
"""Any piece of a message."""


def as_parts(content: tuple[str | Part, ...]) -> tuple[Part, ...]:
    parts = tuple([Text(item) if isinstance(item, str) else item for item in content])
    for part in parts:
        if not isinstance(part, Part):
            raise InvalidRequest(
                f"Content is strings and parts such as Image, not a {type(part).__name__}."
            )
    return parts


def join_text(parts: tuple[Part, ...]) -> str:
    if len(parts) == 1 and type(only := parts[0]) is Text:
        return only.text
    return "".join([part.text for part in parts if type(part) is Text])
